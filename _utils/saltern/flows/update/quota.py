"""Give a full etcd a larger quota and change nothing else, when a whole update is not possible."""

from collections.abc import Mapping
from dataclasses import replace

from saltern.checks import space
from saltern.common.errors import Refused
from saltern.node.etcd.maintenance import has_room
from saltern.observe.state import ObservedState
from saltern.plan import final_check
from saltern.plan.desired import DesiredState
from saltern.plan.membership import Membership
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.record.rendering import topology_of
from saltern.record.state import State, Unfinished, settings_id

KEY = "raise of etcd's quota"
_FLAG = "quota-backend-bytes"


def plan(observed: ObservedState, obstacle: Refused) -> Plan | None:
    """None unless the pillar's quota would help, and every member can be restarted."""
    members, value = (
        sorted(observed.members),
        observed.pillar.settings["etcd"]["extra_args"].get(_FLAG),
    )
    if not (value and space.is_full(observed)):
        return None
    if observed.strangers or not all(
        observed.is_healthy_voter(name) and "etcd" in observed.record.assigned(name)
        for name in members
    ):
        return None
    if not all(map(observed.is_ours, members)):
        return None
    recorded = {name: observed.record.assigned(name)["etcd"].settings_id for name in members}
    state, new_settings = with_pillars(observed, observed.state, recorded)
    state = state.with_unfinished(KEY, Unfinished("update", {}, only_check_left=True))
    nodes = tuple(state.nodes[name].node for name in members)
    desired = DesiredState(
        observed, state, replace(topology_of(state), etcd_members=nodes), new_settings
    )
    changes = [change for name in members for change in desired.changes(name, ["etcd"])]
    limit = space.quota(observed, {change.node: change.spec for change in changes})
    if not has_room(space.largest(observed), limit):
        return None
    faults = final_check.Faults.of(desired)
    return Plan(
        headline="Raise etcd's quota, and change nothing else.",
        key=KEY,
        begin=state,
        steps=[
            *Rollout(desired, changes).etcd_restarts(),
            *Membership(desired).disarm(members[0], limit),
        ],
        done=state,
        check=final_check.step(desired, members[0], faults),
        summary=f"etcd takes writes again, and cluster {state.name} works.",
        deferred=f"Only etcd's quota is raised, because {obstacle.one_line}",
        warnings=faults.warnings,
        rolls_back=True,
    )


def with_pillars(
    observed: ObservedState, state: State, recorded: Mapping[str, str]
) -> tuple[State, dict[str, str]]:
    """For each member, the ID of its `recorded` settings with the pillar's quota in them."""
    flags, new_settings = observed.pillar.settings["etcd"]["extra_args"], {}
    quota = {_FLAG: flags[_FLAG]} if _FLAG in flags else {}
    for name, key in recorded.items():
        old = state.all_settings[key]
        new = {**old, "etcd": {**old["etcd"], "extra_args": {**old["etcd"]["extra_args"], **quota}}}
        state, new_settings[name] = state.with_settings(new), settings_id(new)
    return state, new_settings
