"""States for a running Kubernetes cluster. They run kubectl, normally on an admin node.

Their ``connection`` is ``timeout`` (seconds for the whole state), and the paths ``kubectl`` and
``kubeconfig``. An API server that restarts is waited for.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import arguments, states
from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput, Refused, SalternError, TimedOut
from saltern.common.wording import listed
from saltern.node.addons import apply, helm
from saltern.node.kube import (
    access,
    control_plane,
    drain,
    evicted,
    manifests,
    network_check,
    objects,
    pod_cidrs,
    pods,
    rollout,
    workloads,
)
from saltern.node.kube import nodes as kube_nodes
from saltern.node.kube.kubectl import Kubectl

__opts__: dict[str, Any]

_TIMEOUT = 300
_POLICY_TIMEOUT = 20
_AT_ONCE = 5


@states.explained
def registered(
    name: str, nodes: Mapping[str, Mapping[str, Any]], **connection: Any
) -> states.Result:
    """Wait for Nodes to exist, and give them these labels and taints.

    Those that this state set earlier and that are no longer listed are removed. All others stay.
    """
    api, deadline = _connect(**connection)
    if not __opts__["test"]:
        kube_nodes.wait_registered(api, deadline, nodes)
    live = kube_nodes.read(api, deadline)
    changes = {
        node: difference
        for node in nodes
        if node in live
        and (difference := kube_nodes.label_and_taint_differences(live[node], nodes[node]))
    }
    missing = [node for node in nodes if node not in live]
    if __opts__["test"] and missing:
        return states.pending(name, f"Would wait for {', '.join(missing)} to register.", changes)
    if not changes:
        return states.succeeded(name, "The nodes have their labels and taints.")
    if __opts__["test"]:
        return states.pending(name, "Would set labels and taints.", changes)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        edit = partial(kube_nodes.set_labels_and_taints, api, deadline)
        list(pool.map(edit, changes, map(nodes.get, changes)))
    return states.succeeded(name, "Set labels and taints.", changes)


@states.explained
def ready(name: str, nodes: Sequence[str], **connection: Any) -> states.Result:
    """Wait for Nodes to be Ready. Test mode looks once."""
    api, deadline = _connect(**connection)
    nodes = arguments.texts("nodes", nodes)
    if not __opts__["test"]:
        kube_nodes.wait_ready(api, deadline, nodes)
    elif problems := kube_nodes.not_ready(kube_nodes.read(api, deadline), nodes):
        return states.pending(name, "\n".join(["Would wait, because:", *problems]))
    return states.succeeded(name, f"Ready: {', '.join(nodes) or 'no node was named'}.")


@states.explained
def drained(
    name: str, nodes: Sequence[str], evict_bare_pods: bool = False, **connection: Any
) -> states.Result:
    """Cordon Nodes, evict their Pods within the disruption budgets, and wait for volumes to detach.

    A failure names the Pods in the way and lifts Saltern's cordons. A node that is not Ready is
    only cordoned, and one that is not registered is passed over. A Pod with no controller is
    evicted only with ``evict_bare_pods: true``.
    """
    api, deadline = _connect(**connection)
    nodes = arguments.texts("nodes", nodes)
    emptying = drain.Drain(api, deadline, nodes, evict_bare_pods is True)
    work = emptying.survey()
    emptying.require_controllers(work)
    changes: dict[str, dict[str, Any]] = {}
    for node, one in work.items():
        if one.cordon:
            changes[node] = {"cordoned": True}
        if one.evict:
            changes.setdefault(node, {})["evicted"] = [objects.title(pod) for pod in one.evict]
    notes = "".join(
        f" {node} is not Ready, so its Pods are left to Kubernetes."
        for node, one in work.items()
        if not one.ready
    )
    if __opts__["test"] and changes:
        return states.pending(name, f"Would drain {', '.join(changes)}.{notes}", changes)
    # Even with no Pod left, an earlier drain's volumes may still be attached.
    warnings = [] if __opts__["test"] else emptying.run()
    done = f"Drained {', '.join(changes)}." if changes else "Nothing to drain."
    return states.warning(states.succeeded(name, done + notes, changes), warnings)


@states.explained
def workloads_ready(
    name: str, nodes: Sequence[str], wait: bool = True, **connection: Any
) -> states.Result:
    """Wait until what ``drained`` evicted from Nodes has as many ready Pods as it had before.

    While a Node is cordoned, a workload that only it could run is not waited for. With
    ``wait: false``, they are only forgotten.
    """
    api, deadline = _connect(**connection)
    nodes = arguments.texts("nodes", nodes)
    live = kube_nodes.read(api, deadline)
    noted = [
        node
        for node in nodes
        if node in live and kube_nodes.EVICTED in objects.annotations(live[node])
    ]
    if noted and __opts__["test"]:
        return states.pending(name, f"Would wait for the workloads from {', '.join(noted)}.")
    for node in noted:
        if wait:
            evicted.wait_ready(api, deadline, live[node])
        else:
            evicted.forget(api, deadline, node)
    return states.succeeded(name, "Stopped waiting for the evicted workloads.")


@states.explained
def uncordoned(name: str, nodes: Sequence[str], **connection: Any) -> states.Result:
    """Undo ``drained`` and ``out_of_service``. An operator's own cordon or taint stays."""
    api, deadline = _connect(**connection)
    nodes = arguments.texts("nodes", nodes)
    live = kube_nodes.read(api, deadline)
    ours = [node for node in nodes if node in live and kube_nodes.has_our_cordon(live[node])]
    fenced = [node for node in nodes if node in live and kube_nodes.is_fenced(live[node])]
    changes = {node: {"cordoned": False} for node in ours}
    for node in fenced:
        changes.setdefault(node, {})["out_of_service"] = False
    if not changes:
        return states.succeeded(name, "Saltern has no cordon on these nodes.")
    if __opts__["test"]:
        return states.pending(name, f"Would uncordon {', '.join(changes)}.", changes)
    for node in fenced:
        kube_nodes.set_out_of_service(api, deadline, node, False)
    for node in ours:
        kube_nodes.uncordon(api, deadline, node)
    return states.succeeded(name, f"Uncordoned {', '.join(changes)}.", changes)


