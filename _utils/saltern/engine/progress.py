"""Take a plan's steps in order, say how each went, and stop at the first that fails."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from saltern.deadline import Deadline
from saltern.engine import stop
from saltern.engine.executor import Executor
from saltern.engine.result import Outcome, Result, StepResult
from saltern.errors import Refused, SalternError
from saltern.plan.plan import Plan
from saltern.plan.steps import Group, Step
from saltern.wording import listed


def require_states(plan: Plan, executor: Executor) -> None:
    planned = (action for step in plan.all_steps for _, action in step.all_actions)
    if missing := {action.name for action in planned if not executor.sls_for(action)}:
        raise Refused(f"the flow's SLS file names no state for {listed(missing)}.")


class Progress:
    """One run of a plan. `command` is the one that resumes it."""

    def __init__(
        self,
        plan: Plan,
        planned: Result,
        executor: Executor,
        command: str,
        say: Callable[[str], None],
        step_ended: Callable[[StepResult], None],
    ) -> None:
        self._plan, self._planned, self._executor = plan, planned, executor
        self._command, self._say, self._step_ended = command, say, step_ended
        self._results = list(planned.steps)
        self._taken: list[Step] = []
        self._changed: set[str] = set()
        self._has_changes = False

    def run(self) -> Result:
        plan, executor = self._plan, self._executor
        executor.store.clear_step()
        executor.record(plan.begin)
        for index, step in enumerate(plan.all_steps):
            if step is plan.check and not plan.deferred:
                executor.settle(plan.settled)
                executor.record(plan.done.awaiting_check(plan.key))
            clock = Deadline(0)
            failure = self._take(index, step)
            self._results[index] = replace(
                self._results[index], result=not failure, duration=round(clock.elapsed, 3)
            )
            self._step_ended(self._results[index])
            if failure:
                with contextlib.suppress(SalternError, OSError):  # the first failure says more
                    executor.copying.finish()
                return self.ended("stopped", error=failure)
        if not plan.ends_cluster:
            executor.copying.finish()
        if plan.deferred:
            return self.ended("deferred", error=f"Not finished: {plan.deferred}")
        executor.record(plan.done.awaiting_check(plan.key).checked())
        return self.ended("complete", summary=plan.summary, notes=list(plan.notes))

    def ended(self, outcome: Outcome, **fields: Any) -> Result:
        executor = self._executor
        warnings = [*self._planned.warnings, *executor.warnings, *executor.copying.warnings]
        return replace(
            self._planned,
            outcome=outcome,
            steps=self._results,
            warnings=list(dict.fromkeys(warnings)),
            changed=sorted(self._changed),
            has_changes=self._has_changes,
            **fields,
        )

    def _take(self, index: int, step: Step) -> str:
        """Run each of its parts. Return what to tell the operator if one fails."""
        plan, total = self._plan, len(self._results)
        is_work = index < len(plan.steps)
        self._has_changes |= is_work and not (isinstance(step, Group) and not step.steps)
        for part in step.parts:
            title = step.title if part.title == step.title else f"{step.title}: {part.title}"
            self._changed.update(part.work if is_work else ())
            try:
                self._timed(part, f"[{index + 1:>{len(str(total))}}/{total}] {title}")
            except (SalternError, OSError) as error:
                undone = stop.undo(plan, self._taken, part, self._executor, error)
                # A step that was rolled back leaves the flow where the one before it did.
                reached = self._taken[-1] if undone.nodes and self._taken else part
                cancel = plan.cancel if reached.cancellable and is_work else ""
                lines = [f"Stopped at step {index + 1} of {total}: {title}.", stop.cause(error)]
                lines += [*undone.lines, *stop.ways_on(error, self._command, cancel)]
                return "\n".join(lines)
            self._taken.append(part)
        return ""

    def _timed(self, step: Step, line: str) -> None:
        self._say(f"{line} ... ")
        clock, verdict = Deadline(0), "failed"
        try:
            step.run(self._executor)
            verdict = "done"
        finally:
            self._say(f"{verdict} in {clock.elapsed:.1f} s\n")
