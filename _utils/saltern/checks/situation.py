"""Tell the removal planner what was observed."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern import removal
from saltern.checks import space
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import ADMIN, ETCD, Node
from saltern.observe.state import ObservedState
from saltern.record.state import State
from saltern.removal.replacement import MustShrink, choose, equal_spare


def key_of(target: str) -> str:
    """A removal's name among the record's unfinished flows."""
    return f"removal of {target}"


def situation_of(observed: ObservedState, arguments: Mapping[str, Any]) -> removal.Situation:
    state, hosts, target = observed.state, observed.hosts, arguments["target"]
    # Roles that only the pillar has so far are bootstrap's to start; those nodes are no spares.
    wanted = state.wanted_by(observed.pillar)
    nodes = {name: node for name, node in wanted.items() if not node.roles}
    # But a pillar has to have an admin node, so one that loses its own names the next.
    new_admins = _new_admins(state, wanted, target)
    nodes |= {name: replace(wanted[name], roles=frozenset()) for name in new_admins}
    nodes |= {name: entry.node for name, entry in state.nodes.items()}
    if (
        named := arguments.get("replacement", "")
    ) in state.removed and named in observed.pillar.nodes:
        nodes[named] = replace(observed.pillar.nodes[named], roles=frozenset())
    if target in state.removed:
        nodes[target] = replace(state.removed[target], roles=frozenset())

    earlier = state.unfinished.get(key_of(target))
    progress = earlier.progress if earlier and not earlier.only_check_left else None
    finishing = {name: flow.command for name, flow in state.reserved.items() if flow is not earlier}
    ours = list(filter(observed.is_ours, nodes))
    registered = {
        name: found for name, node in nodes.items() if (found := observed.kube_node(node))
    }
    return removal.Situation(
        nodes=nodes,
        members=_members(observed),
        leader=observed.leader,
        silent=frozenset(nodes.keys() - hosts.keys()),
        rebuilt=frozenset(filter(observed.is_rebuilt, nodes)),
        reserved=frozenset(finishing),
        finishing=finishing,
        reservation=removal.Reservation(
            progress["replacement"], frozenset(progress["roles"]), progress["old_member"]
        )
        if progress
        else None,
        clashing=_clashing(nodes, None if "roles" in arguments else target),
        with_etcd_data=frozenset(name for name in ours if hosts[name].etcd_data),
        with_kubelet=frozenset(registered).union(
            name for name in ours if "kubelet" in hosts[name].components
        ),
        kubelet_stopped=frozenset(name for name in hosts if "kubelet" not in hosts[name].running),
        not_ready=frozenset(name for name, found in registered.items() if not found["ready"]),
        ready=frozenset(name for name, found in registered.items() if found["ready"]),
        out_of_space=space.is_full(observed),
        serving=frozenset(name for name in ours if "haproxy" in observed.record.assigned(name)),
        kubectl_nodes=tuple(filter(state.nodes.__contains__, observed.kubectl_nodes)),
        new_admins=new_admins,
        in_maintenance=state.in_maintenance,
        etcd_on_workers=observed.pillar.settings["etcd"]["on_workers"],
        has_metrics=state.settings["metrics"]["enabled"],
        finished=target in state.removed or _stays_and_is_done(observed, arguments),
    )


def removal_command(observed: ObservedState, node: str, roles: frozenset[str] = frozenset()) -> str:
    """A removal that is accepted even if only a worker could take over the node's etcd."""
    arguments = {"target": node, **({"roles": sorted(roles)} if roles else {})}
    if node in observed.state.holders(ETCD) and ETCD in (roles or {ETCD}):
        seen = situation_of(observed, arguments)
        # Status does not ask the spares, and one that is down is no reason to shrink.
        silent = frozenset(name for name in seen.silent if seen.nodes[name].roles)
        with contextlib.suppress(Refused):
            try:
                choose(replace(seen, silent=silent), removal.Request(node, roles=roles))
            except MustShrink as refusal:
                return refusal.command
    return orchestrate("removal", **arguments)


def spare_for(observed: ObservedState, node: str) -> str | None:
    return equal_spare(situation_of(observed, {"target": node}), node)


def _new_admins(state: State, wanted: Mapping[str, Node], target: str) -> frozenset[str]:
    admins = state.holders(ADMIN)
    if target not in admins:
        return frozenset()
    return frozenset(
        name for name, node in wanted.items() if ADMIN in node.roles and name not in admins
    )


def _clashing(nodes: Mapping[str, Node], target: str | None) -> dict[str, str]:
    """Spares that share a node's address or name. The pillar may no longer list that node."""
    holders = {
        key: name
        for name, node in nodes.items()
        if node.roles and name != target
        for key in (node.address, node.node_name)
    }
    return {
        name: holders[key]
        for name, node in nodes.items()
        if not node.roles and name != target
        for key in (node.address, node.node_name)
        if key in holders
    }


def _members(observed: ObservedState) -> tuple[removal.Member, ...]:
    owners = {member.id: node for node, member in observed.members.items()}
    lost = {member.id for node, member in observed.members.items() if observed.has_lost_data(node)}
    return tuple(
        removal.Member(m.id, owners.get(m.id), m.learner, m.healthy, m.problem, m.id in lost)
        for m in (observed.etcd.members if observed.etcd else ())
    )


def _stays_and_is_done(observed: ObservedState, arguments: Mapping[str, Any]) -> bool:
    """For a host that replaces itself, the cluster must show it too: it may be lost again."""
    target = arguments["target"]
    entry, earlier = observed.state.nodes.get(target), observed.state.unfinished.get(key_of(target))
    if entry and "roles" in arguments:
        return bool(entry.node.roles) and entry.node.roles.isdisjoint(arguments["roles"])
    if not (entry and entry.replaced_itself) or (earlier and not earlier.only_check_left):
        return False
    is_asked = arguments.get("replacement") == target or bool(
        earlier and earlier.arguments == arguments
    )
    works = (
        observed.is_healthy_voter(target) if ETCD in entry.node.roles else observed.is_ours(target)
    )
    return is_asked and works and not observed.is_rebuilt(target)
