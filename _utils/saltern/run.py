"""A flow from start to end: lock, observe, plan, then show the plan or carry it out."""

import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from saltern.backup.archive import Snapshot
from saltern.checks import hosts as host_checks
from saltern.commands import orchestrate
from saltern.config import values
from saltern.deadline import Deadline
from saltern.engine.executor import Executor, StepFailed
from saltern.errors import Refused, SalternError
from saltern.flows import bootstrap, removal, reset, restore, update
from saltern.flows.restore import restore_record
from saltern.model import Cluster
from saltern.observe.master import Master, now, require_cluster
from saltern.observe.observation import Observer
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan, Step
from saltern.record import lock
from saltern.record.store import Record
from saltern.wording import counted, listed

_PLANNERS: dict[str, Callable[[ObservedState, Mapping[str, Any]], Plan]] = {
    "bootstrap": bootstrap.plan,
    "removal": removal.plan,
    "update": update.plan,
    "reset": reset.plan,
}
FLOWS = (*_PLANNERS, "restore")


@dataclass(frozen=True)
class Outcome:
    ok: bool
    text: str
    changed: list[str] = field(default_factory=list)  # the nodes that were worked on


class Flow:
    def __init__(
        self, master: Master, name: str, pillar: Cluster, arguments: Mapping[str, Any]
    ) -> None:
        self._master, self._name, self._pillar, self._arguments = master, name, pillar, arguments
        self._store = master.store_of(pillar)
        self._lock = master.lock_of(pillar)

    def preview(self) -> Plan:
        lock.refuse_if_held(self._lock)
        snapshot, record = self._sources()
        return self._plan(self._look(record), snapshot)

    def run(self, actions: Mapping[str, str]) -> Outcome:
        master, clock = self._master, Deadline(0)
        holder = (
            f"{self._name}, run by {master.user} since {now():%H:%M:%S} UTC "
            f"(job {master.jid}, process {os.getpid()})"
        )
        with lock.held(self._lock, holder):
            snapshot, record = self._sources()
            plan = self._plan(self._look_when_idle(record), snapshot)
            actions = {**actions, **plan.extra_actions}
            needed = {it for step in plan.all_steps for work in step.work.values() for it in work}
            if missing := needed - actions.keys():
                raise Refused(f"the flow's SLS file names no state for {listed(missing)}.")
            master.say(f"{plan.render()}\n\n")

            if snapshot and record is snapshot.record:
                self._store.reinstate(record, snapshot.history, master.jid)
            elif self._store.is_empty():
                if plan.ends_cluster:
                    return Outcome(True, plan.summary)
                self._store.create(record)
            entry = {"flow": self._name, "arguments": self._arguments, "user": master.user}
            entry |= {"started": now().isoformat(timespec="seconds"), "plan": plan.render()}
            self._store.save_history(master.jid, {**entry, "result": "unfinished"})
            outcome = self._carry_out(plan, self._executor(record, actions), clock)
            result = "complete" if outcome.ok else "stopped"
            self._store.save_history(master.jid, {**entry, "result": result, "text": outcome.text})
            if outcome.ok and plan.ends_cluster:
                kept = f"Its record and snapshots are in {self._store.archive(master.jid)}."
                return replace(outcome, text=f"{outcome.text}\n{kept}")
            return outcome

    def _sources(self) -> tuple[Snapshot | None, Record]:
        name = self._pillar.name
        if (confirmed := self._arguments.get("confirm", name)) != name:
            raise Refused(f"confirm is {values.show(confirmed)}, but this is cluster {name}.")
        if self._name == "restore":
            return restore_record.sources(self._store, self._arguments)
        return None, self._master.record_of(self._pillar)

    def _look(self, record: Record) -> ObservedState:
        state = record.state
        nodes = {*self._pillar.nodes, *state.nodes} - {
            *state.removed,
            *self._arguments.get("skip", ()),
        }
        # A node that was removed while it was down may have come back with all that it had.
        target = self._arguments.get("target")
        nodes |= {name for name in state.removed if name == target or self._name == "reset"}
        return self._master.look(self._pillar, record, nodes)

    def _look_when_idle(self, record: Record) -> ObservedState:
        master, observed = self._master, self._look(record)
        if jobs := {node: host.jobs for node, host in observed.hosts.items() if host.jobs}:
            master.say(f"Waiting for an earlier flow's jobs on {listed(jobs)}.\n")
            Observer(master.fleet, master.saltenv).wait_for_jobs(jobs, observed.timeout("install"))
            return self._look(record)
        return observed

    def _plan(self, observed: ObservedState, snapshot: Snapshot | None) -> Plan:
        if snapshot:
            restore_record.require_own_hosts(observed, snapshot)
            planner = restore_record.plan if self._arguments.get("record_only") else restore.plan
            return planner(observed, self._arguments, snapshot)
        if self._name in ("bootstrap", "reset"):
            host_checks.require_record(observed)
        else:
            require_cluster(observed)
        return _PLANNERS[self._name](observed, self._arguments)

    def _executor(self, record: Record, actions: Mapping[str, str]) -> Executor:
        master, days = self._master, self._pillar.settings["certificates"]["days"]
        downloader = master.downloader(self._pillar)
        return Executor(
            master.fleet, self._store, record, downloader, actions, master.saltenv, days
        )

    def _carry_out(self, plan: Plan, executor: Executor, clock: Deadline) -> Outcome:
        steps, changed = plan.all_steps, set[str]()
        self._store.clear_step()
        self._store.save_state(plan.begin)
        for number, step in enumerate(steps, start=1):
            if step is not plan.check:
                changed.update(step.work)
            elif not plan.deferred:
                executor.settle(plan.settled)
                self._store.save_state(plan.done.awaiting_check(plan.key))
            try:
                self._timed(
                    f"[{number:>{len(str(len(steps)))}}/{len(steps)}] {step.title}", executor, step
                )
            except SalternError as error:
                lines = [f"Stopped at step {number} of {len(steps)}: {step.title}."]
                lines.append(textwrap.indent(str(error), "  "))
                if plan.rolls_back and isinstance(error, StepFailed):
                    lines += _roll_back(executor, step, error)
                lines.append("Once that is mended, the same command finishes the job:")
                lines.append(f"  {orchestrate(self._name, **self._arguments)}")
                return Outcome(False, "\n".join(lines), sorted(changed))
        if plan.deferred:
            return Outcome(False, f"Not finished: {plan.deferred}", sorted(changed))
        self._store.save_state(plan.done.awaiting_check(plan.key).checked())
        took = f"{counted(len(steps), 'step')} in {clock.elapsed:.0f} s."
        warnings = [f"Warning: {warning}" for warning in plan.warnings]
        return Outcome(
            True, "\n".join([plan.summary, took, *warnings, *plan.notes]), sorted(changed)
        )

    def _timed(self, line: str, executor: Executor, step: Step) -> None:
        self._master.say(f"{line} ... ")
        clock, verdict = Deadline(0), "failed"
        try:
            executor.run(step)
            verdict = "done"
        finally:
            self._master.say(f"{verdict} in {clock.elapsed:.1f} s\n")


def _roll_back(executor: Executor, step: Step, failure: StepFailed) -> list[str]:
    try:
        nodes = executor.roll_back(step, failure.answered)
        if nodes and step.recovery:
            executor.run(step.recovery)
    except SalternError as error:
        return ["Going back failed too:", textwrap.indent(str(error), "  ")]
    return [f"Rolled back: {listed(nodes)}. No other node was touched."] if nodes else []
