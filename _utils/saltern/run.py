"""A flow from start to end: lock, observe, plan, then show the plan or have the engine run it."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from saltern.backup import catalog, chunks
from saltern.backup.archive import Snapshot
from saltern.backup.download import SnapshotDownloader
from saltern.commands import orchestrate
from saltern.config import values
from saltern.deadline import Deadline
from saltern.engine import progress, stop
from saltern.engine.executor import Executor
from saltern.engine.progress import Outcome
from saltern.engine.rehearsal import Rehearsal
from saltern.errors import UNCHANGED, Interrupted, Refused, SalternError
from saltern.flows import bootstrap, defrag, removal, reset, restore, update
from saltern.flows.arguments import targets_of
from saltern.flows.restore.source import Source
from saltern.model import Cluster
from saltern.observe.master import Master, now
from saltern.observe.observation import Observer
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan
from saltern.record import lock
from saltern.record.contents import Record
from saltern.wording import listed

_PLANNERS: dict[str, Callable[[ObservedState, Mapping[str, Any]], Plan]] = {
    "bootstrap": bootstrap.plan,
    "removal": removal.plan,
    "update": update.plan,
    "defrag": defrag.plan,
    "reset": reset.plan,
}
FLOWS = (*_PLANNERS, "restore")


class Flow:
    def __init__(
        self, master: Master, name: str, pillar: Cluster, arguments: Mapping[str, Any]
    ) -> None:
        self._master, self._name, self._pillar, self._arguments = master, name, pillar, arguments
        self._store = master.store_of(pillar)
        self._lock = master.lock_of(pillar)

    def preview(self) -> Plan:
        lock.refuse_if_held(self._lock)
        snapshot, record = self._load()
        return self._plan(self._observe(record), record, snapshot)

    def run(self, sls_table: Mapping[str, str]) -> Outcome:
        try:
            return self._run(sls_table)
        except (Interrupted, OSError) as error:
            return self._stopped(f"Stopped before the first step. {UNCHANGED}", error)

    def _stopped(self, headline: str, error: SalternError | OSError) -> Outcome:
        lines = [headline, stop.cause(error), *stop.ways_on(error, self._command())]
        return Outcome(False, "\n".join(lines))

    def _command(self, **more: object) -> str:
        return orchestrate(self._name, **{**self._arguments, **more})

    def _run(self, sls_table: Mapping[str, str]) -> Outcome:
        master, clock = self._master, Deadline(0)
        holder = (
            f"{self._name}, run by {master.user} since {now():%H:%M:%S} UTC "
            f"(job {master.jid}, process {os.getpid()})"
        )
        with lock.held(self._lock, holder):
            snapshot, record = self._load()
            observed = self._observe_when_idle(record)
            plan = self._plan(observed, record, snapshot)
            executor = self._executor(observed.record, sls_table)
            progress.require_states(plan, executor)
            master.say(f"{plan.render()}\n\n")
            if plan.ends_cluster and self._store.is_empty():
                return Outcome(True, plan.summary)
            try:
                self._save(record, observed, snapshot)
                return self._carry_out(plan, executor, clock)
            except (SalternError, OSError) as error:
                return self._stopped("Stopped: the record could not be kept.", error)

    def _load(self) -> tuple[Snapshot | None, Record]:
        name, arguments = self._pillar.name, self._arguments
        if (confirmed := arguments.get("confirm", name)) != name:
            raise Refused(f"confirm is {values.show(confirmed)}, but this is cluster {name}.")
        if "snapshot" not in arguments:
            return None, self._master.record_of(self._pillar)
        replaces_record = "record_only" in arguments and "confirm" in arguments
        return catalog.for_restore(
            self._store, arguments["snapshot"], replaces_record=replaces_record
        )

    def _observe(self, record: Record) -> ObservedState:
        state = record.state
        nodes = {*self._pillar.nodes, *state.nodes} - {
            *state.removed,
            *self._arguments.get("skip", ()),
        }
        # A node that was removed while it was down may have come back with all that it had.
        targets = targets_of(self._arguments)
        nodes |= {name for name in state.removed if name in targets or self._name == "reset"}
        return self._master.look(self._pillar, record, nodes)

    def _observe_when_idle(self, record: Record) -> ObservedState:
        master, observed = self._master, self._observe(record)
        if jobs := {node: host.jobs for node, host in observed.hosts.items() if host.jobs}:
            master.say(f"Waiting for an earlier flow's jobs on {listed(jobs)}.\n")
            Observer(master.fleet, master.saltenv).wait_for_jobs(jobs, observed.timeout("install"))
            return self._observe(record)
        return observed

    def _plan(self, observed: ObservedState, loaded: Record, snapshot: Snapshot | None) -> Plan:
        if snapshot:
            about, read = snapshot.manifest, partial(snapshot.read_chunks, chunks.FOR_PILLAR)
            source = Source(
                snapshot.path,
                about.time,
                about.sha256,
                snapshot.record,
                read,
                loaded is snapshot.record,
            )
            plan = restore.plan(observed, self._arguments, source)
        else:
            plan = _PLANNERS[self._name](observed, self._arguments)
        stale = (
            [f"{observed.staleness} This flow records that first."] if observed.staleness else []
        )
        plan, master = replace(plan, warnings=[*stale, *plan.warnings]), self._master
        return Rehearsal(plan, observed, master.fleet, master.saltenv, self._command).run()

    def _executor(self, record: Record, sls_table: Mapping[str, str]) -> Executor:
        master, days = self._master, self._pillar.options["certificates"]["days"]
        download = partial(SnapshotDownloader.on(master, self._pillar).take, record)
        return Executor(
            master.fleet, self._store, record.keyring, sls_table, master.saltenv, days, download
        )

    def _save(self, loaded: Record, observed: ObservedState, snapshot: Snapshot | None) -> None:
        """Put on disk the record that the plan was made from."""
        if snapshot and loaded is snapshot.record:
            self._store.reinstate(observed.record, snapshot.history, self._master.jid)
        elif self._store.is_empty():
            self._store.create(loaded)
        else:
            self._store.migrate()
            if observed.corrections:
                self._store.correct(loaded, observed.record)

    def _carry_out(self, plan: Plan, executor: Executor, clock: Deadline) -> Outcome:
        master = self._master
        entry = {"flow": self._name, "arguments": self._arguments, "user": master.user}
        entry |= {"started": now().isoformat(timespec="seconds"), "plan": plan.render()}
        self._store.save_history(master.jid, {**entry, "result": "unfinished"})
        outcome = progress.carry_out(plan, executor, master.say, self._command(), clock)
        result = "complete" if outcome.ok else "stopped"
        with contextlib.suppress(OSError):  # on a full disk, the outcome matters more
            self._store.save_history(master.jid, {**entry, "result": result, "text": outcome.text})
        if outcome.ok and plan.ends_cluster:
            kept = f"Its record and snapshots are in {self._store.archive(master.jid)}."
            return replace(outcome, text=f"{outcome.text}\n{kept}")
        return outcome
