"""Plan a removal: ask the pure planner, and turn each of its steps into work for the nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern import removal
from saltern.checks import hosts as host_checks
from saltern.checks import inventory, unfinished
from saltern.commands import orchestrate
from saltern.errors import Refused
from saltern.flows.removal.execution import Expansion
from saltern.model import CONTROL_PLANE, ETCD, Node
from saltern.observe.state import ObservedState
from saltern.plan import steps, teardown
from saltern.plan.desired import DesiredState, topology_of
from saltern.plan.plan import Plan
from saltern.record.state import Entry, State, Unfinished
from saltern.wording import listed


def plan(observed: ObservedState, arguments: Mapping[str, Any]) -> Plan:
    request = removal.Request(**arguments)
    state, key = observed.state, f"removal of {request.target}"
    earlier = state.unfinished.get(key)
    if earlier and earlier.only_check_left:
        if earlier.arguments == arguments:
            return _again(observed, key, arguments)
        earlier = None
    entry = state.nodes.get(request.target)
    is_new_self = (
        entry and entry.replaced_itself and not (earlier or observed.is_rebuilt(request.target))
    )
    if request.target in state.removed or (is_new_self and request.replacement == request.target):
        return _again(observed, key, arguments)

    situation = _situation(observed, key, earlier)
    outline = removal.plan(situation, request)
    _require_safe_now(observed, key, outline, resuming=earlier is not None)

    reserved = _reserving(observed, key, arguments, situation.nodes, outline)
    done = _after(reserved, situation.nodes[request.target], outline)
    serving = _after(
        reserved, situation.nodes[request.target], outline, joined=not outline.deferred
    )
    desired = DesiredState(observed, serving, topology_of(serving), predecessor=request.target)
    expansion = Expansion(desired, outline, situation, reserved)
    planned, check = expansion.steps(), expansion.check()
    handed = f", {outline.replacement} took {listed(outline.roles)}," if outline.roles else ","
    return Plan(
        headline=outline.headline,
        key=key,
        # A replacement that is given up stays reserved until it has been released.
        begin=state if outline.abandoned else reserved,
        steps=planned,
        done=done,
        check=check,
        summary=f"{request.target} has left{handed} and cluster {state.name} works.",
        warnings=[
            *outline.warnings,
            *expansion.warnings,
            *(_sentence(it.reason) for it in _contradictions(observed, request.target)),
        ],
        notes=inventory.edits(observed.pillar, done),
        deferred=outline.deferred,
    )


def _situation(observed: ObservedState, key: str, earlier: Unfinished | None) -> removal.Situation:
    state = observed.state
    # Roles that only the pillar has so far are bootstrap's to start; those nodes are no spares.
    spares = {n: it for n, it in inventory.wanted(observed.pillar, state).items() if not it.roles}
    nodes = spares | {name: entry.node for name, entry in state.nodes.items()}
    owners = {member.id: node for node, member in observed.members.items()}
    members = tuple(
        removal.Member(m.id, owners.get(m.id), m.learner, m.healthy, m.problem)
        for m in (observed.etcd.members if observed.etcd else ())
    )
    others = [state.unfinished[it] for it in unfinished.blocking(state, [key])]
    finishing = {
        it.progress["replacement"]: orchestrate(it.flow, **it.arguments)
        for it in others
        if it.progress.get("replacement")
    }
    progress = earlier.progress if earlier else None
    return removal.Situation(
        nodes=nodes,
        members=members,
        leader=observed.leader,
        silent=frozenset(nodes.keys() - observed.hosts.keys()),
        rebuilt=frozenset(filter(observed.is_rebuilt, nodes)),
        reserved=frozenset(finishing),
        finishing=finishing,
        reservation=None
        if progress is None
        else removal.Reservation(
            progress["replacement"], frozenset(progress["roles"]), progress["old_member"]
        ),
    )


def _require_safe_now(
    observed: ObservedState, key: str, outline: removal.Plan, resuming: bool
) -> None:
    target, state = outline.target, observed.state
    if target not in state.nodes:
        raise Refused(f"{target} is a spare: nothing runs on it.", "Delete it from the pillar.")
    member = observed.members.get(target)
    answers = observed.is_ours(target) and not observed.is_rebuilt(target)
    alive = member.healthy if member else answers
    if alive and not resuming:
        # Removing a node that will not start is how its bootstrap gets finished.
        adding = [
            k for k, it in state.unfinished.items() if target in it.progress.get("newcomers", ())
        ]
        unfinished.require_none(state, harmless=[key, *adding])

    former = outline.abandoned
    if former and observed.is_ours(former) and "haproxy" in observed.record.assigned(former):
        roles = state.nodes[target].node.roles & {ETCD, CONTROL_PLANE}
        holders = [it.node for name, it in state.nodes.items() if name != target]
        if any(all(role not in node.roles for node in holders) for role in roles):
            raise Refused(
                f"{former} already serves in {target}'s place, and clients have no other.",
                f"Finish this removal with {former}, and replace {former} afterwards.",
            )


def _reserving(
    observed: ObservedState,
    key: str,
    arguments: Mapping[str, Any],
    nodes: Mapping[str, Node],
    outline: removal.Plan,
) -> State:
    """The record while the removal runs: nobody's roles have changed yet."""
    state = replace(observed.state, etcd_founded=True)
    if outline.abandoned:
        state = teardown.released(observed, state, outline.abandoned)
    if name := outline.replacement:
        node = nodes[name]
        host_checks.require_fit(
            observed, [replace(node, roles=node.roles | outline.roles)], state.settings
        )
        assigned = state.nodes[name].assigned if name in state.nodes else frozenset()
        entry = Entry(node, host_checks.machine(observed, node), assigned)
        state = replace(state, nodes={**state.nodes, name: entry})
    held = outline.reservation
    progress = {
        "replacement": held.replacement,
        "roles": sorted(held.roles),
        "old_member": held.old_member,
    }
    return state.with_unfinished(key, Unfinished("removal", arguments, progress))


