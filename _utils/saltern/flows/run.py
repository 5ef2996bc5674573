"""A flow from start to end: lock, observe, plan, then show the plan or carry it out."""

import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltern.commands import orchestrate
from saltern.deadline import Deadline
from saltern.errors import Refused, SalternError
from saltern.flows import bootstrap, preflight, removal, update
from saltern.flows.execution import Executor, StepFailed
from saltern.flows.fleet import Fleet
from saltern.flows.observation import Observer
from saltern.flows.plan import Plan, Step
from saltern.flows.view import View
from saltern.model import Cluster
from saltern.pki import Keyring
from saltern.record import lock, store
from saltern.record.state import State
from saltern.wording import counted, listed

PLANNERS: dict[str, Callable[[View, Mapping[str, Any]], Plan]] = {
    "bootstrap": bootstrap.plan,
    "removal": removal.plan,
    "update": update.plan,
}


@dataclass(frozen=True)
class Master:
    """What the Salt master lends to a flow."""

    fleet: Fleet
    records: Path
    locks: Path
    saltenv: str
    user: str
    jid: str
    say: Callable[[str], None]  # shown to the operator at once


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
        self._store = store.Store(master.records / pillar.name)
        self._lock = master.locks / f"{pillar.name}.lock"
        self._observer = Observer(master.fleet, master.saltenv)

    def preview(self) -> Plan:
        lock.refuse_if_held(self._lock)
        return self._plan(self._look(self._load()))

    def run(self, actions: Mapping[str, str]) -> Outcome:
        master, clock = self._master, Deadline(0)
        holder = (
            f"{self._name}, run by {master.user} since {_now():%H:%M:%S} UTC "
            f"(job {master.jid}, process {os.getpid()})"
        )
        with lock.held(self._lock, holder):
            view = self._look(self._load())
            if jobs := {node: host.jobs for node, host in view.hosts.items() if host.jobs}:
                master.say(f"Waiting for an earlier flow's jobs on {listed(jobs)}.\n")
                self._observer.wait_for_jobs(jobs, view.timeout("install"))
                view = self._look(view.record)
            plan = self._plan(view)
            actions = {**actions, **plan.extra_actions}
            needed = {it for step in plan.all_steps for work in step.work.values() for it in work}
            if missing := needed - actions.keys():
                raise Refused(f"the flow's SLS file names no state for {listed(missing)}.")
            master.say(f"{plan.render()}\n\n")

            if self._store.is_empty():
                self._store.create(view.record)
            entry = {"flow": self._name, "arguments": self._arguments, "user": master.user}
            entry |= {"started": _now().isoformat(timespec="seconds"), "plan": plan.render()}
            self._store.save_history(master.jid, {**entry, "result": "unfinished"})
            days = self._pillar.settings["certificates"]["days"]
            executor = Executor(
                master.fleet, self._store, view.record.keyring, actions, master.saltenv, days
            )
            outcome = self._carry_out(plan, executor, clock)
            result = "complete" if outcome.ok else "stopped"
            self._store.save_history(master.jid, {**entry, "result": result, "text": outcome.text})
            return outcome

    def _load(self) -> store.Record:
        if record := self._store.load():
            return record
        name, settings = self._pillar.name, self._pillar.settings
        keyring = Keyring.create(name, _now(), settings["certificates"]["authority_days"])
        return store.Record(State.new(name, settings), keyring)

    def _look(self, record: store.Record) -> View:
        state = record.state
        nodes = {*self._pillar.nodes, *state.nodes} - {
            *state.removed,
            *self._arguments.get("skip", ()),
        }
        if (target := self._arguments.get("target", "")) in state.removed:
            nodes.add(target)
        seen = self._observer.observe(nodes, _question(record))
        elsewhere = {
            node: other.folder.name
            for other in store.every(self._master.records)
            if other.folder != self._store.folder
            for node in nodes
            if other.has_node(node)
        }
        return View(self._pillar, record, seen, _now(), elsewhere)

    def _plan(self, view: View) -> Plan:
        preflight.require_record(view)
        if self._name != "bootstrap" and not view.state.nodes:
            raise Refused(
                f"this master has no record of a cluster named {view.state.name}.",
                "Check the name in the pillar. A new cluster starts with:",
                orchestrate("bootstrap"),
            )
        return PLANNERS[self._name](view, self._arguments)

    def _carry_out(self, plan: Plan, executor: Executor, clock: Deadline) -> Outcome:
        steps, changed = plan.all_steps, set[str]()
        self._store.clear_step()
        self._store.save_state(plan.begin)
        for number, step in enumerate(steps, start=1):
            if step is not plan.check:
                changed.update(step.work)
            elif not plan.deferred:
                executor.settle(plan.settled)
                self._store.save_state(plan.done.checking(plan.key))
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
        self._store.save_state(plan.done.checking(plan.key).checked())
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


def _question(record: store.Record) -> dict[str, Any]:
    """Where the nodes should look for etcd and Dex. A member may be on its old port or its new."""
    held = [part for it in record.assignments.values() for part in (it.current, it.previous)]
    urls = {part["etcd"].spec.inputs["url"] for part in held if "etcd" in part}
    admins = (it.current["admin"] for it in record.assignments.values() if "admin" in it.current)
    return {"etcd": sorted(urls), "dex": next((it.spec.inputs["dex"] for it in admins), None)}


def _roll_back(executor: Executor, step: Step, failure: StepFailed) -> list[str]:
    try:
        nodes = executor.roll_back(step, failure.answered)
        if nodes and step.recovery:
            executor.run(step.recovery)
    except SalternError as error:
        return ["Going back failed too:", textwrap.indent(str(error), "  ")]
    return [f"Rolled back: {listed(nodes)}. No other node was touched."] if nodes else []


def _now() -> datetime:
    return datetime.now(timezone.utc)
