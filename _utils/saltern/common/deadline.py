"""Time limits that hold whatever the other side does."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from saltern.common.errors import NotYet, TimedOut

T = TypeVar("T")


class Deadline:
    """A moment, `seconds` from now, on a clock that is never set back."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def remaining(self) -> float:
        return max(0.0, self.seconds - self.elapsed)


def in_background(call: Callable[[], T]) -> "futures.Future[T]":
    """Unlike an executor's threads, this one does not hold up the process's exit."""
    outcome: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001 - raised again by `result()`
            outcome.set_exception(error)

    threading.Thread(target=run, name="saltern-background", daemon=True).start()
    return outcome


def within(seconds: float, call: Callable[[], T]) -> T:
    """Return `call()`, or raise `TimedOut` and abandon it.

    Socket timeouts bound each read, not a resolver or a server that drips bytes.
    """
    outcome = in_background(call)
    if not futures.wait([outcome], seconds).done:
        raise TimedOut(f"timed out after {round(seconds, 1):g} s")
    return outcome.result()


def until(deadline: Deadline, what: str, attempt: Callable[[], T], interval: float = 0.25) -> T:
    """Repeat `attempt` while it raises `NotYet`; at the deadline, say what it last saw."""
    while True:
        try:
            return attempt()
        except NotYet as seen:
            if deadline.remaining <= interval:
                raise TimedOut(
                    f"Waited {deadline.seconds:g} s for {what}. Last seen: {seen}"
                ) from seen
        time.sleep(interval)
