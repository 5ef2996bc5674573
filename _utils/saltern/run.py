"""A flow from start to end: lock, observe, plan, then show the plan or have the engine run it."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from saltern.backup import catalog, chunks, encryption
from saltern.backup.archive import Snapshot
from saltern.backup.download import SnapshotDownloader
from saltern.checks import unfinished
from saltern.commands import orchestrate
from saltern.config import values
from saltern.deadline import Deadline
from saltern.engine import events, history, progress, stop
from saltern.engine.executor import Executor
from saltern.engine.progress import Progress
from saltern.engine.rehearsal import Rehearsal
from saltern.engine.result import Result
from saltern.errors import UNCHANGED, Interrupted, Refused, SalternError
from saltern.flows import adopt, bootstrap, defrag, removal, renew, reset, restore, rotate, update
from saltern.flows.arguments import targets_of
from saltern.flows.restore.source import Source
from saltern.model import Cluster
from saltern.observe.master import Master, now
from saltern.observe.observation import Observer
from saltern.observe.state import ObservedState
from saltern.plan.guards import guarded
from saltern.plan.hooks import with_hooks
from saltern.plan.kubectl import with_kubectl
from saltern.plan.plan import Plan
from saltern.record import lock
from saltern.record.contents import Record
from saltern.wording import listed

_PLANNERS: dict[str, Callable[[ObservedState, Mapping[str, Any]], Plan]] = {
    "bootstrap": bootstrap.plan,
    "removal": removal.plan,
    "update": update.plan,
    "defrag": defrag.plan,
    "renew": renew.plan,
    "reset": reset.plan,
}
FLOWS = (*_PLANNERS, "adopt", "restore", "rotate")
_ROLLOUTS = ("adoption", "bootstrap", "update")  # the keys of the plans that follow the pillar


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

    def run(self, sls_table: Mapping[str, str]) -> Result:
        """Raises if the flow is refused."""
        try:
            return self._run(sls_table)
        except (Interrupted, OSError) as error:
            text = self._stopped(f"Stopped before the first step. {UNCHANGED}", error)
            return Result(cluster=self._pillar.name, flow=self._name, outcome="stopped", error=text)

    def _stopped(self, headline: str, error: SalternError | OSError) -> str:
        return "\n".join([headline, stop.cause(error), *stop.ways_on(error, self._command())])

    def _command(self, **more: object) -> str:
        return orchestrate(self._name, **{**self._arguments, **more})

    def _run(self, sls_table: Mapping[str, str]) -> Result:
        master, clock = self._master, Deadline(0)
        holder = (
            f"{self._name}, run by {master.user} since {now():%H:%M:%S} UTC "
            f"(job {master.jid}, process {os.getpid()})"
        )
        with lock.held(self._lock, holder):
            snapshot, record = self._load()
            observed = self._observe_when_idle(record)
            plan = self._plan(observed, record, snapshot)
            executor = self._executor(sls_table)
            progress.require_states(plan, executor)
            planned = Result.planned(self._name, plan)
            master.say(f"{planned.plan}\n\n")
            if plan.ends_cluster and self._store.is_empty():
                return replace(
                    planned, outcome="complete", steps=[], has_changes=False, summary=plan.summary
                )
            step_ended = partial(events.step, master, planned)
            run = Progress(plan, planned, executor, self._command(), master.say, step_ended)
            events.start(master, planned)
            try:
                self._save(record, observed, snapshot)
                return self._carry_out(run, planned, clock, ends_cluster=plan.ends_cluster)
            except (SalternError, OSError) as error:
                text = self._stopped("Stopped: the record could not be kept.", error)
                return run.ended("stopped", error=text, duration=round(clock.elapsed, 3))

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
        if self._name != "adopt":
            unfinished.require_no_takeover(observed)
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
        elif self._name == "adopt":
            plan = adopt.plan(observed, self._arguments, self._master.fleet, encryption.Reader())
        elif self._name == "rotate":
            plan = rotate.plan(observed, self._arguments, history.kubeconfigs(self._store, now()))
        else:
            plan = _PLANNERS[self._name](observed, self._arguments)
        stale = (
            [f"{observed.staleness} This flow records that first."] if observed.staleness else []
        )
        plan, master = replace(plan, warnings=[*stale, *plan.warnings]), self._master
        plan = with_hooks(
            with_kubectl(plan, observed),
            observed,
            self._name,
            self._arguments,
            self._store.drained(),
        )
        is_recovery = plan.key not in _ROLLOUTS or bool(self._arguments.get("cancel"))
        plan = guarded(plan, observed, is_recovery=is_recovery)
        return Rehearsal(plan, observed, master.fleet, master.saltenv, self._command).run()

    def _executor(self, sls_table: Mapping[str, str]) -> Executor:
        master, days = self._master, self._pillar.options["certificates"]["days"]

        def download(member: str, prunes: bool) -> None:
            record = master.record_of(self._pillar)  # as the steps so far have left it
            SnapshotDownloader.on(master, self._pillar).take(record, member, prunes=prunes)

        return Executor(master.fleet, self._store, sls_table, master.saltenv, days, download)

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

    def _carry_out(
        self, run: Progress, planned: Result, clock: Deadline, *, ends_cluster: bool
    ) -> Result:
        master, started = self._master, now()
        save = partial(history.save, self._store, master.jid, master.user, self._arguments, started)
        save(planned)
        result = replace(run.run(), duration=round(clock.elapsed, 3))
        with contextlib.suppress(OSError):  # on a full disk, the outcome matters more
            save(result)
        if result.ok and ends_cluster:
            kept = f"Its record and snapshots are in {self._store.archive(master.jid)}."
            return replace(result, notes=[*result.notes, kept])
        return result
