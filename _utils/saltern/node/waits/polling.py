"""The loop that every wait runs, and what it says at the end."""

import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass

from saltern.common.deadline import Deadline, in_background
from saltern.common.errors import NotYet, TimedOut
from saltern.node.waits.arguments import Arguments, seconds, whole_number
from saltern.node.waits.attempts import Silence
from saltern.node.waits.units import CrashLoop, Unit

# The last try and the unit's report may each run this far past the deadline.
GRACE = 0.2
# A busy host needs longer than that to read its journal, so it starts this early.
REPORT_LEAD = 1.0
# A shorter silence is the deadline cutting a try short, and no news about the endpoint.
TELLING_SILENCE = 1.0


@dataclass(frozen=True)
class Schedule:
    deadline: Deadline
    interval: float
    successes: int

    @classmethod
    def parse(
        cls, arguments: Arguments, timeout: object, interval: object, successes: object
    ) -> "Schedule":
        total = arguments.required("timeout", timeout, seconds)
        pause = arguments.required("interval", interval, seconds)
        count = arguments.required("successes", successes, whole_number)
        if total and pause and count and (count - 1) * pause >= total:
            arguments.problems.append(
                f"successes: {count} in a row, {pause:g} s apart, "
                f"cannot fit in a timeout of {total:g} s"
            )
        return cls(Deadline(total), pause, count)

    def intention(self, what: str) -> str:
        return f"Would wait up to {self.deadline.seconds:g} s for {what}."


@dataclass
class Tally:
    tries: int = 0
    streak: int = 0
    seen: str = ""
    last_failure: str = ""

    def record(self, check: Callable[[Deadline], str], limit: Deadline) -> None:
        self.tries += 1
        try:
            self.seen = check(limit)
            self.streak += 1
        except NotYet as failure:
            cut_short = isinstance(failure, Silence) and limit.seconds < TELLING_SILENCE
            if not (cut_short and self.seen):
                self.seen = self.last_failure = str(failure)
                self.streak = 0

    def count(self) -> str:
        return "1 try" if self.tries == 1 else f"{self.tries} tries"

    def last_seen(self, needed: int) -> str:
        if not self.streak:
            return f"Last seen: {self.seen}"
        short = f"Last seen: {self.seen}, but only {self.streak} of {needed} times in a row"
        return f"{short}. Before that: {self.last_failure}" if self.last_failure else short


def poll(
    what: str,
    check: Callable[[Deadline], str],
    schedule: Schedule,
    unit: Unit | None,
    stop_on_crash_loop: bool = True,
) -> str:
    """Repeat `check`, which returns what it saw or raises `NotYet` by the deadline it is given."""
    deadline = schedule.deadline
    tally = Tally()
    report: futures.Future[str] | None = None
    while True:
        tally.record(check, Deadline(max(deadline.remaining, GRACE)))
        if tally.streak >= schedule.successes:
            return f"{what} is ready after {deadline.elapsed:.1f} s ({tally.count()}): {tally.seen}"
        if not deadline.remaining:
            break
        next_try = Deadline(min(schedule.interval, deadline.remaining))
        if unit and stop_on_crash_loop and unit.is_crash_looping(deadline):
            raise CrashLoop(
                f"Gave up on {what} after {deadline.elapsed:.1f} s ({tally.count()}), because "
                f"{unit.name} keeps crashing. {tally.last_seen(schedule.successes)}\n"
                + _collect(in_background(unit.report), unit, deadline.remaining)
            )
        if unit and not report and deadline.remaining < REPORT_LEAD:
            report = in_background(unit.report)
        time.sleep(next_try.remaining)

    message = f"Waited {deadline.seconds:g} s for {what} ({tally.count()}). " + tally.last_seen(
        schedule.successes
    )
    if unit:
        message += "\n" + _collect(report or in_background(unit.report), unit, 0)
    raise TimedOut(message)


def _collect(report: "futures.Future[str]", unit: Unit, remaining: float) -> str:
    if futures.wait([report], remaining + GRACE).done:
        return report.result()
    return f"systemd did not describe {unit.name} in time. See: systemctl status {unit.name}"