@states.explained
def out_of_service(name: str, **connection: Any) -> states.Result:
    """Give the Node ``name`` the taint that makes Kubernetes move its Pods and volumes at once.

    Its host must be off. A Node that is Ready is left alone.
    """
    api, deadline = _connect(**connection)
    node = api.get(deadline, "node", name)
    if not node or objects.is_ready(node) or kube_nodes.is_fenced(node):
        return states.succeeded(name, f"{name} is out of service already, Ready, or gone.")
    changes = {name: {"out_of_service": True}}
    if __opts__["test"]:
        return states.pending(name, f"Would mark {name} out of service.", changes)
    kube_nodes.set_out_of_service(api, deadline, name, True)
    return states.succeeded(name, f"Marked {name} out of service.", changes)


@states.explained
def authorized(
    name: str,
    admins: Sequence[str],
    removed: Mapping[str, str],
    ca: str,
    cert: str,
    key: str,
    timeout: float = _TIMEOUT,
) -> states.Result:
    """Make exactly the users ``admins`` the nodes' cluster admins, and keep removed kubelets out.

    ``name`` is an API server, and ``cert`` its front-proxy client certificate. ``removed`` has the
    users that may write nothing, each with a group that exempts its successor, or else ``''``.
    """
    api, deadline = access.FrontProxy(name, ca, cert, key), Deadline(timeout)
    if not admins:
        raise InvalidInput("admins is empty, which would lock every node's kubectl out.")
    due = access.differences(api, deadline, admins, removed)
    changes = {kind: "applied" if item else "deleted" for kind, item in due.items()}
    if __opts__["test"] and changes:
        return states.pending(name, "Would change the nodes' rights.", changes)
    access.apply(api, deadline, due)
    done = states.succeeded(name, "The nodes have their rights.", changes)
    try:
        access.wait_kept_out(
            api, Deadline(min(timeout, _POLICY_TIMEOUT)), list(removed) if due else []
        )
    except TimedOut as error:
        # Such as with the admission plugin turned off, which no removal could put right.
        return states.warning(done, [f"A removed host could still register. {error}"])
    return done


