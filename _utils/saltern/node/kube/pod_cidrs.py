"""Giving a Node a Pod subnet in a second family.

The API lets no Node's subnets change, so the Node is deleted and created again. Meanwhile a
ConfigMap holds a copy, for the next run to put back if this one dies.
"""

import json
from collections.abc import Iterable, Sequence
from ipaddress import ip_network
from itertools import chain

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.node.kube import admission, nodes
from saltern.node.kube.kubectl import POLL, Kubectl, KubectlFailed, Object
from saltern.node.kube.objects import labels, name_of, uid

Prefixes = Sequence[tuple[str, int]]  # each Pod range, with the length of a node's subnet

_KEPT = ("name", "labels", "annotations", "ownerReferences", "finalizers")
_CREATE = ("create", "--validate=false", "--filename=-")
_COPY = "saltern/node-copy"
_LAST_TRY = 60


def missing(live: Iterable[Object], names: Sequence[str], prefixes: Prefixes) -> dict[str, str]:
    """The second subnet for each of these Nodes that has exactly one.

    Where it can, it has the first one's place in its range. So a restore finds it again.
    """
    held = {name_of(node): node["spec"].get("podCIDRs", []) for node in live}
    taken, found = {cidr for own in held.values() for cidr in own}, {}
    for name in (name for name in names if len(held.get(name, ())) == 1 and prefixes[1:]):
        own, primary, second = map(ip_network, (held[name][0], prefixes[0][0], prefixes[1][0]))
        length = prefixes[1][1]
        size, count = 2 ** (second.max_prefixlen - length), 2 ** (length - second.prefixlen)
        place = (int(own[0]) - int(primary[0])) // own.num_addresses % count
        subnets = (f"{second[it * size]}/{length}" for it in chain([place], range(count)))
        if not (subnet := next((each for each in subnets if each not in taken), None)):
            raise SalternError(f"{second} has no subnet left for {name}. Delete unused Nodes.")
        taken.add(subnet)
        found[name] = subnet
    return found


def add(kubectl: Kubectl, deadline: Deadline, name: str, subnet: str) -> None:
    """Make the Node anew. It keeps its labels, its taints and the subnet that its Pods are in."""
    if not (old := kubectl.get(deadline, "node", name)):
        return
    metadata = {key: value for key, value in old["metadata"].items() if key in _KEPT}
    spec = {**old["spec"], "podCIDRs": [*old["spec"]["podCIDRs"], subnet]}
    new = {**old, "metadata": metadata, "spec": spec}
    # Admission comes before the API looks for the name.
    complaint = admission.answer(kubectl, deadline, *_CREATE, stdin=json.dumps(new))
    if complaint and "(AlreadyExists)" not in complaint:
        raise SalternError(f"Node {name} could not be made anew, so it stays: {complaint}")

    # A run that finds no Node plans no uncordon, so the copy has only an operator's cordon.
    is_ours = nodes.has_our_cordon(old)
    copy = _config_map(uid(old), nodes.without_cordon(new) if is_ours else new)
    kubectl.apply(deadline, [copy])
    nodes.delete(kubectl, deadline, old)
    last_try = Deadline(max(deadline.remaining, _LAST_TRY))
    _create(kubectl, last_try, new, is_ours)
    kubectl.delete(last_try, copy)


def copies(kubectl: Kubectl, deadline: Deadline) -> dict[str, Object]:
    """By Node, the ConfigMaps that a run has left behind."""
    options = ("--namespace=kube-system", f"--selector={_COPY}")
    found = kubectl.objects(deadline, "get", "configmaps", *options)
    return {name_of(_node_in(copy)): copy for copy in found}


def put_back(kubectl: Kubectl, deadline: Deadline, copy: Object) -> None:
    node = _node_in(copy)
    live = kubectl.get(deadline, "node", name_of(node))
    if not live or uid(live) != labels(copy)[_COPY]:
        _create(kubectl, deadline, node, has_our_cordon=False)
    kubectl.delete(deadline, copy)


def _create(kubectl: Kubectl, deadline: Deadline, node: Object, has_our_cordon: bool) -> None:
    # The field manager tells whose cordon it has.
    manager = nodes.FIELD_MANAGER if has_our_cordon else "kubectl-create"

    def attempt() -> None:
        try:
            kubectl.run(deadline, *_CREATE, f"--field-manager={manager}", stdin=json.dumps(node))
        except KubectlFailed as error:
            if "(AlreadyExists)" not in error.output:
                raise NotYet(error.output) from error
            # Its kubelet has restarted, and registered with nothing but its own labels.
            nodes.fill_in(kubectl, deadline, node, manager)

    until(deadline, f"Node {name_of(node)} to be made anew", attempt, POLL)


def _config_map(old_uid: str, node: Object) -> Object:
    name = f"saltern-node-{old_uid}"
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "kube-system", "name": name, "labels": {_COPY: old_uid}},
        "data": {"node": json.dumps(node)},
    }


def _node_in(copy: Object) -> Object:
    return dict(json.loads(copy["data"]["node"]))
