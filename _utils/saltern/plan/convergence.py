"""Bring every node to what it should run: the work that flows share."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from saltern import components
from saltern.common import versions
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.components import addons
from saltern.plan import access, kubernetes, teardown
from saltern.plan.desired import Change, DesiredState
from saltern.plan.final_check import has_pod_network
from saltern.plan.steps import Step

_ALLOWED_LAG = {
    name: component.version_lag
    for name, component in components.ALL.items()
    if component.version_lag
}


def register(desired: DesiredState, scope: Sequence[str]) -> list[Step]:
    nodes = [node for node in map(desired.node, scope) if node.runs_kubelet]
    return kubernetes.register(desired.observed, nodes)


def held(desired: DesiredState, scope: Iterable[str]) -> list[str]:
    """The nodes that a flow has drained or fenced, and that are due back in service."""
    return [
        node.name
        for node in map(desired.node, scope)
        if node.runs_kubelet
        and node.name not in desired.state.in_maintenance
        and (seen := desired.observed.kube_node(node))
        and (seen["cordoned_by_saltern"] or seen["evicted"] or seen["fenced"])
    ]


def lift_cordons(desired: DesiredState, scope: Iterable[str], *, wait: bool = True) -> list[Step]:
    nodes = [desired.node(name) for name in held(desired, scope)]
    return [kubernetes.uncordon(desired.observed, nodes, wait=wait)] if nodes else []


def delete_departed(desired: DesiredState) -> list[Step]:
    """Delete the Nodes and rights of hosts that were removed while etcd took no writes."""
    observed, state = desired.observed, desired.state
    departed = sorted(state.leaving & state.removed.keys())
    if not (departed and observed.is_out_of_space):
        return []
    deletions = [
        kubernetes.delete_node(observed, node)
        for name in departed
        if observed.kube_node(node := state.removed[name])
        and all(entry.node.node_name != node.node_name for entry in state.nodes.values())
    ]
    return [*deletions, *access.authorize(desired)]


def remove_leftovers(desired: DesiredState, scope: Sequence[str]) -> list[Step]:
    """Delete what a node no longer needs, such as Dex's secrets once Dex is off."""
    return [
        step
        for name in scope
        for step in teardown.leftovers(desired, desired.node(name), desired.component_names(name))
    ]


def not_awaited(desired: DesiredState, down: Collection[str]) -> list[str]:
    """The Nodes on which no add-on's Pod can become ready."""
    everyone = [entry.node for entry in desired.state.nodes.values() if entry.node.runs_kubelet]
    return [node.node_name for node in everyone if node.name in down]


def warnings(desired: DesiredState, skipped: Collection[str]) -> list[str]:
    found = [f"{listed(skipped)} skipped: those changes stay pending."] if skipped else []
    observed, api = desired.observed, desired.observed.api
    if skipped and set(observed.admins) <= set(skipped):
        found.append("Only admin nodes apply add-ons, so the add-ons are not changed.")
    found += [
        f"Could not compare {components.label(name)} with its manifest: {addon.unknown}"
        for name, addon in (api.addons if api else {}).items()
        if addon.unknown and name in observed.hosts[str(observed.api_node)].stamps
    ]
    if not has_pod_network(desired):
        found.append(
            "cni.plugin is none and no node is Ready, so Pods and DNS are not checked. "
            "Install your network, then run this again."
        )
    return found


def mtu_warnings(changes: Iterable[Change]) -> Iterator[str]:
    for change in changes:
        if change.component == addons.FLANNEL.name and change.recorded:
            old, new = addons.pod_mtu(change.recorded.spec), addons.pod_mtu(change.spec)
            if old and new and old != new:
                yield (
                    f"New Pods get an MTU of {new}. Those that run now, except on the host's "
                    f"network, keep an MTU of {old} until they are replaced."
                )


def require_version_skew(desired: DesiredState, new_settings: Collection[str]) -> None:
    """Judge the versions as they will be, when the nodes in `new_settings` are as desired."""
    running: dict[str, dict[str, str]] = {}
    for name in desired.state.nodes:
        for component, version in _versions(desired, name, new_settings).items():
            running.setdefault(component, {})[name] = version
    if problems := versions.skew_problems(running, _ALLOWED_LAG):
        raise Refused("\n".join(problems))


def _versions(desired: DesiredState, node: str, new_settings: Collection[str]) -> Mapping[str, str]:
    if node in new_settings:
        return {
            name: desired.state.all_settings[desired.settings_of(node, name)]["kubernetes"][
                "version"
            ]
            for name in desired.component_names(node)
            if name in _ALLOWED_LAG
        }
    assigned = desired.observed.record.assigned(node)
    return {name: str(assigned[name].spec.version) for name in _ALLOWED_LAG if name in assigned}
