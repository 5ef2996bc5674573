"""One run of `saltern.heal` for one cluster: watch with no lock, and start the repair if it is due.

The flow observes again under the lock, and applies the same rules.
"""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path

from saltern.care.pillars import Pillars
from saltern.common import commands
from saltern.common.errors import SalternError
from saltern.common.model import WORKER, Cluster
from saltern.engine import events, history
from saltern.engine.result import Result
from saltern.flows import heal
from saltern.flows.heal import rules
from saltern.flows.heal.situation import situation_of
from saltern.observe import master as clock
from saltern.observe.fleet import Call
from saltern.observe.master import Master
from saltern.observe.state import ObservedState
from saltern.record import lock
from saltern.record.state import State
from saltern.record.store import Store, recorded_names
from saltern.record.watch import Watch

_NEXT_RUN = 70  # seconds; a repair that is due sooner is waited for
_NOTICING = timedelta(seconds=90)  # Kubernetes marks a dead host's Node well within this
_PAUSE = 2
_PINGING = 120


@dataclass(frozen=True)
class Healing:
    pillar: Cluster
    master: Callable[[], Master]  # each has a new job ID
    flow: Callable[[bool], Result]  # runs the flow `heal`, or with True previews it
    sleep: Callable[[float], None] = time.sleep

    @property
    def _store(self) -> Store:
        return self.master().store_of(self.pillar)

    def run(self, *, test: bool = False) -> Result:
        if idle := self._why_idle():
            return self._result(idle)
        return self._preview() if test else self._watch()

    def _watch(self) -> Result:
        while True:
            watch, observed = self._look()
            decision = self._decide(watch, observed)
            self._save(watch := self._announce(watch, decision))
            if observed is None:
                return self._result(decision.why)
            if decision.action and decision.due_in < _NEXT_RUN:
                # The flow's own look takes this long, as a minion is silent.
                self.sleep(max(decision.due_in - observed.timeout("silence"), 0))
                return self._repair(watch)
            if not _may_be_dying(watch, observed):
                return self._result(heal.explained(observed, decision))
            self.sleep(_PAUSE)

    def _preview(self) -> Result:
        """Changes nothing, so a node that no run has found silent counts from now."""
        watch, observed = self._look()
        decision = self._decide(watch, observed)
        if decision.action and not decision.due_in:
            return self.flow(True)
        return self._result(heal.explained(observed, decision) if observed else decision.why)

    def _why_idle(self) -> str:
        if not self.pillar.options["heal"]["enabled"]:
            return "heal.enabled is false."
        if running := lock.holder(self.master().lock_of(self.pillar)):
            return f"Nothing is repaired beside another flow: {running}."
        is_up = not self._store.is_empty() and self._store.state().established
        return "" if is_up else "It has not been bootstrapped."

    def _look(self) -> tuple[Watch, ObservedState | None]:
        """One light job, and an observation only if a node is silent or fenced."""
        master, state, sent = self.master(), self._store.state(), clock.now()
        nodes = {name for name, it in state.nodes.items() if it.node.roles and not it.maintenance}
        replies = master.fleet.call(dict.fromkeys(nodes, Call("test.ping", bulky=True)), _PINGING)
        silent = {name for name, reply in replies.items() if reply.silence}
        watch = self._store.watch().after_ping(sent, silent)
        if not (suspects := silent | {name for name in nodes if state.nodes[name].fenced}):
            return watch, None
        return watch, master.look(self.pillar, lambda it: self._to_ask(it, suspects), addons=False)

    def _to_ask(self, state: State, suspects: Collection[str]) -> set[str]:
        """The API tells enough of the other workers, and there may be thousands."""
        plain = {name for name, entry in state.nodes.items() if entry.node.roles == {WORKER}}
        return {*state.wanted_by(self.pillar), *state.nodes} - plain | {*suspects}

    def _decide(self, watch: Watch, observed: ObservedState | None) -> rules.Decision:
        if observed is None:
            return rules.NOTHING_TO_DO
        return rules.decide(situation_of(observed, watch.silent_since))

    def _announce(self, watch: Watch, decision: rules.Decision) -> Watch:
        """Each decision is announced once, however many runs come to it."""
        if decision.why == (watch.said or rules.NOTHING_TO_DO.why):
            return watch
        master = self.master()
        events.decided(master, self.pillar.name, asdict(decision))
        history.save_decision(self._store, master.jid, master.user, clock.now(), decision.why)
        return replace(watch, said=decision.why, refused=False)

    def _repair(self, watch: Watch) -> Result:
        """What was refused is previewed from then on, since a preview keeps no other flow out."""
        if watch.refused and not (preview := self.flow(True)).ok:
            return self._result(preview.text)
        result = self.flow(False)
        if result.outcome == "refused":
            master, text = self.master(), result.text.partition("\n")[0]
            history.save_decision(self._store, master.jid, master.user, clock.now(), text)
        self._save(replace(watch, refused=result.outcome == "refused"))
        return replace(result, cluster=self.pillar.name)

    def _save(self, watch: Watch) -> None:
        if self._store.is_empty():  # a reset has ended meanwhile
            raise SalternError(f"Cluster {self.pillar.name} has no record any more.")
        self._store.save_watch(watch)

    def _result(self, text: str) -> Result:
        return _no_repair(self.pillar.name, text)


def everywhere(
    records: Path, pillars: Pillars, healing: Callable[[Cluster], Healing], *, test: bool
) -> Iterator[Result]:
    """A result for each recorded cluster."""
    for name in recorded_names(records):
        store = Store(records / name)
        try:
            route, pillar = pillars.of(store)
            commands.ROUTE.set(route)
            yield healing(pillar).run(test=test)
        except SalternError as error:
            # This runs each minute, and on most masters nobody has asked for it.
            is_in_use = store.watch().asked is not None
            yield (
                Result.refused(heal.NAME, name, error)
                if is_in_use
                else _no_repair(name, str(error))
            )


def _no_repair(name: str, text: str) -> Result:
    summary = f"Cluster {name}: {text}"
    return Result(cluster=name, flow=heal.NAME, outcome="complete", summary=summary)


def _may_be_dying(watch: Watch, observed: ObservedState) -> bool:
    """Whether a minion has just gone silent, so that Kubernetes may not have noticed yet."""
    nodes = observed.state.nodes
    recent = (
        name for name, since in watch.silent_since.items() if observed.now - since < _NOTICING
    )
    seen = (observed.kube_node(nodes[name].node) for name in recent if name in nodes)
    return any(node and node["ready"] for node in seen)
