"""What systemd knows about a unit."""

import re
from dataclasses import dataclass

from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput, NotYet, SalternError, TimedOut
from saltern.common.wording import counted
from saltern.node.host import programs
from saltern.node.waits.arguments import text
from saltern.node.waits.attempts import Silence
from saltern.node.waits.redaction import printable

CRASH_LOOP_RESTARTS = 3
JOURNAL_LINES = 15
# Seconds between looks at the unit behind an endpoint: each one starts a process.
WATCH_INTERVAL = 1.0
REPORT_TIMEOUT = 5.0

_PROPERTIES = "Type,LoadState,ActiveState,SubState,Result,ExecMainStatus,NRestarts,InvocationID"


class CrashLoop(SalternError):
    """The unit behind an endpoint keeps crashing, so the wait ended early."""


@dataclass(frozen=True)
class UnitState:
    properties: dict[str, str]

    @property
    def active(self) -> bool:
        return self.properties.get("ActiveState") in ("active", "reloading")

    @property
    def has_died(self) -> bool:
        """systemd calls a SysV daemon active even when it has no process left."""
        get = self.properties.get
        return get("SubState") == "exited" and get("Type") != "oneshot"

    @property
    def restarts(self) -> int:
        return int(self.properties.get("NRestarts") or 0)

    @property
    def invocation(self) -> str:
        return self.properties.get("InvocationID", "")

    def __str__(self) -> str:
        get = self.properties.get
        if get("LoadState") != "loaded" and not self.active:
            return "not installed" if get("LoadState") == "not-found" else f"{get('LoadState')}"
        parts = [f"{get('ActiveState')} ({get('SubState')})"]
        if get("Result", "success") != "success":
            parts.append(f"result {get('Result')}, status {get('ExecMainStatus', 'unknown')}")
        parts.append(counted(self.restarts, "restart"))
        return ", ".join(parts)


class Unit:
    """A unit, as seen over one wait."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._previous: UnitState | None = None
        self._crashes = 0
        self._next_look = Deadline(0)

    @classmethod
    def parse(cls, value: object) -> "Unit":
        name = text(value)
        # systemctl would expand a pattern, and quietly escape anything else.
        if not re.fullmatch(r"[A-Za-z0-9:_.@\\-]+", name):
            raise InvalidInput(f"{name!r} is not the name of a systemd unit")
        return cls(name)

    def check_active(self, deadline: Deadline) -> str:
        state = self._state(deadline)
        previous, self._previous = self._previous, state
        if not state.active:
            raise NotYet(str(state))
        if state.has_died:
            raise NotYet(f"{state}. It has no process, and is not a oneshot unit")
        if previous and previous.active and previous.invocation != state.invocation:
            raise NotYet(f"restarted between two checks, now {state}")
        return str(state)

    def is_crash_looping(self, deadline: Deadline) -> bool:
        """Whether systemd has restarted the unit again and again since the first call."""
        if self._next_look.remaining:
            return False
        self._next_look = Deadline(WATCH_INTERVAL)
        try:
            state = self._state(Deadline(min(WATCH_INTERVAL, deadline.remaining)))
        except (NotYet, InvalidInput):
            return False  # The endpoint decides the wait. `report` says what is wrong with systemd.
        if self._previous:
            # A restart by hand sets systemd's counter back to zero.
            self._crashes += max(0, state.restarts - self._previous.restarts)
        self._previous = state
        return self._crashes >= CRASH_LOOP_RESTARTS

    def report(self, most_lines: int = JOURNAL_LINES) -> str:
        deadline = Deadline(REPORT_TIMEOUT)
        journal = ["journalctl", f"--unit={self.name}", f"--lines={most_lines}", "--quiet"]
        lines = []
        try:
            lines.append(f"{self.name} is {self._state(deadline)}.")
            entries = _run(journal, deadline).splitlines()[-most_lines:]
        except (NotYet, InvalidInput) as error:
            lines.append(f"Cannot say more about {self.name}: {error}")
        else:
            lines.append("Its last journal lines:" if entries else "Its journal is empty.")
            lines += [f"  {printable(entry, 500)}" for entry in entries]
        return "\n".join(lines)

    def _state(self, deadline: Deadline) -> UnitState:
        shown = _run(["systemctl", "show", f"--property={_PROPERTIES}", "--", self.name], deadline)
        properties = dict(line.split("=", 1) for line in shown.splitlines() if "=" in line)
        if "ActiveState" not in properties:
            raise NotYet("systemctl showed no state")
        return UnitState(properties)


def _run(command: list[str], deadline: Deadline) -> str:
    try:
        done = programs.run(*command, timeout=deadline.remaining)
    except TimedOut:
        raise Silence(f"{command[0]} did not answer in {deadline.elapsed:.1f} s") from None
    except SalternError:
        raise InvalidInput(f"this host has no {command[0]}") from None
    if done.returncode:
        raise NotYet(f"{command[0]} failed: {printable(done.stderr)}")
    return done.stdout
