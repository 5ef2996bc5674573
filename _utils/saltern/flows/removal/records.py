"""What the record says before, during and after a removal."""

from dataclasses import dataclass, replace

from saltern import removal
from saltern.checks import hosts as host_checks
from saltern.checks import inventory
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
        if (earlier := state.unfinished.get(key)) and not earlier.only_check_left:
            progress = {**earlier.progress, **progress}
        reserved = reserved.with_unfinished(key, Unfinished("removal", arguments, progress))
        roles = frozenset(arguments.get("roles", ()))
        done = _after(reserved, decided, roles, joined=True)
        if not roles and all(step.action != "clean" for step in decided.steps):
            done = uncleaned.noted(done, observed.record, [decided.target])
        return cls(
            # A replacement that is given up stays reserved until it has been released.
            begin=state if decided.abandoned else reserved,
            reserved=reserved,
            serving=_after(reserved, decided, roles, joined=not decided.deferred),
            done=done,
        )

    def cleaning(self, target: str) -> State:
        """Nothing in the cluster shows that a node which stays has begun to lose its daemons."""
        flow = self.reserved.unfinished[key_of(target)]
        flow = replace(flow, progress={**flow.progress, "cleaning": True})
        return self.reserved.with_unfinished(key_of(target), flow)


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
        entry = Entry(node, host_checks.machine(observed, node))
        if held := state.nodes.get(name):
            entry = replace(held, node=node, machine=entry.machine, replaced_itself=False)
        if name in state.removed:  # it gets the target's roles, and not its old ones
            entry = replace(entry, withdrawn=observed.pillar.nodes[name].roles)
            state = inventory.readmitted(observed, state, name)
        state = replace(state, nodes={**state.nodes, name: entry})
    return state


def released(observed: ObservedState, state: State, node: str) -> State:
    """A spare that was given up is a spare again, unless it was not there to be cleaned."""
    entry = state.nodes.get(node)
    if entry is None or entry.node.roles:
        return state
    nodes = {name: other for name, other in state.nodes.items() if name != node}
    is_spare = node in observed.hosts and not entry.withdrawn
    removed = state.removed if is_spare else {**state.removed, node: entry.node}
    dirty = [] if node in observed.hosts else [node]
    return uncleaned.noted(replace(state, nodes=nodes, removed=removed), observed.record, dirty)


def _after(
    state: State, decided: removal.RemovalPlan, only: frozenset[str], *, joined: bool
) -> State:
    """With `only`, the target stays and loses those roles."""
    target = state.nodes[decided.target]
    if decided.replacement == decided.target and joined:
        return state.with_entry(decided.target, replaced_itself=True, fenced=False, maintenance="")
    nodes = {name: entry for name, entry in state.nodes.items() if name != decided.target}
    # Certificates name an admin node, even while the replacement cannot join yet.
    roles = decided.roles if joined else decided.roles & {ADMIN}
    if decided.replacement and roles:
        nodes[decided.replacement] = state.nodes[decided.replacement].given(roles)
    is_handed_on = decided.target == state.main_admin and ADMIN in roles
    state = replace(
        state, first_admin=str(decided.replacement) if is_handed_on else state.main_admin
    )
    if only:
        return replace(state, nodes={**nodes, decided.target: target.without(only)})
    other = state.reserved.get(decided.target)
    if other and (theirs := other.arguments["target"]) != decided.target:
        # That removal has lost its replacement, and chooses anew.
        arguments = {key: value for key, value in other.arguments.items() if key != "replacement"}
        state = state.with_unfinished(key_of(theirs), Unfinished("removal", arguments))
    return replace(state, nodes=nodes, removed={**state.removed, decided.target: target.node})
