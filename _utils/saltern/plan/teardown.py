"""What happens to a node that leaves, and the faults that a removal works around."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from saltern import components
from saltern.errors import Refused
from saltern.model import Node
from saltern.observe.state import ObservedState
from saltern.plan import steps
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Step
from saltern.record.state import State
from saltern.wording import listed


@dataclass(frozen=True)
class Faults:
    """What was already wrong. The final check of a removal leaves it out, and the plan says so."""

    down: frozenset[str]
    members: Sequence[str]
    dex_ok: bool
    warnings: Sequence[str]

    @classmethod
    def of(cls, desired: DesiredState, newcomers: Collection[str] = ()) -> "Faults":
        observed = desired.observed
        nodes = [it.node for name, it in desired.state.nodes.items() if name not in newcomers]
        gone = {
            n.name for n in nodes if n.name not in observed.hosts or observed.is_rebuilt(n.name)
        }
        # Such as the replacement that another, unfinished removal has reserved.
        gone |= {n.name for n in nodes if not observed.record.assigned(n.name)}
        unready = set()
        if api := observed.api:
            ready = {name for name, node in api.nodes.items() if node["ready"]}
            unready = {n.name for n in nodes if n.runs_kubelet and n.node_name not in ready} - gone
        warnings = [f"Not Ready before this flow, so not checked: {listed(unready)}."] * bool(
            unready
        )

        dex_problem = observed.api.dex_problem if observed.api else ""
        if dex_problem:
            warnings.append(f"Dex failed before this flow, so it is not checked: {dex_problem}")
        joining = {observed.members[name].id for name in newcomers if name in observed.members}
        voters = observed.etcd.voters if observed.etcd else ()
        dead = [m.id for m in voters if not m.healthy and m.id not in joining]
        return cls(frozenset(gone | unready), dead, not dex_problem, warnings)


def stop(observed: ObservedState, *nodes: str) -> Step:
    work = {node: ["stop"] for node in nodes}
    return Step(f"stop Kubernetes on {listed(nodes)}", work, observed.timeout("step"))


def delete_node(observed: ObservedState, node: Node) -> Step:
    title = f"delete Node {node.node_name}"
    return steps.on_admin(observed, title, ["delete-node"], "step", node=node.node_name)


def held(observed: ObservedState, node: str) -> list[str]:
    """The components that the node or the record says it has, in the order in which they start."""
    names = {*observed.hosts[node].components, *observed.record.assigned(node), components.HOST}
    return [name for name in components.ORDER if name in names]


def clean(observed: ObservedState, node: str, keep: Collection[str] = ()) -> list[Step]:
    """Only a host that still says it is this cluster's: another may have its name by now."""
    if not observed.is_ours(node):
        return []
    extra = [name for name in held(observed, node) if name not in keep]
    return [steps.clean(observed, node, extra, f"clean {node}")] if extra else []


def decommission(observed: ObservedState, node: str) -> list[Step]:
    owner = (
        observed.hosts[node].owner
        if node in observed.hosts and not observed.is_ours(node)
        else None
    )
    if other := observed.elsewhere.get(node) or (owner and owner["cluster"]):
        raise Refused(f"{node} belongs to cluster {other} now.", "Leave out decommission.")
    off = Step(f"power off {node}", {node: ["power-off"]}, observed.timeout("step"))
    return [*[off] * (node in observed.hosts), Step(f"delete {node}'s Salt key", deletes_key=node)]


def released(observed: ObservedState, state: State, node: str) -> State:
    """A spare that was given up is a spare again, unless it was not there to be cleaned."""
    entry = state.nodes.get(node)
    if entry is None or entry.node.roles:
        return state
    nodes = {name: it for name, it in state.nodes.items() if name != node}
    removed = state.removed if node in observed.hosts else {**state.removed, node: entry.node}
    return replace(state, nodes=nodes, removed=removed)
