"""Follow jobs on the event bus."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from saltern.common import interrupts
from saltern.common.errors import SalternError
from saltern.observe.fleet import Call, Reply

_EVENT_WAIT = 0.2
_PROBES_BEFORE_SILENCE = 3
_RETURNS_SETTLE = 1.0
_ALL_QUIET = 6  # times the silence
_CROWD = 5  # each so many minions that are quiet at once add the silence again
_CONFLICT = re.compile(r'The function "state\.\w+" is running as PID')
_CONFLICT_WAIT = 2.0


class JobWatch:
    """Publishes jobs, and collects a reply for each minion.

    A minion is probed after a third of `silence`, and once it has shown a sign of life, once in
    each `silence`. For those in `answering`, the answer to an earlier job is that sign. A minion
    is silent once a probe has gone unanswered for two thirds of `silence`, with no other return.
    These times stretch when many are quiet at once, which is more often a queue than an outage.
    The wait ends at `timeout` whatever it shows. A state run that finds another one running is
    sent again until then.
    """

    def __init__(self, client: Any, silence: float, answering: Collection[str] = ()) -> None:
        self._client, self._silence, self._answering = client, silence, answering
        self._sent = time.time()
        self._started = time.monotonic()
        self._pending: dict[str, str] = {}  # each minion's job
        self._calls: dict[str, Call] = {}
        self._held: dict[str, tuple[float, str]] = {}  # when it is sent again, and what it met
        self._due: dict[str, float] = {}  # when it is next probed
        self._unanswered: dict[str, float] = {}  # when the first probe since its last sign left
        self._heard: set[str] = set()
        self._last_news = 0.0  # a return, or a minion's first sign of life
        self._probes: set[str] = set()
        self._interval = silence / _PROBES_BEFORE_SILENCE

    def publish(self, minions: Sequence[str], call: Call) -> None:
        jid = self._send(minions, call)
        self._pending |= dict.fromkeys(minions, jid)
        self._calls |= dict.fromkeys(minions, call)
        for minion in minions:
            wait = self._silence if minion in self._answering else self._interval
            self._due[minion] = time.monotonic() + wait

    def collect(self, timeout: float) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}
        while self._pending or self._held:
            interrupts.check()
            event = self._client.event.get_event(_EVENT_WAIT, "salt/job/", auto_reconnect=True)
            now = time.monotonic()
            # A backlog of events must not make a sign of life look late.
            read_until = now - _age(event) if event else now
            if event and "return" in event:
                replies |= self._take(event)
            if now - self._started > timeout:
                replies |= self._give_up(list(self._pending), f"still busy after {timeout:g} s")
                turn = f"Waited {timeout:g} s for its turn."
                return replies | {on: Reply([turn, met]) for on, (_, met) in self._held.items()}
            for minion in [minion for minion, (due, _) in self._held.items() if due <= now]:
                del self._held[minion]
                self.publish([minion], self._calls[minion])
            replies |= self._give_up(
                self._silent(read_until), f"its minion was silent for {self._silence:g} s"
            )
            self._probe(read_until)
        return replies

    def _take(self, event: Mapping[str, Any]) -> dict[str, Reply]:
        minion = event["id"]
        if event["jid"] in self._probes and event["return"]:
            self._hear(minion, is_news=minion not in self._heard)
        if self._pending.get(minion) != event["jid"]:
            return {}
        del self._pending[minion]
        if isinstance(value := event["return"], list) and _CONFLICT.match(str(*value[:1])):
            self._held[minion] = time.monotonic() + _CONFLICT_WAIT, value[0]
            self._hear(minion, is_news=False)
            return {}
        self._hear(minion, is_news=True)
        ok = not event.get("retcode") and event.get("success", True)
        return {minion: Reply(value, ok, sent=self._sent, received=time.time())}

    def _hear(self, minion: str, *, is_news: bool) -> None:
        self._unanswered.pop(minion, None)
        self._due[minion] = time.monotonic() + self._silence  # each probe costs it a process
        self._heard.add(minion)
        if is_news:
            self._last_news = time.monotonic()

    def _silent(self, now: float) -> list[str]:
        """While news keeps coming, or none of several is heard, the master may be the slow one."""
        is_all_quiet = not self._heard and len(self._pending) > 1
        stretch = max(self._stretch(), _ALL_QUIET if is_all_quiet else 1)
        limit = now - (self._silence * stretch - self._interval)
        if self._last_news > limit:
            return []
        return [
            minion
            for minion, since in self._unanswered.items()
            if since < limit and minion in self._pending
        ]

    def _stretch(self) -> float:
        quiet = sum(name not in self._heard or name in self._unanswered for name in self._pending)
        return max(1.0, quiet / _CROWD)

    def _probe(self, now: float) -> None:
        is_returning = now - self._last_news < min(self._interval, _RETURNS_SETTLE)
        if is_returning or now - self._started < self._interval * self._stretch():
            return  # probes would only add to the queue
        by_job = defaultdict(list)
        for minion, jid in self._pending.items():
            if self._due[minion] <= now:
                by_job[jid].append(minion)
        for jid, minions in by_job.items():
            self._probes.add(self._send(minions, Call("saltutil.find_job", {"jid": jid})))
            sent = time.monotonic()
            for minion in minions:
                # Each probe costs a process, so one that is slow to answer gets ever fewer.
                waited = sent - self._unanswered.setdefault(minion, sent)
                self._due[minion] = sent + max(self._interval, 2 * waited)

    def _give_up(self, minions: Sequence[str], why: str) -> dict[str, Reply]:
        for minion in minions:
            del self._pending[minion]
        return dict.fromkeys(minions, Reply(silence=why))

    def _send(self, minions: Sequence[str], call: Call) -> str:
        job = self._client.run_job(
            list(minions),
            call.function,
            kwarg=dict(call.arguments),
            tgt_type="list",
            listen=True,
            **({"nocache": True} if call.bulky else {}),
        )
        if not job:
            raise SalternError(f"The Salt master did not publish {call.function}.")
        return str(job["jid"])


def _age(event: Mapping[str, Any]) -> float:
    """The master stamps each event, in UTC, as it fires it."""
    fired = datetime.fromisoformat(event["_stamp"]).replace(tzinfo=timezone.utc)
    return max(0.0, time.time() - fired.timestamp())
