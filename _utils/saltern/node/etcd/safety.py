"""What may be done to a cluster, as pure functions of a survey.

etcd accepts changes that destroy its quorum, so these rules are the only guard. Each `plan_`
function returns the steps that remain, or raises `Unsafe` (time may fix it) or `Refused`.
"""

import json
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from saltern.common import quorum
from saltern.common.errors import NotYet, Refused
from saltern.common.wording import counted
from saltern.node.etcd.survey import Member, Survey

LEARNERS_SINCE = (3, 4)
# Members are not probed at the same instant, so under load even a current learner seems behind.
TOLERATED_LAG = 1000


class Unsafe(Refused, NotYet):
    """A refusal that rests on the health of the moment."""


@dataclass(frozen=True)
class Operation:
    """One change. For `move_leader`, `member` is the new leader."""

    action: Literal["add", "promote", "move_leader", "remove"]
    member: Member
    via: Member
    waits_for: str = ""
    initial_cluster: str = ""  # for `add` and `promote`: how the newcomer must be started

    def shows_in(self, seen: Survey) -> bool:
        """Whether the change has happened, whatever the call answered."""
        if self.action == "add":
            return any(self.member.peer_urls[0] in m.peer_urls for m in seen.members)
        if self.action == "promote":
            return any(m.id == self.member.id for m in seen.voters)
        if self.action == "move_leader":
            return seen.leader == self.member.id
        return all(m.id != self.member.id for m in seen.members)


def find(seen: Survey, reference: str) -> Member | None:
    """The member with exactly this name, hex ID or peer URL."""
    matches = [member for member in seen.members if member.known_as(reference)]
    if len(matches) > 1:
        which = " and ".join(f"{m.id} ({', '.join(m.peer_urls)})" for m in matches)
        raise Refused(f"{reference} could mean {which}.", "Name one by its ID or peer URL.")
    return matches[0] if matches else None


def require_member(seen: Survey, reference: str) -> Member:
    if member := find(seen, reference):
        return member
    require_quorum(seen)
    raise Refused(f"{reference} is not a member; the members are {labels(seen.members)}.")


def require_quorum(seen: Survey) -> Member:
    """Return the leader. Without one, not even the member list can be trusted."""
    for member in seen.voters:
        if member.id == seen.leader and member.reachable:
            return member
    if not any(member.healthy for member in seen.voters):
        raise Unsafe(
            f"etcd has no quorum: {_troubles(seen.voters)}.",
            "Bring a majority of the voters back, or restore a snapshot.",
        )
    raise Unsafe(f"no leader answers: {_troubles(seen.voters) or 'an election is under way'}.")


def plan_present(seen: Survey, name: str, peer_url: str, learner: bool) -> list[Operation]:
    """Join as a learner and, unless `learner`, become a voter."""
    leader = require_quorum(seen)
    member = _claim(seen, name, peer_url)
    if member and (learner or not member.learner):
        return []
    _require_learner_support(seen)
    steps = []
    peers = initial_cluster(seen, name, peer_url)
    if not member:
        _require_no_learner(seen, name)
        member = Member("", name, (peer_url,), (), learner=True, problem="has never started")
        steps.append(Operation("add", member, leader, initial_cluster=peers))
    if not quorum.may_join(len(down := _down(seen.voters))):
        verb = "added" if steps else "promoted"
        raise _unsafe_beside(seen, down, f"{name} cannot be {verb} while {_troubles(down)}.")
    if not learner:
        member = replace(member, name=name)
        steps.append(Operation("promote", member, leader, _unready(member, leader), peers))
    return steps


def plan_promotion(seen: Survey, reference: str) -> list[Operation]:
    """Turn an existing learner into a voter."""
    member = require_member(seen, reference)
    steps = plan_present(seen, member.label, member.peer_urls[0], learner=False)
    # The name of a learner that has never started is unknown, and so is its initial cluster.
    return [replace(step, initial_cluster="") for step in steps]


def plan_absent(seen: Survey, reference: str, only_if_dead: bool = False) -> list[Operation]:
    """Leave the cluster, handing leadership over first."""
    target = find(seen, reference)
    if only_if_dead and target and target.misdirected:
        raise Refused(
            f"{reference} was to be removed only if dead, and that cannot be told from here: "
            f"{target.problem}.",
            f"Have {target.label} advertise a client URL that leads to it from every host.",
        )
    leader = require_quorum(seen)
    if not target:
        return []
    if only_if_dead and target.healthy:
        raise Refused(f"{reference} was to be removed only if dead, and it is healthy now.")
    if target.learner:
        return [Operation("remove", target, leader)]

    others = _others(seen, target)
    if not others:
        raise Refused(f"{target.label} is the last voter.", "Add another member first.")
    down = _down(others)
    left = len(others) - len(down)
    if not quorum.may_leave(len(seen.voters), len(down), is_healthy=target.healthy):
        raise _unsafe_beside(
            seen,
            down,
            f"removing {target.label} would leave {counted(left, 'healthy voter')} "
            f"of {len(others)}, because {_troubles(down)}.",
        )
    if target != leader:
        return [Operation("remove", target, leader)]
    successor = _successor(others)
    return [Operation("move_leader", successor, leader), Operation("remove", target, successor)]


def plan_leader(seen: Survey, reference: str) -> list[Operation]:
    """Lead the cluster."""
    leader = require_quorum(seen)
    member = require_member(seen, reference)
    if member.learner:
        raise Refused(f"{member.label} is a learner, and only a voter can lead.")
    if not member.healthy:
        raise Unsafe(f"leadership cannot move, because {_troubles([member])}.")
    return [] if member == leader else [Operation("move_leader", member, leader)]


