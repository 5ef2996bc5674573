"""What the record says before, during and after a removal."""

from dataclasses import dataclass, replace

from saltern import removal
from saltern.checks import hosts as host_checks
from saltern.checks.situation import key_of
from saltern.common.model import ADMIN
from saltern.engine.flow import Arguments
from saltern.observe.state import ObservedState
from saltern.record import uncleaned
from saltern.record.state import Entry, State, Unfinished


@dataclass(frozen=True)
class Records:
    begin: State
    reserved: State  # while it runs: the replacement is held, and nobody's roles have changed
    serving: State  # the nodes that clients are sent to
    done: State

    @classmethod
    def of(
        cls,
        observed: ObservedState,
        arguments: Arguments,
        situation: removal.Situation,
        decided: removal.RemovalPlan,
    ) -> "Records":
        state, key = observed.state, key_of(decided.target)
        if situation.finished:
            progress = state.unfinished[key].progress if key in state.unfinished else {}
            state = state.with_unfinished(
                key, Unfinished("removal", arguments, progress, only_check_left=True)
            )
            is_cleaned = any(step.action == "clean" for step in decided.steps)
            done = uncleaned.cleaned(state, decided.target) if is_cleaned else state
            return cls(state, state, state, done)
        reserved = _reserving(observed, situation, decided)
        held = decided.reservation
        progress = {
            "replacement": held.replacement,
            "roles": sorted(held.roles),
            "old_member": held.old_member,
        }
        reserved = reserved.with_unfinished(key, Unfinished("removal", arguments, progress))
        done = _after(reserved, decided, joined=True)
        if all(step.action != "clean" for step in decided.steps):
            done = uncleaned.noted(done, observed.record, [decided.target])
        return cls(
            # A replacement that is given up stays reserved until it has been released.
            begin=state if decided.abandoned else reserved,
            reserved=reserved,
            serving=_after(reserved, decided, joined=not decided.deferred),
            done=done,
        )


def _reserving(
    observed: ObservedState, situation: removal.Situation, decided: removal.RemovalPlan
) -> State:
    state = replace(observed.state, etcd_founded=True)
    if decided.abandoned:
        state = released(observed, state, decided.abandoned)
    if name := decided.replacement:
        node = situation.nodes[name]
        host_checks.require_fit(
            observed, [replace(node, roles=node.roles | decided.roles)], state.settings
        )
        assigned = state.nodes[name].assigned if name in state.nodes else frozenset()
        entry = Entry(node, host_checks.machine(observed, node), assigned)
        state = replace(state, nodes={**state.nodes, name: entry})
    return state


def released(observed: ObservedState, state: State, node: str) -> State:
    """A spare that was given up is a spare again, unless it was not there to be cleaned."""
    entry = state.nodes.get(node)
    if entry is None or entry.node.roles:
        return state
    nodes = {name: other for name, other in state.nodes.items() if name != node}
    removed = state.removed if node in observed.hosts else {**state.removed, node: entry.node}
    return uncleaned.noted(replace(state, nodes=nodes, removed=removed), observed.record, [node])


def _after(state: State, decided: removal.RemovalPlan, *, joined: bool) -> State:
    target = state.nodes[decided.target]
    if decided.replacement == decided.target and joined:
        return replace(
            state, nodes={**state.nodes, decided.target: replace(target, replaced_itself=True)}
        )
    nodes = {name: entry for name, entry in state.nodes.items() if name != decided.target}
    # Certificates name an admin node, even while the replacement cannot join yet.
    roles = decided.roles if joined else decided.roles & {ADMIN}
    if decided.replacement and roles:
        nodes[decided.replacement] = state.nodes[decided.replacement].given(roles)
    is_handed_on = decided.target == state.main_admin and ADMIN in roles
    state = replace(
        state, first_admin=str(decided.replacement) if is_handed_on else state.main_admin
    )
    other = state.reserved.get(decided.target)
    if other and (theirs := other.arguments["target"]) != decided.target:
        # That removal has lost its replacement, and chooses anew.
        arguments = {key: value for key, value in other.arguments.items() if key != "replacement"}
        state = state.with_unfinished(key_of(theirs), Unfinished("removal", arguments))
    return replace(state, nodes=nodes, removed={**state.removed, decided.target: target.node})
