"""Bring every node of a goal to what it should run: the work that bootstrap and update share."""

from collections.abc import Collection, Mapping, Sequence

from saltern import components, versions
from saltern.errors import Refused
from saltern.plan import steps
from saltern.plan.desired import Goal
from saltern.plan.plan import Step
from saltern.plan.rollout import Rollout
from saltern.wording import listed


def above_etcd(
    goal: Goal, rollout: Rollout, scope: Sequence[str], skipped: Collection[str], operator: str
) -> list[Step]:
    view = goal.view
    nodes = [node for node in map(goal.node, scope) if node.runs_kubelet]
    live = view.api.nodes if view.api else {}
    left_cordoned = [
        node
        for node in nodes
        if node.node_name in live and live[node.node_name]["cordoned_by_saltern"]
    ]
    return [
        *rollout.control_plane(),
        *rollout.pod_hosts(),
        *steps.register(view, nodes),
        *rollout.addons(operator, not_awaited(goal, skipped)),
        *([steps.uncordon(view, left_cordoned)] if left_cordoned else []),
        *(step for node in scope for step in _leftovers(goal, node)),
    ]


def not_awaited(goal: Goal, down: Collection[str]) -> list[str]:
    """The Nodes on which no add-on's Pod can become ready."""
    everyone = [entry.node for entry in goal.state.nodes.values() if entry.node.runs_kubelet]
    networked = steps.has_pod_network(goal)
    return [node.node_name for node in everyone if node.name in down or not networked]


def warnings(goal: Goal, skipped: Collection[str]) -> list[str]:
    found = [f"{listed(skipped)} skipped: those changes stay pending."] if skipped else []
    if not steps.has_pod_network(goal):
        found.append(
            "cni.plugin is none and no node is Ready, so Pods and DNS are not checked. "
            "Install your network, then run this again."
        )
    return found


def require_version_skew(goal: Goal, moved: Collection[str]) -> None:
    """Judge the versions as they will be, when the nodes in `moved` have reached the goal."""
    running: dict[str, dict[str, str]] = {}
    for name in goal.state.nodes:
        for component, version in _versions(goal, name, moved).items():
            running.setdefault(component, {})[name] = version
    if problems := versions.skew_problems(running):
        raise Refused("\n".join(problems))


def _versions(goal: Goal, node: str, moved: Collection[str]) -> Mapping[str, str]:
    kubernetes = ("apiserver", "controller_manager", "scheduler", "kubelet", "kube_proxy")
    if node in moved:
        return {
            name: goal.state.all_settings[goal.settings_of(node, name)]["kubernetes"]["version"]
            for name in goal.component_names(node)
            if name in kubernetes
        }
    assigned = goal.view.record.assigned(node)
    return {name: str(assigned[name].spec.version) for name in kubernetes if name in assigned}


def _leftovers(goal: Goal, node: str) -> list[Step]:
    """Such as Dex's secrets once Dex is off, or the etcd of a replacement that was given up."""
    held = {*goal.view.hosts[node].components, *goal.view.record.assigned(node)}
    extra = [name for name in components.ORDER if name in held - set(goal.component_names(node))]
    if not extra:
        return []
    title = f"remove {listed(map(components.label, extra))} from {node}"
    return [steps.clean(goal.view, node, extra, title)]