@states.explained
def may_leave(
    name: str,
    address: str,
    may_be_running: bool = True,
    abandon_volumes: bool = False,
    **connection: Any,
) -> states.Result:
    """Fail if the Node ``name``, at ``address``, cannot leave for good without harm.

    While its host ``may_be_running``, it must have no StatefulSet's Pod and no attached volume.
    Without ``abandon_volumes``, it must have no local PersistentVolume.
    """
    seen = workloads.Workloads.read(*_connect(**connection))
    node = seen.nodes.get(name)
    if node is None or not kube_nodes.is_at(kube_nodes.address_of(node), address):
        return states.succeeded(name, f"There is no Node {name} at {address}.")
    found, problems = list(seen.left_behind([name])), []
    in_use = [workloads.title(each) for each in found if each["kind"] in workloads.IN_USE]
    if in_use and may_be_running:
        problems.append(
            f"Node {name} may still be using {listed(in_use)}. "
            "Make sure that its host is off, and add powered_off to the removal."
        )
    lost = [workloads.title(each) for each in found if each["kind"] == workloads.LOST]
    if lost and not abandon_volumes:
        problems.append(
            f"Only Node {name} has the data in {listed(lost)}. "
            "If that may be lost, add abandon_volumes=true to the removal."
        )
    if problems:
        return states.failed(name, "\n".join(problems))
    return states.succeeded(name, f"Node {name} can leave.")


@states.explained
def node_absent(
    name: str, address: str | None = None, only_if_dead: bool = False, **connection: Any
) -> states.Result:
    """Delete the Node ``name``. Stop its kubelet first, or a restart registers it again.

    With ``address``, a Node of that name at another address is another host's, and stays. With
    ``only_if_dead: true``, fail if it is Ready.
    """
    api, deadline = _connect(**connection)
    node = api.get(deadline, "node", name)
    if node is None:
        return states.succeeded(name, f"There is no Node {name}.")
    if address and not kube_nodes.is_at(holder := kube_nodes.address_of(node), address):
        return states.succeeded(name, f"Node {name} is the host at {holder} now, and stays.")
    if only_if_dead and objects.is_ready(node):
        raise Refused(f"Node {name} was to be deleted only if dead, and it is Ready now.")
    if __opts__["test"]:
        return states.pending(name, f"Would delete Node {name}.", {"deleted": name})
    kube_nodes.delete(api, deadline, node)
    return states.succeeded(name, f"Deleted Node {name}.", {"deleted": name})


@states.explained
def applied(
    name: str, ignore_nodes: Sequence[str] = (), wait: bool = True, **connection: Any
) -> states.Result:
    """Apply the manifest file ``name``, and delete the objects that it no longer holds.

    Then, unless ``wait`` is false, wait for its DaemonSets and Deployments to be ready on every
    node but ``ignore_nodes``. The file's path identifies the manifest in the cluster.
    """
    api, deadline = _connect(**connection)
    if __opts__["test"] and not Path(name).exists():
        return states.pending(name, "Would be applied, if an earlier state writes the file.")
    manifest = manifests.load(name)
    difference = manifests.compare(api, deadline, manifest)
    changes = difference.summary()
    if __opts__["test"]:
        if changes:
            return states.pending(name, "Would be applied.", changes)
        return states.succeeded(name, "The cluster matches the manifest.")
    if changes:
        manifests.apply(api, deadline, manifest, difference)
    try:
        rollout.wait(api, deadline, manifest.objects if wait else (), ignore_nodes)
    except SalternError as error:
        return states.failed(name, str(error), changes)
    return states.succeeded(name, "The cluster matches the manifest.", changes)


@states.explained
def addons_applied(
    name: str, manifests: Sequence[str], ignore_nodes: Sequence[str] = (), **connection: Any
) -> states.Result:
    """Apply these manifests and charts in order, waiting for each. Then prune earlier ones.

    A cluster has one such list, which flows take from ``addons`` in the pillar.
    """
    if __opts__["test"]:
        return states.pending(name, "Would be applied. A flow's preview shows what differs.")
    applier = apply.Applier(*_connect(**connection), ignore_nodes)
    try:
        applier.run([helm.addon_in(it, Path(it).read_text(encoding="utf-8")) for it in manifests])
    except OSError as error:
        return states.failed(name, f"Cannot read the manifest {error.filename}: {error.strerror}.")
    except SalternError as error:
        return states.failed(name, str(error), applier.changes)
    done = states.succeeded(name, "The cluster matches the manifests.", applier.changes)
    return states.warning(done, applier.warnings)


