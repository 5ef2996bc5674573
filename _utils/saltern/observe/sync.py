"""Get Saltern's modules onto minions and keep them there, beside those of the site."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from saltern.observe.fleet import Call, Fleet, Reply

# Each job loads its modules anew, so the daemon needs no refresh.
SYNC = Call("saltutil.sync_all", {"refresh": False})

_ASKING = 120.0
# Each of these ends a job before it has run any state, so it is safe to send again.
_MISSING = re.compile(r"'saltern_\w+\.\w+' is not available|has no attribute 'saltern_\w+\.")
_LOCKED = re.compile(r"lock_saltenv is enabled")
_CACHED = re.compile(r"This job's step is over|has no saltern_node pillar")


def sync_and_resend(
    fleet: Fleet, minions: Collection[str], resend: Callable[[Collection[str]], None]
) -> None:
    if minions:
        sync(fleet, minions)
        resend(minions)


def sync(fleet: Fleet, minions: Collection[str]) -> None:
    """Sync from the environments that a highstate would use, so the site's modules stay."""
    fleet.call(dict.fromkeys(minions, SYNC), _ASKING)


class RetryingFleet:
    """Sends a job again when the site's own Salt has kept it from starting."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._locked: set[str] = set()  # minions that take no `saltenv` but their own

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}

        def send(minions: Collection[str]) -> None:
            own = {minion: self._for(minion, calls[minion]) for minion in minions}
            replies.update(self._fleet.call(own, timeout))

        send(calls)
        sync_and_resend(self._fleet, _failed(replies, _MISSING), send)
        if locked := _failed(replies, _LOCKED):
            self._locked.update(locked)
            send(locked)
        # A pillar that was being compiled as the step began can land in the cache after the flush.
        if cached := _failed(replies, _CACHED):
            send(cached)
        return replies

    def delete_key(self, minion: str) -> None:
        self._fleet.delete_key(minion)

    def _for(self, minion: str, call: Call) -> Call:
        if minion not in self._locked:
            return call
        arguments = {key: value for key, value in call.arguments.items() if key != "saltenv"}
        return replace(call, arguments=arguments)


def _failed(replies: Mapping[str, Reply], cause: re.Pattern[str]) -> list[str]:
    return [
        minion
        for minion, reply in replies.items()
        if not reply.ok and isinstance(reply.value, str | list) and cause.search(str(reply.value))
    ]
