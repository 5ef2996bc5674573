"""Point the clients of etcd and the API at the nodes that serve them from now on."""

from collections.abc import Collection
from dataclasses import replace

from saltern import components
from saltern.components import Stage
from saltern.components.spec import Topology
from saltern.observe.state import ObservedState
from saltern.plan.desired import Change, DesiredState
from saltern.record.rendering import topology_of
from saltern.record.state import State

# The components that have to follow a change of etcd members, API servers or admin nodes.
COMPONENTS = [
    name
    for name in (
        *components.in_stages(Stage.ETCD_PROXY, Stage.API, Stage.ACCESS, Stage.ADDONS),
        "dex",
    )
    if components.ALL[name].names_nodes
]


def topology(
    observed: ObservedState,
    state: State,
    leaving: Collection[str | None],
    joining: Collection[str],
    reserved: Collection[str],
) -> Topology:
    """From etcd and the record together: another unfinished flow may be ahead of the roles.

    `leaving` are member IDs, `joining` are voters to be, and `reserved` is held by other removals.
    """
    by_roles = topology_of(state)
    voters = {
        node
        for node, member in observed.members.items()
        if not member.learner and member.id not in leaving
    }
    servers = {node.name for node in by_roles.api_servers}
    servers.update(name for name in reserved if "apiserver" in observed.record.assigned(name))
    etcd_members, api_servers = (
        tuple(state.nodes[name].node for name in sorted(names & state.nodes.keys()))
        for names in ({*voters, *joining}, servers)
    )
    return replace(by_roles, etcd_members=etcd_members, api_servers=api_servers)


def repointed(desired: DesiredState, starting: Collection[str]) -> tuple[list[Change], list[str]]:
    """The changes, and warnings. What the nodes in `starting` do not run yet starts repointed."""
    observed, changes, warnings = desired.observed, [], []
    for node in sorted(desired.state.nodes):
        if not observed.is_ours(node) or (observed.is_rebuilt(node) and node not in starting):
            continue
        names = [name for name in COMPONENTS if name in observed.record.assigned(node)]
        if node == desired.predecessor:  # what it runs for the roles that leave is about to stop
            names = [name for name in names if name in desired.component_names(node)]
        for change in desired.changes(node, names):
            if node in starting and not (change.live and change.stamped):
                continue
            # Unless a removal's own change has stopped it, starting it is no job of this flow's.
            is_not_ours = change.stamped or observed.state.is_unfinished("update")
            if change.alters_spec and not change.live and is_not_ours:
                label = components.label(change.component)
                warnings.append(f"{label} on {node} is down, so its change stays pending.")
            elif change.alters_spec or not change.stamped:
                changes.append(change)
    return changes, warnings
