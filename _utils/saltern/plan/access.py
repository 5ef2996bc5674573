"""The step that tells the API whose kubectl has rights, and which removed hosts stay out."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from saltern.common.model import KUBECTL_ROLES, Node
from saltern.components import KUBECTL, access, pod_host
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.desired import Change, DesiredState
from saltern.plan.steps import Step

_TITLE = "give the nodes their rights in the API"


def authorize(
    desired: DesiredState, starting: Collection[str] = (), title: str = _TITLE
) -> list[Step]:
    """For the nodes of the desired state and no others. Empty if no API server will be running.

    `starting` are the nodes whose API server an earlier step starts.
    """
    return _step(desired, {}, starting, title)


def ahead_of(desired: DesiredState, changes: Sequence[Change]) -> list[Step]:
    """The step to take before a kubectl or a kubelet gets a new identity."""
    is_repair = bool(desired.new_settings) and _is_locked_out(desired.observed)
    if not (is_repair or any(_needs_rights(desired.observed, each) for each in changes)):
        return []
    before = desired.observed.state.nodes
    target = {name: before[name].node for name in before.keys() & {desired.predecessor}}
    starting = [each.node for each in changes if each.component == "apiserver" and not each.live]
    return _step(desired, target, starting, _TITLE)


def admins(observed: ObservedState, nodes: Iterable[Node]) -> list[str]:
    """A replacement has kubectl before it has its roles."""
    return sorted(
        access.admin_user(node)
        for node in nodes
        if node.roles & KUBECTL_ROLES or KUBECTL in observed.record.assigned(node.name)
    )


def _needs_rights(observed: ObservedState, change: Change) -> bool:
    """A first start may share a job with giving the rights. Its stamp then waits for them."""
    if change.component not in (KUBECTL, "kubelet"):
        return False
    if change.recorded is None or change.recorded.spec.identities != change.spec.identities:
        return True
    has_worked = change.component in observed.record.assignments[change.node].previous
    return not (change.stamped or has_worked)


def _is_locked_out(observed: ObservedState) -> bool:
    """Somebody may have deleted the binding."""
    admins = filter(observed.is_intact, observed.admins)
    return observed.api is None or any(observed.hosts[name].api is None for name in admins)


def _step(
    desired: DesiredState, also: Mapping[str, Node], starting: Collection[str], title: str
) -> list[Step]:
    observed = desired.observed
    servers = [
        node.name
        for node in desired.topology.api_servers
        if node.name in starting or _runs_api_server(observed, node.name)
    ]
    if not servers:
        return []
    cut_off = {name for name, member in observed.members.items() if not member.healthy}
    server = min(servers, key=lambda name: (name not in starting, name in cut_off))
    nodes = {**{name: entry.node for name, entry in desired.state.nodes.items()}, **also}
    removed = [node for name, node in desired.state.removed.items() if name not in also]
    action = actions.Authorize(
        admins(observed, nodes.values()), _kept_out(observed, removed, nodes.values())
    )
    return [Step(title, {server: [action]}, observed.timeout("step"))]


def _runs_api_server(observed: ObservedState, node: str) -> bool:
    return observed.is_intact(node) and "kube-apiserver" in observed.hosts[node].running


def _kept_out(
    observed: ObservedState, removed: Iterable[Node], nodes: Iterable[Node]
) -> dict[str, str]:
    """Each removed kubelet's user, with the group of the node that has its `node_name` now."""
    holders: dict[str, list[Node]] = {}
    for node in nodes:
        holders.setdefault(node.node_name, []).append(node)
    found = {}
    for node in removed:
        successors = holders.get(node.node_name, [])
        if not successors:
            found[pod_host.kubelet_user(node)] = ""
        elif len(successors) == 1 and _has_host_group(observed, successors[0]):
            found[pod_host.kubelet_user(node)] = pod_host.host_group(successors[0])
    return found


def _has_host_group(observed: ObservedState, node: Node) -> bool:
    """A certificate from an earlier release lacks it, and a rollback can bring that one back."""
    held = observed.record.assignments.get(node.name)
    parts = (held.current, held.previous) if held else ()
    return all(
        pod_host.host_group(node) in part["kubelet"].spec.identities["client"].more_groups
        for part in parts
        if "kubelet" in part
    )
