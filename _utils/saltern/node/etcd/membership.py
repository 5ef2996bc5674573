"""Carrying out plans: survey, decide, make one change, and survey again."""

import json
import shlex
from collections.abc import Callable
from typing import Any

from saltern.common.errors import NotYet, Refused, SalternError, TimedOut
from saltern.node.etcd.client import CallFailed, Connection, Rejected
from saltern.node.etcd.safety import Operation
from saltern.node.etcd.survey import Survey, locate
from saltern.node.etcd.watch import Watch

Plan = Callable[[Survey], list[Operation]]

_CALL_TIMEOUT = 10.0  # a little over etcd's own limit for a request
_NOT_NOW = (
    "unhealthy cluster",
    "not enough started members",
    "in sync with leader",
    "not leader",
    # Someone else made a change, or an earlier call of ours did; the next survey shows which.
    "member not found",
    "Peer URLs already exists",
    "too many learner members",
    "can only promote a learner",
    "bad leader transferee",
)
_NEVER = ("permission denied", "user name is empty", "URLs are invalid")


class MembershipChange:
    """One attempt to bring a cluster to where `plan` has no steps left.

    `changes` and `log` say what has happened so far, also after `apply` has raised.
    """

    def __init__(self, connection: Connection, timeout: float, goal: str, plan: Plan) -> None:
        self.changes: dict[str, Any] = {}
        self.log: list[str] = []
        self._connection = connection
        self._watch = Watch(connection, timeout)
        self._goal = goal
        self._plan = plan
        self._unclear: Operation | None = None
        self._next_steps = ""

    def preview(self) -> Survey:
        """Fill `changes` and `log` with what `apply` would do now, without waiting."""
        seen = self._watch.look()
        try:
            steps = self._plan(seen)
        except Refused as refusal:
            raise self._explain(refusal) from refusal
        for step in steps:
            self._record(step, done=False)
        return seen

    def apply(self) -> Survey:
        """Make the changes, and return the survey that shows them."""
        try:
            return self._watch.until(self._goal, self._advance)
        except Refused as refusal:
            raise self._explain(refusal) from refusal
        except TimedOut as timeout:
            if isinstance(timeout.__cause__, Refused):
                raise self._explain(timeout.__cause__) from timeout
            raise TimedOut("\n".join([str(timeout), *self._aftermath()])) from timeout

    def _advance(self, seen: Survey) -> Survey:
        if self._unclear and seen.leader and self._unclear.shows_in(seen):
            self._record(self._unclear, done=True)
            self._unclear = None
        steps = self._plan(seen)
        if not steps:
            return seen
        self._next_steps = _advice_for_learner(steps[0])
        if steps[0].waits_for:
            raise NotYet(f"{steps[0].waits_for}.")
        self._take(steps[0], seen)
        if not self._plan(seen := self._watch.look()):
            return seen
        raise NotYet(f"etcd agreed to {_describe(steps[0])[0]}, which is still to be confirmed.")

    def _take(self, step: Operation, seen: Survey) -> None:
        watch = self._watch
        method, body = _request(step)
        try:
            url = locate(watch.connection, seen, step.via, watch.probe_timeout)
            if watch.deadline.remaining < watch.probe_timeout / 2:
                raise TimedOut("too little time is left to hear the answer")
            watch.connection.call(url, method, body, min(_CALL_TIMEOUT, watch.deadline.remaining))
        except CallFailed as answer:
            outcome = f"{step.via.label} was asked to {_describe(step)[0]}: {answer}."
            if _says(answer, _NEVER):
                raise SalternError(outcome) from answer
            if not _says(answer, _NOT_NOW):
                self._unclear = step
            raise NotYet(outcome) from answer
        self._unclear, self._next_steps = None, ""
        self._record(step, done=True)

    def _record(self, step: Operation, done: bool) -> None:
        member = step.member
        wish, fact = _describe(step)
        self.log.append(f"{fact}." if done else f"Would {wish}.")
        if step.action == "add":
            self.changes["added"] = member.name
            self.changes["initial_cluster"] = step.initial_cluster
        elif step.action == "move_leader":
            self.changes["leader"] = {"old": step.via.label, "new": member.label}
        else:
            self.changes["promoted" if step.action == "promote" else "removed"] = member.label

    def _aftermath(self) -> list[str]:
        lines = [self._next_steps] if self._next_steps else []
        if self._unclear:
            wish = _describe(self._unclear)[0]
            lines.append(f"The request to {wish} got no clear answer, and may still take effect.")
        return lines

    def _explain(self, refusal: Refused) -> SalternError:
        """Make a refusal's command ready to paste, and keep it honest about earlier steps."""
        command = refusal.command and f"{refusal.command} {_arguments(self._connection)}"
        if not (self.changes or self._aftermath()):
            return type(refusal)(refusal.reason, refusal.advice, command)
        lines = [f"Stopped: {refusal.reason}", refusal.advice, command and f"  {command}"]
        return SalternError("\n".join([*filter(None, lines), *self._aftermath()]))


def _request(step: Operation) -> tuple[str, dict[str, object]]:
    if step.action == "add":
        # The gateway ignores a misspelt field, and would then add a voter.
        return "cluster/member/add", {"peerURLs": step.member.peer_urls, "isLearner": True}
    member_id = str(int(step.member.id, 16))
    if step.action == "move_leader":
        return "maintenance/transfer-leadership", {"targetID": member_id}
    return f"cluster/member/{step.action}", {"ID": member_id}


def _describe(step: Operation) -> tuple[str, str]:
    """Describe a step twice: as something to do, and as done."""
    who = step.member.label
    return {
        "add": (f"add {who} as a learner", f"Added {who} as a learner"),
        "promote": (f"promote {who} once it has caught up", f"Promoted {who}"),
        "move_leader": (f"move leadership to {who}", f"Moved leadership to {who}"),
        "remove": (f"remove {who}", f"Removed {who}"),
    }[step.action]


def _advice_for_learner(step: Operation) -> str:
    if step.action != "promote":
        return ""
    left = "The learner is left in place, where it does no harm."
    if not step.waits_for or step.member.reachable:
        return f"{left} Run this again to promote it."
    if step.member.client_urls or not step.initial_cluster:
        return f"{left} Start its etcd, then run this again."
    return (
        f"{left} Start its etcd on an empty data directory, then run this again:\n"
        f"  --name={step.member.name} --initial-cluster-state=existing "
        f"--initial-cluster={step.initial_cluster}"
    )


def _says(answer: CallFailed, signs: tuple[str, ...]) -> bool:
    return isinstance(answer, Rejected) and any(sign in str(answer) for sign in signs)


def _arguments(connection: Connection) -> str:
    given = {
        "endpoints": json.dumps(connection.endpoints),
        "ca_bundle": connection.ca_bundle,
        "cert": connection.cert,
        "key": connection.key,
    }
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in given.items() if value)
