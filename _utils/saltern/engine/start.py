"""A flow from start to end: lock, observe, plan, then show the plan or have the engine run it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from saltern.backup import catalog
from saltern.backup.download import SnapshotDownloader
from saltern.checks import disks, unfinished
from saltern.checks import record as record_checks
from saltern.common import encryption, interrupts
from saltern.common.commands import orchestrate
from saltern.common.deadline import Deadline
from saltern.common.errors import Interrupted, Refused
from saltern.common.model import BEFORE_UPGRADE, Cluster
from saltern.common.wording import listed
from saltern.config import values
from saltern.engine import events, history, phases, stop
from saltern.engine.copying import Copying
from saltern.engine.executor import Executor
from saltern.engine.progress import Progress
from saltern.engine.result import Result
from saltern.engine.run import LockedRun, Run
from saltern.flows import adopt, bootstrap, defrag, removal, renew, reset, restore, rotate, update
from saltern.flows.arguments import targets_of
from saltern.flows.restore import search as restoring
from saltern.flows.restore.source import Source
from saltern.observe import newest
from saltern.observe.master import Master, now
from saltern.observe.observation import Observer
from saltern.observe.state import ObservedState
from saltern.plan.ensure_kubectl import with_kubectl
from saltern.plan.guards import guarded
from saltern.plan.hooks import with_hooks
from saltern.plan.plan import Plan
from saltern.plan.rehearsal import Rehearsal
from saltern.plan.steps import DownloadSnapshot
from saltern.record import lock
from saltern.record.state import State

_PLANNERS: dict[str, Callable[[ObservedState, Mapping[str, Any]], Plan]] = {
    "bootstrap": bootstrap.plan,
    "removal": removal.plan,
    "update": update.plan,
    "defrag": defrag.plan,
    "renew": renew.plan,
    "reset": reset.plan,
}
PHASES: dict[str, tuple[str, ...]] = {
    "bootstrap": ("install", "etcd", "control-plane", "kubelets", "addons", "check"),
    "removal": ("join", "drain", "leave", "clean", "check"),
    "update": ("install", "etcd", "control-plane", "kubelets", "addons", "patch", "check"),
    "defrag": ("defragment", "check"),
    "renew": ("renew", "check"),
    "reset": ("snapshot", "stop", "clean", "check"),
    "adopt": ("take-over", "protect", "check"),
    "restore": ("save", "replace", "start", "check"),
    "rotate": ("trust", "sign", "reissue", "drop", "check"),
}
FLOWS = tuple(PHASES)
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
        return self._plan(*self._observe())

    def show(self) -> Run:
        """The preview, in phases."""
        plan = self.preview()
        return Run(Result.planned(self._name, plan), self._phases(plan))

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
        return orchestrate(self._name, **{**self._arguments, **more})

    def _start(self, held: contextlib.ExitStack) -> Run:
        master, clock, started = self._master, Deadline(0), now()
        holder = (
            f"{self._name}, run by {master.user} since {started:%H:%M:%S} UTC "
            f"(job {master.jid}, process {os.getpid()})"
        )
        held.enter_context(lock.held(self._lock, holder))
        observed, source = self._observe_when_idle()
        plan = self._plan(observed, source)
        planned = Result.planned(self._name, plan)
        master.say(f"{planned.plan}\n\n")
        if plan.ends_cluster and self._store.is_empty() and not observed.origin:
            done = replace(planned, outcome="complete", steps=[], has_changes=False)
            nothing = dict.fromkeys(PHASES[self._name], phases.Phase(range(0), False))
            return Run(replace(done, summary=plan.summary), nothing)
        save = partial(history.save, self._store, master.jid, master.user, self._arguments, started)

        def begin() -> None:
            events.start(master, planned)
            self._save(observed, source)
            save(planned)

        step_ended, executor = partial(events.step, master, planned), self._executor(observed)
        progress = Progress(plan, planned, executor, self._command(), master.say, step_ended, clock)
        end = partial(self._end, plan, save)
        interrupts.check()  # the first phase would not know of it
        return LockedRun(planned, self._phases(plan), progress, held.pop_all(), begin, end)

    def _phases(self, plan: Plan) -> dict[str, phases.Phase]:
        return phases.divide(plan, PHASES[self._name], is_cancel="cancel" in self._arguments)

    def _nodes(self, state: State) -> set[str]:
        nodes = {*self._pillar.nodes, *state.nodes} - {
            *state.removed,
            *self._arguments.get("skip", ()),
        }
        # A node that was removed while it was down may have come back with all that it had.
        targets = targets_of(self._arguments)
        return nodes | {name for name in state.removed if name in targets or self._name == "reset"}

    def _observe(self) -> tuple[ObservedState, Source | None]:
        name, arguments = self._pillar.name, self._arguments
        if (confirmed := arguments.get("confirm", name)) != name:
            raise Refused(f"confirm is {values.show(confirmed)}, but this is cluster {name}.")
        if self._name == "restore":
            return restoring.Search(self._master, self._pillar, arguments).run(self._nodes)
        return self._master.look(self._pillar, self._nodes), None

    def _observe_when_idle(self) -> tuple[ObservedState, Source | None]:
        master, (observed, source) = self._master, self._observe()
        if jobs := {node: host.jobs for node, host in observed.hosts.items() if host.jobs}:
            master.say(f"Waiting for an earlier flow's jobs on {listed(jobs)}.\n")
            Observer(master.fleet).wait_for_jobs(jobs, observed.timeout("install"))
            return self._observe()
        return observed, source

    def _plan(self, observed: ObservedState, source: Source | None) -> Plan:
        if self._name not in ("adopt", "restore"):
            unfinished.require_no_takeover(observed)
        if self._name == "restore":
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
        if any(isinstance(it, DownloadSnapshot) for step in plan.all_steps for it in step.parts):
            disks.require_room_for_snapshot(observed, self._store.snapshots)
        return Rehearsal(plan, observed, master.fleet, master.saltenv, self._command).run()

    def _executor(self, observed: ObservedState) -> Executor:
        master, store = self._master, self._store
        days = self._pillar.options["certificates"]["days"]
        downloader = SnapshotDownloader.on(master, self._pillar)
        downloader = replace(downloader, patience=observed.timeout("install"))

        def download(member: str, label: str, prunes: bool) -> None:
            record = store.load()  # as the steps so far have left it
            assert record
            downloader.take(record, member, label, prunes=prunes)

        copying = Copying(master.fleet, store, observed)
        return Executor(master.fleet, store, master.saltenv, days, copying, download)

    def _save(self, observed: ObservedState, source: Source | None) -> None:
        """Put on disk the record that the plan was made from."""
        self._master.save(observed, source.history if source else None)
        is_whole = self._name == "restore" and "record_only" not in self._arguments
        if is_whole or self._arguments.get("key") == newest.LOST:
            # It leaves nodes behind whose copies may have any number so far, and must never win.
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
