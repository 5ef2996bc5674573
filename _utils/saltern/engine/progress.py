"""Take a plan's steps in order, say how each went, and stop at the first that fails."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.engine import steps, stop
from saltern.engine.executor import Executor
from saltern.engine.result import Outcome, Result, StepResult
from saltern.plan.plan import Plan
from saltern.plan.steps import Step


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
        clock: Deadline,
    ) -> None:
        self._clock = clock
        self._plan, self._planned, self._executor = plan, planned, executor
        self._command, self._say, self._step_ended = command, say, step_ended
        self._results = list(planned.steps)
        self._taken: list[Step] = []
        self._changed: set[str] = set()
        self._has_changes = False
        self.position = 0  # of the next step

    def begin(self) -> None:
        self._executor.store.clear_step()
        self._executor.store.save_state(self._plan.begin)

    def take(self, positions: range) -> Result:
        """Its outcome stays `planned` while steps are left."""
        plan, executor, planned = self._plan, self._executor, self._plan.all_steps
        for index in positions:
            step, self.position = planned[index], index + 1
            if step is plan.check and not plan.deferred:
                executor.record_settings(plan.new_settings, plan.held_back)
                executor.store.save_state(plan.done.awaiting_check(plan.key))
            clock = Deadline(0)
            failure = self._take(index, step)
            self._results[index] = replace(
                self._results[index], result=not failure, duration=round(clock.elapsed, 3)
            )
            self._step_ended(self._results[index])
            if failure:
                return self._stopped_with_copies(failure)
        if self.position < len(planned):
            return self._result("planned")
        if not plan.ends_cluster:
            executor.copying.finish()
        if plan.deferred:
            return self._result("deferred", error=f"Not finished: {plan.deferred}")
        executor.store.save_state(plan.done.awaiting_check(plan.key).checked())
        return self._result("complete", summary=plan.summary, notes=list(plan.notes))

    def stopped_between(self, cause: SalternError, *, has_begun: bool) -> Result:
        if not has_begun:
            return self.stopped(stop.BEFORE_FIRST_STEP, cause)
        plan, index = self._plan, self.position
        step = plan.all_steps[index]
        reached = self._taken[-1] if self._taken else step
        cancel = plan.cancel if reached.cancellable and index < len(plan.steps) else ""
        headline = f"Stopped before step {index + 1} of {len(self._results)}: {step.title}."
        lines = [headline, stop.cause(cause), *stop.ways_on(cause, self._command, cancel)]
        return self._stopped_with_copies("\n".join(lines))

    def stopped(self, headline: str, cause: SalternError | OSError) -> Result:
        return self._result("stopped", error=stop.text(headline, cause, self._command))

    def _stopped_with_copies(self, error: str) -> Result:
        with contextlib.suppress(SalternError, OSError):  # the first failure says more
            self._executor.copying.finish()
        return self._result("stopped", error=error)

    def _result(self, outcome: Outcome, **fields: Any) -> Result:
        executor = self._executor
        warnings = [*self._planned.warnings, *executor.warnings, *executor.copying.warnings]
        return replace(
            self._planned,
            outcome=outcome,
            steps=list(self._results),
            duration=round(self._clock.elapsed, 3),
            warnings=list(dict.fromkeys(warnings)),
            changed=sorted(self._changed),
            has_changes=self._has_changes,
            **fields,
        )

    def _take(self, index: int, step: Step) -> str:
        """Run each of its parts. Return what to tell the operator if one fails."""
        plan, total = self._plan, len(self._results)
        is_work = index < len(plan.steps)
        self._has_changes |= plan.changes_at(index)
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
            steps.run(step, self._executor)
            verdict = "done"
        finally:
            self._say(f"{verdict} in {clock.elapsed:.1f} s\n")
