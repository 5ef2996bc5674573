"""What happens to a node that leaves, and the faults that a removal works around."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from saltern import components
from saltern.errors import Refused
from saltern.model import Node
from saltern.observe.state import View
from saltern.plan import steps
from saltern.plan.desired import Goal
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
    def of(cls, goal: Goal, newcomers: Collection[str] = ()) -> "Faults":
        view = goal.view
        nodes = [it.node for name, it in goal.state.nodes.items() if name not in newcomers]
        gone = {n.name for n in nodes if n.name not in view.hosts or view.is_rebuilt(n.name)}
        # Such as the replacement that another, unfinished removal has reserved.
        gone |= {n.name for n in nodes if not view.record.assigned(n.name)}
        unready = set()
        if api := view.api:
            ready = {name for name, node in api.nodes.items() if node["ready"]}
            unready = {n.name for n in nodes if n.runs_kubelet and n.node_name not in ready} - gone
        warnings = [f"Not Ready before this flow, so not checked: {listed(unready)}."] * bool(
            unready
        )

        dex_problem = view.api.dex_problem if view.api else ""
        if dex_problem:
            warnings.append(f"Dex failed before this flow, so it is not checked: {dex_problem}")
        joining = {view.members[name].id for name in newcomers if name in view.members}
        voters = view.etcd.voters if view.etcd else ()
        dead = [m.id for m in voters if not m.healthy and m.id not in joining]
        return cls(frozenset(gone | unready), dead, not dex_problem, warnings)


def stop(view: View, *nodes: str) -> Step:
    work = {node: ["stop"] for node in nodes}
    return Step(f"stop Kubernetes on {listed(nodes)}", work, view.timeout("step"))


def delete_node(view: View, node: Node) -> Step:
    title = f"delete Node {node.node_name}"
    return steps.on_admin(view, title, ["delete-node"], "step", node=node.node_name)


def held(view: View, node: str) -> list[str]:
    """The components that the node or the record says it has, in the order in which they start."""
    names = {*view.hosts[node].components, *view.record.assigned(node), components.HOST}
    return [name for name in components.ORDER if name in names]


def clean(view: View, node: str, keep: Collection[str] = ()) -> list[Step]:
    """Only a host that still says it is this cluster's: another may have its name by now."""
    if not view.is_ours(node):
        return []
    extra = [name for name in held(view, node) if name not in keep]
    return [steps.clean(view, node, extra, f"clean {node}")] if extra else []


def decommission(view: View, node: str) -> list[Step]:
    owner = view.hosts[node].owner if node in view.hosts and not view.is_ours(node) else None
    if other := view.elsewhere.get(node) or (owner and owner["cluster"]):
        raise Refused(f"{node} belongs to cluster {other} now.", "Leave out decommission.")
    off = Step(f"power off {node}", {node: ["power-off"]}, view.timeout("step"))
    return [*[off] * (node in view.hosts), Step(f"delete {node}'s Salt key", deletes_key=node)]


def released(view: View, state: State, node: str) -> State:
    """A spare that was given up is a spare again, unless it was not there to be cleaned."""
    entry = state.nodes.get(node)
    if entry is None or entry.node.roles:
        return state
    nodes = {name: it for name, it in state.nodes.items() if name != node}
    removed = state.removed if node in view.hosts else {**state.removed, node: entry.node}
    return replace(state, nodes=nodes, removed=removed)
