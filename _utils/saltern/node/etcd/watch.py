"""Acting on a cluster within one deadline, with a fresh survey before every attempt."""

from collections.abc import Callable
from typing import TypeVar

from saltern.common import arguments
from saltern.common.deadline import Deadline, until, within
from saltern.common.errors import NotYet, TimedOut
from saltern.node.etcd.client import Connection, Unreachable
from saltern.node.etcd.survey import PROBE_TIMEOUT, Survey, survey

T = TypeVar("T")


class Watch:
    """Surveys of one cluster, all within `timeout` seconds from now."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        arguments.seconds("timeout", timeout)
        self.connection = connection
        self.deadline = Deadline(timeout)
        # Never shortened as the deadline nears, or healthy members would begin to look dead.
        self.probe_timeout = min(PROBE_TIMEOUT, timeout / 3)

    def look(self) -> Survey:
        """Survey once. Healthy voters become endpoints, so the first endpoint may be removed."""
        given = self.connection
        seen = within(self.deadline.remaining, lambda: survey(given, self.probe_timeout))
        self.connection = given.also(u for m in seen.voters if m.healthy for u in m.client_urls)
        return seen

    def until(self, what: str, attempt: Callable[[Survey], T]) -> T:
        """Repeat `attempt` on new surveys while it raises `NotYet` or no endpoint answers."""
        last = NotYet("no answer from etcd")

        def once() -> T:
            nonlocal last
            try:
                return attempt(self.look())
            except Unreachable as error:
                if error.lasting:
                    raise
                last = NotYet(str(error))
            except NotYet as seen:
                last = seen
            except TimedOut:
                pass  # The deadline cut this attempt short; the one before it says more.
            raise last

        return until(self.deadline, what, once)
