"""The steps that take things off a node. Each tells the node what to prove before it deletes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from saltern import components
from saltern.common.errors import Refused
from saltern.common.model import Node, https_url
from saltern.common.wording import listed
from saltern.components import Stage, etcd
from saltern.node.host import facts
from saltern.observe.state import ObservedState
from saltern.plan import actions, kubernetes
from saltern.plan.desired import DesiredState
from saltern.plan.steps import DeleteKey, Step
from saltern.record.state import State

# The API server goes last: it takes itself out of the `kubernetes` Service as it stops.
_CONTROL_PLANE = [*reversed(components.own_units(Stage.API, Stage.CONTROLLERS).values())]


def stop(observed: ObservedState, *nodes: str) -> Step:
    work = {node: [actions.Stop(["kubelet", *_CONTROL_PLANE])] for node in nodes}
    return Step(f"stop Kubernetes on {listed(nodes)}", work, observed.timeout("step"))


def stop_control_plane(observed: ObservedState, node: str) -> Step:
    work = {node: [actions.Stop(_CONTROL_PLANE)]}
    return Step(f"stop the control plane on {node}", work, observed.timeout("step"))


def stop_kubelet(observed: ObservedState, node: str) -> Step:
    work = {node: [actions.Stop(["kubelet"])]}
    return Step(f"stop the kubelet on {node}", work, observed.timeout("step"))


def end_pods(desired: DesiredState, node: Node) -> Step:
    """A Node that registers anew gets another Pod subnet, so nothing may stay on the old one."""
    work = {node.name: [actions.EndPods(desired.state.id, _kube_node(desired, node))]}
    return Step(
        f"end the Pods on {node.name}, whose Node is gone", work, desired.observed.timeout("step")
    )


def end_undrained_pods(observed: ObservedState, node: Node) -> list[Step]:
    """No drain has ended these, and Kubernetes starts them elsewhere once their Node is gone."""
    seen, name = observed.kube_node(node), node.name
    if not (seen and observed.is_ours(name) and "kubelet" in observed.hosts[name].components):
        return []
    if seen["ready"] and "kubelet" in observed.hosts[name].running:
        return []
    work = {name: [actions.EndPods(observed.state.id, None)]}
    return [Step(f"end the Pods on {name}", work, observed.timeout("step"))]


def held(observed: ObservedState, node: str) -> list[str]:
    """The components that the node or the record says it has, in the order in which they start."""
    names = {*observed.hosts[node].components, *observed.record.assigned(node), components.HOST}
    return [name for name in components.ALL if name in names]


def clean(desired: DesiredState, node: Node, names: Sequence[str], title: str) -> Step:
    """Delete these components. The node refuses while it is a member, or has a Node.

    One that a rotation has left behind can be neither, and has no way to ask.
    """
    asks = node.name not in desired.observed.state.distrusted
    action = actions.Clean(
        _top_down(names),
        desired.state.id,
        _etcd_endpoints(desired, node.name) if asks and "etcd" in names else None,
        _kube_node(desired, node) if asks and "kubelet" in names else None,
    )
    timeout = desired.observed.timeout("step")
    return Step(title, {node.name: [action]}, timeout, drops={node.name: names})


def clean_in_use(
    observed: ObservedState, nodes: Sequence[str], names: Sequence[str], title: str
) -> Step:
    """Delete these components without asking etcd or the API whether the host has left."""
    work = {node: [actions.Clean(_top_down(names), observed.state.id)] for node in nodes}
    return Step(title, work, observed.timeout("step"), drops=dict.fromkeys(nodes, names))


def leftovers(
    desired: DesiredState,
    node: Node,
    keep: Collection[str],
    removal: Mapping[str, Any] | None = None,
) -> list[Step]:
    """Take what its roles do not need off a node that stays, such as a replacement given up."""
    observed = desired.observed
    extra = (
        [name for name in held(observed, node.name) if name not in keep]
        if observed.is_ours(node.name)
        else []
    )
    planned = [stop(observed, node.name)] if "kubelet" in extra else []
    had_kubelet = "kubelet" in extra or "kubelet" in observed.record.assigned(node.name)
    if not node.runs_kubelet and (had_kubelet or observed.kube_node(node)):
        planned.append(kubernetes.delete_node(observed, node, removal=removal))
    if extra:
        title = f"remove {listed(map(components.label, extra))} from {node.name}"
        planned.append(clean(desired, node, extra, title if keep else f"clean {node.name}"))
    return planned


def release(
    desired: DesiredState,
    node: Node,
    title: str,
    records: Callable[[], State],
    removal: Mapping[str, Any],
) -> list[Step]:
    """Leave a replacement that is given up with what its own roles need."""
    observed = desired.observed
    keep = desired.components_of(node)
    drops = {node.name: [name for name in observed.record.assigned(node.name) if name not in keep]}
    return [*leftovers(desired, node, keep, removal), Step(title, drops=drops, records=records)]


def decommission(observed: ObservedState, node: str) -> list[Step]:
    owner = (
        observed.hosts[node].owner
        if node in observed.hosts and not observed.is_ours(node)
        else None
    )
    if other := observed.elsewhere.get(node) or (owner and owner["cluster"]):
        raise Refused(f"{node} belongs to cluster {other} now.", "Leave out decommission.")
    if node in observed.hosts and observed.hosts[node].boot_id == facts.boot_id():
        raise Refused(f"{node} is this Salt master's own host.", "Leave out decommission.")
    off = Step(f"power off {node}", {node: [actions.PowerOff()]}, observed.timeout("step"))
    return [
        *[off] * (node in observed.hosts),
        DeleteKey(f"delete {node}'s Salt key", minion=node, about=[node]),
    ]


def _top_down(names: Sequence[str]) -> list[tuple[str, str | None, bool]]:
    """Of an add-on, only the manifest goes."""
    own = components.own_units()
    return [(name, components.ALL[name].unit, name in own) for name in reversed(names)]


def _etcd_endpoints(desired: DesiredState, leaving: str) -> list[str]:
    """The other members, as they are now and as the flow leaves them."""
    seen = desired.observed.etcd
    urls = {
        url
        for member in (seen.voters if seen else ())
        if member.name != leaving
        for url in member.client_urls
    }
    urls.update(
        etcd.client_url(member, desired.context(member.name, "etcd").settings)
        for member in desired.topology.etcd_members
        if member.name != leaving
    )
    return sorted(urls)


def _kube_node(desired: DesiredState, node: Node) -> dict[str, Any]:
    port = desired.state.settings["api"]["backend_port"]
    servers = [https_url(server.address, port) for server in desired.topology.api_servers]
    return {"name": node.node_name, "address": node.address, "servers": servers}