def _after(state: State, target: Node, outline: removal.Plan, joined: bool = True) -> State:
    if outline.replacement == target.name and joined:
        entry = replace(state.nodes[target.name], replaced_itself=True)
        return replace(state, nodes={**state.nodes, target.name: entry})
    nodes = {name: entry for name, entry in state.nodes.items() if name != target.name}
    if outline.replacement and joined:
        entry = nodes[outline.replacement]
        node = replace(entry.node, roles=entry.node.roles | outline.roles)
        nodes[node.name] = replace(entry, node=node, assigned=entry.assigned | outline.roles)
    return replace(state, nodes=nodes, removed={**state.removed, target.name: target})


def _again(observed: ObservedState, key: str, arguments: Mapping[str, Any]) -> Plan:
    """The membership is settled. A target that was down then may be there to clean now."""
    target = arguments["target"]
    state = observed.state.with_unfinished(
        key, Unfinished("removal", arguments, only_check_left=True)
    )
    admin = {observed.admin: state.nodes[observed.admin].node}
    inventory.require_answers(observed, admin, "removal", arguments)
    planned, warnings = [], []
    if node := state.removed.get(target):
        planned += teardown.clean(observed, target)
        taken = any(entry.node.node_name == node.node_name for entry in state.nodes.values())
        # Its kubelet registers again when it comes back.
        if observed.api and node.node_name in observed.api.nodes and not taken:
            planned.append(teardown.delete_node(observed, node))
        if arguments.get("decommission"):
            planned += teardown.decommission(observed, target)
        if target not in observed.hosts:
            warnings.append(f"{target} does not answer, so whatever it still holds stays on it.")
    desired = DesiredState(observed, state, topology_of(state))
    faults = teardown.Faults.of(desired)
    check = steps.check(
        desired,
        observed.etcd_node(),
        down=faults.down,
        dead_members=faults.members,
        dex=faults.dex_ok,
    )
    return Plan(
        headline=f"{target} has already been {'removed' if node else 'replaced'}.",
        key=key,
        begin=state,
        steps=planned,
        done=state,
        check=check,
        summary=f"{target} has left, and cluster {state.name} works.",
        warnings=[*warnings, *faults.warnings],
        notes=inventory.edits(observed.pillar, state),
    )


def _contradictions(observed: ObservedState, target: str) -> list[Refused]:
    """They hold up no removal, least of all that of a node already deleted from the pillar."""
    others = {name: entry for name, entry in observed.state.nodes.items() if name != target}
    return list(inventory.contradictions(observed.pillar, replace(observed.state, nodes=others)))


def _sentence(reason: str) -> str:
    return f"The record is followed, although {reason}"
