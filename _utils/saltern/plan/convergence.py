"""Bring every node of a goal to what it should run: the work that bootstrap and update share."""

from collections.abc import Collection, Mapping, Sequence

from saltern import components, versions
from saltern.errors import Refused
from saltern.plan import steps
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Step
from saltern.plan.rollout import Rollout
from saltern.wording import listed


def above_etcd(
    desired: DesiredState,
    rollout: Rollout,
    scope: Sequence[str],
    skipped: Collection[str],
    etcd_node: str,
) -> list[Step]:
    observed = desired.observed
    nodes = [node for node in map(desired.node, scope) if node.runs_kubelet]
    live = observed.api.nodes if observed.api else {}
    left_cordoned = [
        node
        for node in nodes
        if node.node_name in live and live[node.node_name]["cordoned_by_saltern"]
    ]
    return [
        *rollout.control_plane(),
        *rollout.pod_hosts(),
        *steps.register(observed, nodes),
        *rollout.addons(etcd_node, not_awaited(desired, skipped)),
        *([steps.uncordon(observed, left_cordoned)] if left_cordoned else []),
        *(step for node in scope for step in _leftovers(desired, node)),
    ]


def not_awaited(desired: DesiredState, down: Collection[str]) -> list[str]:
    """The Nodes on which no add-on's Pod can become ready."""
    everyone = [entry.node for entry in desired.state.nodes.values() if entry.node.runs_kubelet]
    networked = steps.has_pod_network(desired)
    return [node.node_name for node in everyone if node.name in down or not networked]


def warnings(desired: DesiredState, skipped: Collection[str]) -> list[str]:
    found = [f"{listed(skipped)} skipped: those changes stay pending."] if skipped else []
    if not steps.has_pod_network(desired):
        found.append(
            "cni.plugin is none and no node is Ready, so Pods and DNS are not checked. "
            "Install your network, then run this again."
        )
    return found


def require_version_skew(desired: DesiredState, moved: Collection[str]) -> None:
    """Judge the versions as they will be, when the nodes in `moved` have reached the goal."""
    running: dict[str, dict[str, str]] = {}
    for name in desired.state.nodes:
        for component, version in _versions(desired, name, moved).items():
            running.setdefault(component, {})[name] = version
    if problems := versions.skew_problems(running):
        raise Refused("\n".join(problems))


def _versions(desired: DesiredState, node: str, moved: Collection[str]) -> Mapping[str, str]:
    kubernetes = ("apiserver", "controller_manager", "scheduler", "kubelet", "kube_proxy")
    if node in moved:
        return {
            name: desired.state.all_settings[desired.settings_of(node, name)]["kubernetes"][
                "version"
            ]
            for name in desired.component_names(node)
            if name in kubernetes
        }
    assigned = desired.observed.record.assigned(node)
    return {name: str(assigned[name].spec.version) for name in kubernetes if name in assigned}


def _leftovers(desired: DesiredState, node: str) -> list[Step]:
    """Such as Dex's secrets once Dex is off, or the etcd of a replacement that was given up."""
    held = {*desired.observed.hosts[node].components, *desired.observed.record.assigned(node)}
    extra = [name for name in components.ORDER if name in held - set(desired.component_names(node))]
    if not extra:
        return []
    title = f"remove {listed(map(components.label, extra))} from {node}"
    return [steps.clean(desired.observed, node, extra, title)]
