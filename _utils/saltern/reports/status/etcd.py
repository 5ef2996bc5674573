"""What is wrong with etcd: its quorum, its members and its space."""

from collections.abc import Iterator

from saltern.checks import etcd as etcd_checks
from saltern.checks import fencing, space
from saltern.checks.situation import removal_command
from saltern.common.commands import orchestrate, runner
from saltern.common.model import ETCD
from saltern.common.wording import listed
from saltern.node.etcd.survey import Survey
from saltern.observe.state import ObservedState
from saltern.reports.status.problem import ERROR, UNKNOWN, WARNING, Problem, fix, ping

_WARN_AT = 0.7  # of the quota
_CORRUPT = "a member's data differs from the others'. Replace that member, then on an etcd node"


def problems(observed: ObservedState, flow_runs: bool) -> Iterator[Problem]:
    seen = observed.etcd
    if seen is None or seen.leader is None:
        yield _no_quorum(observed)
        return
    yield from _space(observed)
    for alarm in (alarm for alarm in seen.alarms if alarm != "NOSPACE"):
        meaning, verb = (_CORRUPT, "disarm") if alarm == "CORRUPT" else ("on an etcd node", "list")
        yield Problem(ERROR, f"etcd has a {alarm} alarm: {meaning}:", f"etcdctl alarm {verb}")
    for name, member in sorted(observed.members.items()):
        if member.misdirected:
            yield Problem(UNKNOWN, f"etcd on {name}: {member.problem}.", "etcdctl member list")
        elif not (member.learner or member.healthy or name in observed.state.in_maintenance):
            yield Problem(ERROR, f"etcd on {name} is dead: {member.problem}.", fix(observed, name))
    if not flow_runs:
        yield from _membership(observed, seen)


def _no_quorum(observed: ObservedState) -> Problem:
    seen, nodes = observed.etcd, observed.state.nodes
    silent = [
        name
        for name in sorted(nodes.keys() - observed.hosts.keys())
        if ETCD in nodes[name].node.roles
    ]
    # An admin node that answers, and reaches no API, is a witness too.
    if (
        seen is None
        and silent
        and (observed.api or observed.hosts.keys().isdisjoint(observed.admins))
    ):
        return Problem(UNKNOWN, "No member's minion reports on etcd.", ping(silent[0]))
    down = [f"{m.label} ({m.problem})" for m in seen.voters if not m.reachable] if seen else []
    cause = f"no answer from {listed(down)}" if down else "no member reaches a majority"
    refusal = fencing.restore_needed(observed, f"etcd has no quorum: {cause}.")
    return Problem(ERROR, f"{refusal.reason} {refusal.advice}", refusal.command or runner("status"))


def _space(observed: ObservedState) -> Iterator[Problem]:
    limit = space.quota(observed)
    facts = f"{space.described(observed, limit)}. {space.ADVICE}"
    if observed.is_out_of_space:
        what = f"etcd has a NOSPACE alarm, and takes no writes: {facts}"
        yield Problem(ERROR, what, orchestrate("defrag"))
    elif (share := space.largest(observed) / limit) >= _WARN_AT:
        yield Problem(WARNING, f"etcd is {share:.0%} full: {facts}", orchestrate("defrag"))


def _membership(observed: ObservedState, seen: Survey) -> Iterator[Problem]:
    nodes = {member.id: name for name, member in observed.members.items()}
    finishing = next((flow.command for flow in observed.state.unfinished.values()), "")
    for member in seen.members:
        name, stranger = nodes.get(member.id), etcd_checks.stranger(observed, member)
        if member.learner:
            why = member.problem or "it has not been promoted"
            what = f"{name or member.label} ({member.peer_urls[0]}) is stuck as a learner: {why}."
            yield Problem(ERROR, what, finishing if name and finishing else stranger.command)
        elif not name or not (finishing or ETCD in observed.state.nodes[name].node.roles):
            yield Problem(ERROR, f"{stranger.reason} {stranger.advice}", stranger.command)
    for name, entry in sorted(observed.state.nodes.items()):
        if ETCD in entry.node.roles and name not in observed.members and not finishing:
            what = f"The record has {name} as an etcd voter, but etcd does not."
            yield Problem(ERROR, what, removal_command(observed, name))