@states.explained
def pods_restarted(
    name: str,
    namespace: str,
    selector: str,
    node: str,
    timeout: float = _TIMEOUT,
    kubectl: str = Kubectl.binary,
    kubeconfig: str = Kubectl.kubeconfig,
    skip_without_kubeconfig: bool = False,
) -> states.Result:
    """Delete a node's matching Pods, if it has any, and wait for ready successors.

    None is awaited on a Node that is not registered, or lacks the labels that the Pods select.
    ``skip_without_kubeconfig`` is for a host whose kubelet may not have been set up yet.
    """
    if skip_without_kubeconfig and not Path(kubeconfig).exists():
        return states.succeeded(name, f"Skipped, since there is no {kubeconfig}.")
    api, deadline = _connect(timeout, kubectl, kubeconfig)
    if not (namespace and selector and node):
        raise InvalidInput("namespace, selector and node are all required.")
    old = pods.on_node(api, deadline, namespace, selector, node)
    if not old:
        return states.succeeded(name, f"No Pod on {node} matches {selector}.")
    changes = {"deleted": [objects.title(pod) for pod in old]}
    if __opts__["test"]:
        return states.pending(name, f"Would restart the Pods on {node}.", changes)
    leftovers = pods.are_leftovers(api, deadline, old)
    try:
        for pod in old:
            api.delete(deadline, pod)
        if leftovers:
            why = f"Node {node} is not registered, or lacks the labels that they select"
            return states.succeeded(
                name, f"Deleted the Pods, and expects no new ones: {why}.", changes
            )
        pods.wait_for_successors(api, deadline, old, selector)
    except SalternError as error:
        return states.failed(name, str(error), changes)
    return states.succeeded(name, f"Restarted the Pods on {node}.", changes)


@states.explained
def pod_cidrs_added(
    name: str, nodes: Sequence[str], prefixes: pod_cidrs.Prefixes, **connection: Any
) -> states.Result:
    """Make anew each of these Nodes that has one Pod subnet, with one in each of two ranges."""
    api, deadline = _connect(**connection)
    copies = {node: copy for node, copy in pod_cidrs.copies(api, deadline).items() if node in nodes}
    if not __opts__["test"]:
        for copy in copies.values():
            pod_cidrs.put_back(api, deadline, copy)
    due = pod_cidrs.missing(kube_nodes.read(api, deadline).values(), nodes, prefixes)
    if not (changes := dict.fromkeys(copies, "put back") | due):
        return states.succeeded(name, "No Node lacks a subnet.")
    if __opts__["test"]:
        return states.pending(name, "Would be added.", changes)
    for node, subnet in due.items():
        pod_cidrs.add(api, deadline, node, subnet)
    return states.succeeded(name, "Added.", changes)


@states.explained
def pod_network_works(
    name: str,
    nodes: Sequence[str],
    image: str,
    dns_domain: str,
    also: Sequence[str] = (),
    dual_stack: bool = False,
    **connection: Any,
) -> states.Result:
    """Have a Job reach a Deployment on another node, its Service by name, and the API.

    Two of ``nodes`` are used, the earlier ones by preference. Each of ``also`` must pass as a
    client too, unless it is full. ``image`` is a busybox. With ``dual_stack``, both IP families
    must work. Test mode starts no Pod.
    """
    api, deadline = _connect(**connection)
    nodes = arguments.texts("nodes", nodes)
    server, clients = network_check.places(nodes, also)
    if not __opts__["test"]:
        server, clients = network_check.check(
            api, deadline, nodes, also, image, dns_domain, dual_stack
        )
    route = f"from {', '.join(clients)} to {server}"
    if __opts__["test"]:
        return states.succeeded(name, f"Would check the Pod network, Services and DNS {route}.")
    full = [f"{node} is full, so no Pod was tried there." for node in also if node not in clients]
    done = states.succeeded(name, f"The Pod network, Services and DNS work {route}.")
    return states.warning(done, full)


@states.explained
def server_gone(
    name: str, address: str, timeout: float = control_plane.ENDPOINT_EXPIRY, **connection: Any
) -> states.Result:
    """Warn if the removed host ``name`` is still an endpoint of the API after ``timeout``."""
    api, deadline = _connect(timeout, **connection)
    if control_plane.endpoint_ends(api, deadline, address):
        return states.succeeded(name, "It is no endpoint of the API.")
    warning = (
        f"{name} still runs: Pods are sent to its API server at {address}, and its scheduler and "
        "controller manager can lead. It must be powered off."
    )
    return states.warning(states.succeeded(name, "It is still an endpoint of the API."), [warning])


def _connect(
    timeout: float = _TIMEOUT,
    kubectl: str = Kubectl.binary,
    kubeconfig: str = Kubectl.kubeconfig,
    **others: object,
) -> tuple[Kubectl, Deadline]:
    if unknown := [name for name in others if not name.startswith("__")]:
        raise InvalidInput(f"This state takes no argument named {listed(unknown)}.")
    return Kubectl(kubectl, kubeconfig), Deadline(arguments.seconds("timeout", timeout))