def plan_dispensable(seen: Survey, reference: str, ignore: Collection[str] = ()) -> list[Operation]:
    """Be a member that the cluster can do without for a while."""
    member = require_member(seen, reference)
    others = _others(seen, member)
    if member.learner or not others or not (member.reachable or seen.leader):
        return []
    # During an election every voter looks unhealthy, which does not make this one spare. Nor is
    # a silent member down if the quorum that exists can only be explained by its vote.
    leader = require_quorum(seen)
    down = _down(others)
    is_planned = all(any(map(other.known_as, ignore)) for other in down)
    if not quorum.may_stop(len(seen.voters), len(down), member.healthy, is_planned=is_planned):
        raise _unsafe_beside(seen, down, f"{member.label} is needed while {_troubles(down)}.")
    return [Operation("move_leader", _successor(others), leader)] if member == leader else []


def require_no_member(seen: Survey, name: str) -> None:
    """Refuse if `name` is a member. Only a member list that a quorum confirms can clear it."""
    require_quorum(seen)
    if any(member.name == name for member in seen.members):
        raise Refused(f"{name} is a member of etcd, so its data stays.")


def require_health(seen: Survey, members: Collection[str] | None, ignore: Collection[str]) -> None:
    """Raise `NotYet` unless there is a leader and the voters are healthy and as expected."""
    try:
        require_quorum(seen)
    except Unsafe as unsafe:
        raise NotYet(unsafe.reason) from unsafe
    if members is not None and sorted(m.name for m in seen.voters) != sorted(members):
        raise NotYet(f"the voters are {labels(seen.voters)}, not {', '.join(sorted(members))}.")
    if down := _down(m for m in seen.voters if not any(map(m.known_as, ignore))):
        raise NotYet(f"{_troubles(down)}.")


def initial_cluster(seen: Survey, name: str, peer_url: str) -> str:
    """The `--initial-cluster` with which this node starts, whether or not it is listed yet."""
    own = next((m.peer_urls for m in seen.members if peer_url in m.peer_urls), (peer_url,))
    peers = [(m.label, m.peer_urls) for m in seen.members if peer_url not in m.peer_urls]
    return ",".join(f"{who}={url}" for who, urls in sorted([*peers, (name, own)]) for url in urls)


def labels(members: Iterable[Member]) -> str:
    return ", ".join(member.label for member in members)


def _claim(seen: Survey, name: str, peer_url: str) -> Member | None:
    """Find this node's member by its peer URL, because a new member has no name yet."""
    for member in seen.members:
        at_url = peer_url in member.peer_urls
        if member.name and at_url != (member.name == name):
            raise Refused(
                f"{name} at {peer_url} clashes with the member {member.name} "
                f"at {', '.join(member.peer_urls)}.",
                "Correct the name or the peer URL, or remove that member first:",
                _removal_command(seen, member),
            )
    return next((member for member in seen.members if peer_url in member.peer_urls), None)


def _require_learner_support(seen: Survey) -> None:
    # An older etcd ignores the request for a learner, and adds a voter.
    for member in seen.voters:
        version = tuple(map(int, re.findall(r"\d+", member.version)[:2]))
        if member.reachable and version < LEARNERS_SINCE:
            raise Refused(
                f"{member.label} runs etcd {member.version}, which has no learners.",
                "Upgrade every member to 3.4 or later.",
            )


def _require_no_learner(seen: Survey, name: str) -> None:
    for member in seen.members:
        if member.learner:
            raise Refused(
                f"{name} cannot be added while {member.label} ({', '.join(member.peer_urls)}) "
                "is a learner: members join one at a time.",
                "Finish that join, or remove the learner:",
                _removal_command(seen, member),
            )


def _unready(learner: Member, leader: Member) -> str:
    # etcd would promote a learner that caught up and then died.
    if not learner.healthy:
        return _troubles([learner])
    lag = leader.raft_index - learner.raft_index
    return f"{learner.label} is {lag} entries behind the leader" if lag > TOLERATED_LAG else ""


def _others(seen: Survey, member: Member) -> list[Member]:
    return [voter for voter in seen.voters if voter.id != member.id]


def _down(members: Iterable[Member]) -> list[Member]:
    return [member for member in members if not member.healthy]


def _successor(voters: Iterable[Member]) -> Member:
    return min((m for m in voters if m.healthy), key=lambda m: (-m.raft_index, m.name))


def _troubles(members: Iterable[Member]) -> str:
    return "; ".join(
        f"{m.label} does not answer ({m.problem})"
        if m.client_urls and not m.reachable
        else f"{m.label} {m.problem}"
        for m in _down(members)
    )


def _unsafe_beside(seen: Survey, down: list[Member], reason: str) -> Unsafe:
    advice = f"Bring {down[0].label} back, or remove it first:"
    return Unsafe(reason, advice, _removal_command(seen, down[0]))


def _removal_command(seen: Survey, member: Member) -> str:
    """The command that removes a member. The caller adds the connection arguments."""
    unique = sum(m.known_as(member.label) for m in seen.members) == 1
    reference = member.label if unique else member.id
    # Salt reads arguments as YAML, where 0123 and `no` are not text unless quoted.
    plain = re.fullmatch(r"[a-z]+[\d.-][\w.-]*", reference)
    argument = reference if plain else shlex.quote(json.dumps(reference))
    return f"salt-call etcd_member.remove {argument}"
