"""A flow from start to end: lock, observe, plan, then show the plan or have the engine run it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from saltern.backup import catalog
from saltern.backup.download import SnapshotDownloader
from saltern.checks import disks, unfinished
from saltern.checks import record as record_checks
from saltern.common import interrupts
from saltern.common.commands import orchestrate
from saltern.common.deadline import Deadline
from saltern.common.errors import Interrupted, Refused
from saltern.common.model import BEFORE_UPGRADE
from saltern.common.wording import listed
from saltern.config import values
from saltern.engine import events, history, phases, stop
from saltern.engine.copying import Copying
from saltern.engine.executor import Executor
from saltern.engine.flow import Flow, Invocation, Prepared, targets_of
from saltern.engine.progress import Progress
from saltern.engine.public_keys import PublicKeys
from saltern.engine.result import Result
from saltern.engine.run import LockedRun, Run
from saltern.observe.master import now
from saltern.observe.observation import Observer
from saltern.observe.state import ObservedState
from saltern.plan import review
from saltern.plan.ensure_kubectl import with_kubectl
from saltern.plan.guards import guarded
from saltern.plan.hooks import with_hooks
from saltern.plan.plan import Plan
from saltern.plan.rehearsal import Rehearsal
from saltern.plan.steps import DownloadSnapshot
from saltern.record import lock


class Launcher:
    def __init__(self, flow: Flow, call: Invocation) -> None:
        self._flow, self._call, self._name = flow, call, flow.name
        self._master, self._pillar, self._arguments = call.master, call.pillar, call.arguments
        self._resuming = flow.name, call.arguments
        self._store = call.master.store_of(call.pillar)
        self._lock = call.master.lock_of(call.pillar)
        self._review: review.Review | None = None

    def preview(self) -> Plan:
        lock.refuse_if_held(self._lock)
        return self._plan(self._prepare())

    def show(self) -> Run:
        """The preview, in phases."""
        plan = self.preview()
        planned = self._planned(plan)
        if planned.digest and plan.steps:
            note = f"\nTo run this plan and no other:\n  {self._command(plan=planned.digest)}"
            planned = replace(planned, notes=[note])
        return Run(planned, self._phases(plan))

    def start(self) -> Run:
        """Lock the cluster and plan, with no change yet. Raises if the flow is refused."""
        try:
            with contextlib.ExitStack() as held:
                return self._start(held)
        except (Interrupted, OSError) as error:
            text = stop.text(stop.BEFORE_FIRST_STEP, error, self._command())
            name = self._pillar.name
            return Run(Result(cluster=name, flow=self._name, outcome="stopped", error=text), {})

    def _command(self, **more: object) -> str:
        name, arguments = self._resuming
        return orchestrate(name, **{**arguments, **more})

    def _start(self, held: contextlib.ExitStack) -> Run:
        master, clock, started = self._master, Deadline(0), now()
        holder = (
            f"{self._name}, run by {master.user} since {started:%H:%M:%S} UTC "
            f"(job {master.jid}, process {os.getpid()})"
        )
        held.enter_context(lock.held(self._lock, holder))
        prepared = self._prepare_when_idle()
        observed, plan = prepared.observed, self._plan(prepared)
        planned = self._planned(plan)
        master.say(f"{planned.plan}\n\n")
        if plan.ends_cluster and self._store.is_empty() and not observed.origin:
            done = replace(planned, outcome="complete", steps=[], has_changes=False)
            nothing = dict.fromkeys(self._flow.phases, phases.Phase(range(0), False))
            return Run(replace(done, summary=plan.summary), nothing)
        save = partial(history.save, self._store, master.jid, master.user, self._arguments, started)

        def begin() -> None:
            events.start(master, planned)
            self._save(prepared)
            if self._review and self._review.digest == self._arguments.get(review.ARGUMENT):
                self._store.save_reviewed(self._review.effects)
            save(planned)

        step_ended, executor = partial(events.step, master, planned), self._executor(observed, plan)
        progress = Progress(plan, planned, executor, self._command(), master.say, step_ended, clock)
        end = partial(self._end, plan, save)
        interrupts.check()  # the first phase would not know of it
        return LockedRun(planned, self._phases(plan), progress, held.pop_all(), begin, end)

    def _planned(self, plan: Plan) -> Result:
        digest = self._review.digest if self._review else None
        return replace(Result.planned(self._name, plan), digest=digest)

    def _phases(self, plan: Plan) -> dict[str, phases.Phase]:
        return phases.divide(plan, self._flow.phases, is_cancel="cancel" in self._arguments)

    def _prepare(self) -> Prepared:
        name = self._pillar.name
        if (confirmed := self._arguments.get("confirm", name)) != name:
            raise Refused(f"confirm is {values.show(confirmed)}, but this is cluster {name}.")
        return self._flow.prepare(self._call)

    def _prepare_when_idle(self) -> Prepared:
        master, observed = self._master, (prepared := self._prepare()).observed
        if jobs := {node: host.jobs for node, host in observed.hosts.items() if host.jobs}:
            master.say(f"Waiting for an earlier flow's jobs on {listed(jobs)}.\n")
            Observer(master.fleet).wait_for_jobs(jobs, observed.timeout("install"))
            return self._prepare()
        return prepared

    def _plan(self, prepared: Prepared) -> Plan:
        flow, observed = self._flow, prepared.observed
        if not flow.runs_beside_kubeadm:
            unfinished.require_no_takeover(observed)
        self._resuming = prepared.runs or self._resuming
        plan = prepared.plan()
        stale = (
            [f"{observed.staleness} This flow records that first."] if observed.staleness else []
        )
        plan, master = replace(plan, warnings=[*stale, *plan.warnings]), self._master
        # No hook that an earlier flow has missed may hold up a removal, a restore or a bootstrap.
        missed = (
            self._store.drained() if flow.runs_missed_hooks or "cancel" in self._arguments else ()
        )
        plan = with_kubectl(plan, observed)
        targets = targets_of(self._resuming[1])
        plan = with_hooks(plan, observed, flow.name, missed, targets, joins_hosts=flow.joins_hosts)
        plan = guarded(plan, observed)
        if any(isinstance(it, DownloadSnapshot) for step in plan.all_steps for it in step.parts):
            disks.require_room_for_snapshot(observed, self._store.snapshots)
        plan = Rehearsal(plan, observed, master.fleet, master.saltenv, self._command).run()
        if review.ARGUMENT in flow.arguments and "cancel" not in self._arguments:
            self._review = review.Review.of(plan, observed, self._arguments)
            if digest := self._arguments.get(review.ARGUMENT):
                begun = self._store.reviewed() if plan.key in observed.state.unfinished else []
                self._review.require(plan, digest, begun, self._command)
        return plan

    def _executor(self, observed: ObservedState, plan: Plan) -> Executor:
        master, store = self._master, self._store
        days = self._pillar.options["certificates"]["days"]
        downloader = SnapshotDownloader.on(master, self._pillar)
        downloader = replace(downloader, patience=observed.timeout("install"))

        def download(member: str, label: str, prunes: bool) -> None:
            record = store.load()  # as the steps so far have left it
            assert record
            downloader.take(record, member, label, prunes=prunes)

        copying = Copying(master.fleet, store, observed)
        keys = PublicKeys(master.fleet, plan.changes)
        return Executor(master.fleet, store, master.saltenv, days, copying, keys, download)

    def _save(self, prepared: Prepared) -> None:
        """Put on disk the record that the plan was made from."""
        self._master.save(prepared.observed, prepared.history)
        if prepared.outdates_copies:
            # Those copies may have any number so far, and must never win.
            self._store.save_serial(max(self._store.serial()[0], time.time_ns() // 1000))

    def _end(self, plan: Plan, save: Callable[[Result], None], result: Result) -> Result:
        result = replace(result, notes=[*result.notes, *self._last_notes(plan, result)])
        with contextlib.suppress(OSError):  # on a full disk, the outcome matters more
            save(result)
        if result.ok and plan.ends_cluster:
            kept = f"Its record and snapshots are in {self._store.archive(self._master.jid)}."
            return replace(result, notes=[*result.notes, kept])
        return result

    def _last_notes(self, plan: Plan, result: Result) -> Iterator[str]:
        name, directory = self._pillar.name, self._store.snapshots
        before = catalog.newest(directory, lambda entry: entry.label == BEFORE_UPGRADE)
        if plan.upgrades and before and result.ok:
            command = orchestrate("restore", snapshot=before.path.name, confirm=name)
            yield (
                "To undo the upgrade, and lose what was written since it began, put the old "
                f"versions back in the pillar, and then:\n  {command}"
            )
        keyring = self._store.keyring()
        if keyring.unexported_keys and not (plan.ends_cluster and result.ok):
            yield "{}\n  {}".format(*record_checks.unexported(name, keyring, self._master.records))
