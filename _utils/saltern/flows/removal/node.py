"""Remove one node: `saltern.removal.plan` decides it, and its steps become work for the nodes."""

from collections.abc import Sequence
from dataclasses import replace

from saltern import removal
from saltern.checks import etcd as etcd_checks
from saltern.checks import inventory, space, unfinished
from saltern.checks.situation import key_of, situation_of
from saltern.common.commands import orchestrate, revocation
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.engine.flow import Arguments
from saltern.flows.removal.execution import Execution
from saltern.flows.removal.records import Records
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan
from saltern.record import uncleaned
from saltern.record.state import State

_ABOUT_WORKLOADS = ("evict_bare_pods", "powered_off", "abandon_volumes")  # not the planner's


def plan(observed: ObservedState, arguments: Arguments, beside: Sequence[str] = ()) -> Plan:
    """`beside` are the other targets of the same command."""
    _require_same_roles(observed, arguments)
    situation = situation_of(observed, arguments)
    _require_no_other_flow(observed, situation, arguments["target"], beside)
    request = {key: value for key, value in arguments.items() if key not in _ABOUT_WORKLOADS}
    roles = frozenset(request.pop("roles", ()))
    decided = removal.plan(situation, removal.Request(**request, roles=roles))
    _require_room(observed, situation, decided)
    if decided.target not in observed.state.nodes and not situation.finished:
        raise Refused(
            f"{decided.target} is a spare: nothing runs on it.", "Delete it from the pillar."
        )

    records = Records.of(observed, arguments, situation, decided)
    execution = Execution(observed, situation, decided, records, arguments)
    *steps, check = execution.steps()

    handed = f", {decided.replacement} took {listed(decided.roles)}," if decided.roles else ","
    key, left = key_of(decided.target), f"no longer has {listed(roles)}" if roles else "has left"
    whole = Plan(
        headline=decided.headline,
        key=key,
        begin=records.begin,
        steps=steps,
        done=records.done,
        check=check,
        summary=f"{decided.target} {left}{handed} and cluster {observed.state.name} works.",
        warnings=[
            *decided.warnings,
            *execution.warnings,
            *_way_in(observed.state, records.done),
            *_warnings(observed, decided.target),
        ],
        notes=[
            *inventory.edits(observed.pillar, records.done),
            *_revocation(observed, records.done, decided),
        ],
        deferred=decided.deferred,
        cancel=unfinished.cancel_command(observed, records.reserved.unfinished[key]),
    )
    return _without_writes(observed, whole) if situation.out_of_space else whole


def _require_same_roles(observed: ObservedState, arguments: Arguments) -> None:
    """A removal of some roles may grow into that of the node, as when the node dies meanwhile."""
    key = key_of(arguments["target"])
    earlier, roles = observed.state.unfinished.get(key), arguments.get("roles")
    if (
        roles
        and earlier
        and not earlier.only_check_left
        and earlier.arguments.get("roles") != roles
    ):
        raise unfinished.finish_first(observed, earlier, f"another {key} has not finished.")


def _require_room(
    observed: ObservedState, situation: removal.Situation, decided: removal.RemovalPlan
) -> None:
    """While etcd is full, only a dead voter may be removed: it blocks making room."""
    member, earlier = observed.members.get(decided.target), situation.reservation
    is_dead_voter = not member.healthy if member else bool(earlier and earlier.old_member)
    if not is_dead_voter:
        space.require_room(observed)


def _without_writes(observed: ObservedState, whole: Plan) -> Plan:
    """The new roles are recorded, so that the flows which make room can run."""
    if whole.deferred:
        return whole
    *steps, last = whole.steps
    deferred = (
        "etcd's membership is repaired, but no Node can be changed, since etcd takes no writes: "
        f"{space.described(observed, space.quota(observed))}. Afterwards, run this removal again. "
        f"{space.ADVICE}\n  {orchestrate('defrag')}"
    )
    recording = last.recording(whole.done.awaiting_check(whole.key))
    return replace(whole, steps=[*steps, recording], deferred=deferred)


def _require_no_other_flow(
    observed: ObservedState, situation: removal.Situation, target: str, beside: Sequence[str]
) -> None:
    """Refuse to remove a working node while a flow is unfinished, unless it holds that flow up."""
    state, member = observed.state, observed.members.get(target)
    if target not in state.nodes or situation.finished or situation.reservation:
        return
    if not (member.healthy if member else observed.is_intact(target)):
        return
    alone = replace(state, nodes={target: state.nodes[target]})
    is_obstacle = target not in observed.hosts or any(inventory.contradictions(observed, alone))
    held_up = [
        key
        for key, flow in state.unfinished.items()
        if target in flow.progress.get("newcomers", ())
        or (is_obstacle and flow.flow in ("adopt", "bootstrap", "update", "rotate"))
    ]
    unfinished.require_none(observed, harmless=[*map(key_of, (target, *beside)), *held_up])


def _way_in(before: State, after: State) -> list[str]:
    """What users have to change when the admin node that they knew has left."""
    old, new = (state.nodes[state.main_admin].node.address for state in (before, after))
    api = before.settings["api"]
    if old == new or api["virtual_ip"]:
        return []
    if name := api["external_fqdn"]:
        return [f"If {name} leads to {old}, point it at {new}."]
    return [
        f"Users reach the API at {new} from now on, and not at {old}: their kubeconfigs must "
        "follow. api.virtual_ip gives them an address that stays."
    ]


def _revocation(observed: ObservedState, done: State, decided: removal.RemovalPlan) -> list[str]:
    held = uncleaned.still_valid(replace(observed.record, state=done))
    hosts = held.keys() & {decided.target, decided.abandoned}
    return [revocation(done.name, hosts)] if hosts else []


def _warnings(observed: ObservedState, target: str) -> list[str]:
    """Name where the pillar or etcd differs from the record. That must not block a recovery."""
    others = {name: entry for name, entry in observed.state.nodes.items() if name != target}
    differences = [
        *inventory.contradictions(observed, replace(observed.state, nodes=others)),
        *(etcd_checks.stranger(observed, member) for member in observed.strangers),
    ]
    return [f"The record is followed, although {difference.reason}" for difference in differences]
