"""Refuse a flow when etcd needs something else first: a removal, a restore, or an operator."""

from collections.abc import Collection

from saltern.checks import fencing
from saltern.checks.situation import removal_command
from saltern.common import quorum
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import ETCD
from saltern.common.wording import listed
from saltern.node.etcd.survey import Member
from saltern.observe.state import ObservedState


def require_one_cluster(observed: ObservedState) -> None:
    """Refuse when the quorum that the record leads to may not be the live one."""
    working = {name: seen.cluster_id for name, seen in observed.surveys.items() if seen.leader}
    if len(set(working.values())) > 1:
        sides = (
            listed(name for name in working if working[name] == side)
            for side in sorted(set(working.values()))
        )
        raise Refused(
            f"there is more than one etcd cluster: on {'; and on '.join(sides)}.",
            "Power off the members that a restore left behind, then run the same command again.",
        )
    unknown = [
        name
        for name, host in observed.hosts.items()
        if host.etcd
        and host.etcd.leader
        and observed.is_ours(name)
        and name not in observed.state.removed
    ]
    if unknown and not working:
        raise Refused(
            f"etcd has a quorum according to {listed(unknown)}, where the record has no member.",
            "If the record is an old copy, give etcd's members the etcd role in the pillar. "
            "If not, power that host off.",
        )


def require_healthy(
    observed: ObservedState, joining: Collection[str], repaired: Collection[str]
) -> None:
    """`joining` are not voters yet, and `repaired` are members that the flow will restart."""
    expected = [
        name
        for name, entry in sorted(observed.state.nodes.items())
        if ETCD in entry.node.roles and name not in joining
    ]
    emptied = [name for name in expected if observed.is_rebuilt(name)]
    if not observed.has_quorum:
        if emptied or not repaired:
            reason = "etcd has no quorum, and starting its members again would not bring it back."
            raise fencing.restore_needed(observed, reason)
        return
    if emptied:
        raise Refused(
            f"{emptied[0]} has lost its etcd data, and cannot start again as the member it was.",
            "It can replace itself:",
            orchestrate("removal", target=emptied[0], replacement=emptied[0]),
        )
    known = [observed.members[name] for name in (*expected, *joining) if name in observed.members]
    for member in observed.etcd.members if observed.etcd else ():
        if member not in known:
            raise stranger(observed, member)
    for name in expected:
        found = observed.members.get(name)
        if found is None or found.learner:
            reason = f"the record has {name} as an etcd voter, but etcd does not."
            raise Refused(
                reason,
                "If it was taken out by hand, finish the job:",
                removal_command(observed, name),
            )
        if not (found.healthy or name in repaired or name in observed.state.in_maintenance):
            reason = f"etcd on {name} is not healthy ({found.problem})."
            raise Refused(reason, "Fix it, or replace it:", removal_command(observed, name))


def require_enough_beside_maintenance(
    observed: ObservedState,
    away: Collection[str],
    stopping: Collection[str],
    joining: Collection[str],
) -> None:
    """Refuse what the members would refuse later, while one of them is off for maintenance."""
    voters = observed.state.holders(ETCD)
    off = {name for name in voters if name in away and not observed.is_healthy_voter(name)}
    if joining and not quorum.may_join(len(off)):
        reason = f"{listed(joining)} cannot join etcd"
    elif stopping and not quorum.may_stop(
        len(voters), len(off - {*stopping}), True, is_planned=True
    ):
        reason = f"etcd would lose its quorum if {min(stopping)} stopped"
    else:
        return
    raise Refused(
        f"{reason} while {listed(off)} is off for maintenance.", f"Bring {listed(off)} back first."
    )


def stranger(observed: ObservedState, member: Member) -> Refused:
    """What to do about a member that the record cannot account for, without costing quorum."""
    reason = f"etcd has a member {member.label} at {member.peer_urls[0]} that the record lacks."
    removal = f"etcdctl member remove {member.id}"
    if member.learner or not member.healthy:
        return Refused(reason, "Remove it, on an etcd node:", removal)
    advice = f"If a flow added it, put {member.label} back in the pillar with that address."
    if observed.etcd and all(voter.healthy for voter in observed.etcd.voters):
        return Refused(reason, f"{advice} If not, on an etcd node:", removal)
    return Refused(
        reason, f"{advice} Do not remove it while another voter is down.", "etcdctl member list"
    )
