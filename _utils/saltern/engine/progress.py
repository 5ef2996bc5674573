"""Take a plan's steps in order, say how each went, and stop at the first that fails."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field

from saltern.deadline import Deadline
from saltern.engine.executor import Executor
from saltern.engine.replies import StepFailed
from saltern.errors import Refused, SalternError, after_changes
from saltern.plan.plan import Plan
from saltern.plan.steps import Step
from saltern.wording import counted, listed


@dataclass(frozen=True)
class Outcome:
    ok: bool
    text: str
    changed: list[str] = field(default_factory=list)  # the nodes that were worked on


def require_states(plan: Plan, executor: Executor) -> None:
    work = (
        actions for step in plan.all_steps for part in step.parts for actions in part.work.values()
    )
    if missing := {
        action.name for actions in work for action in actions if not executor.sls_for(action)
    }:
        raise Refused(f"the flow's SLS file names no state for {listed(missing)}.")


def carry_out(
    plan: Plan, executor: Executor, say: Callable[[str], None], command: str, clock: Deadline
) -> Outcome:
    """`command` is the one that resumes the flow, and `clock` has run since it began."""
    steps, changed = plan.all_steps, set[str]()
    executor.store.clear_step()
    executor.record(plan.begin)
    for number, step in enumerate(steps, start=1):
        if step is plan.check and not plan.deferred:
            executor.settle(plan.settled)
            executor.record(plan.done.awaiting_check(plan.key))
        for part in step.parts:
            title = step.title if part.title == step.title else f"{step.title}: {part.title}"
            if step is not plan.check:
                changed.update(part.work)
            try:
                _timed(
                    part, executor, say, f"[{number:>{len(str(len(steps)))}}/{len(steps)}] {title}"
                )
            except SalternError as error:
                lines = [f"Stopped at step {number} of {len(steps)}: {title}.", _indented(error)]
                if plan.rolls_back and isinstance(error, StepFailed):
                    lines += _roll_back(part, executor, error)
                lines += ["Once that is fixed, the same command finishes the job:", f"  {command}"]
                return Outcome(False, "\n".join(lines), sorted(changed))
    if plan.deferred:
        return Outcome(False, f"Not finished: {plan.deferred}", sorted(changed))
    executor.record(plan.done.awaiting_check(plan.key).checked())
    took = f"{counted(len(steps), 'step')} in {clock.elapsed:.0f} s."
    warnings = [f"Warning: {warning}" for warning in plan.warnings]
    return Outcome(True, "\n".join([plan.summary, took, *warnings, *plan.notes]), sorted(changed))


def _timed(step: Step, executor: Executor, say: Callable[[str], None], line: str) -> None:
    say(f"{line} ... ")
    clock, verdict = Deadline(0), "failed"
    try:
        step.run(executor)
        verdict = "done"
    finally:
        say(f"{verdict} in {clock.elapsed:.1f} s\n")


def _roll_back(step: Step, executor: Executor, failure: StepFailed) -> list[str]:
    try:
        nodes = step.roll_back(executor, failure.answered)
    except SalternError as error:
        return ["Going back failed too:", _indented(error)]
    return [f"Rolled back: {listed(nodes)}. No other node was touched."] if nodes else []


def _indented(error: SalternError) -> str:
    return textwrap.indent(after_changes(error), "  ")
