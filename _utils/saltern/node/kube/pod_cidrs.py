"""Giving a Node a Pod subnet in a second family. The API lets no Node's subnets change."""

import json
from collections.abc import Iterable, Sequence
from ipaddress import ip_network
from itertools import chain

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.node.kube import admission, nodes
from saltern.node.kube.kubectl import POLL, Kubectl, KubectlFailed, Object
from saltern.node.kube.objects import name_of

Prefixes = Sequence[tuple[str, int]]  # each Pod range, with the length of a node's subnet

_KEPT = ("name", "labels", "annotations", "ownerReferences", "finalizers")
_CREATE = ("create", "--validate=false", "--filename=-")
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
    text = json.dumps({**old, "metadata": metadata, "spec": spec})
    # The field manager tells whose cordon it has.
    manager = nodes.FIELD_MANAGER if nodes.has_our_cordon(old) else "kubectl-create"
    # Admission comes before the API looks for the name.
    complaint = admission.answer(kubectl, deadline, *_CREATE, stdin=text)
    if complaint and "(AlreadyExists)" not in complaint:
        raise SalternError(f"Node {name} could not be made anew, so it stays: {complaint}")

    def create() -> None:
        try:
            kubectl.run(last_try, *_CREATE, f"--field-manager={manager}", stdin=text)
        except KubectlFailed as error:
            if "(AlreadyExists)" not in error.output:
                raise NotYet(error.output) from error

    nodes.delete(kubectl, deadline, old)
    last_try = Deadline(max(deadline.remaining, _LAST_TRY))
    until(last_try, f"Node {name} to be made anew", create, POLL)
