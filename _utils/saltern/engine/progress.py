"""Take a plan's steps in order, say how each went, and stop at the first that fails."""

from collections.abc import Callable
from dataclasses import dataclass, field

from saltern.deadline import Deadline
from saltern.engine import stop
from saltern.engine.executor import Executor
from saltern.errors import Refused, SalternError
from saltern.plan.plan import Plan
from saltern.plan.steps import Step
from saltern.wording import counted, listed


@dataclass(frozen=True)
class Outcome:
    ok: bool
    text: str
    changed: list[str] = field(default_factory=list)  # the nodes that were worked on


def require_states(plan: Plan, executor: Executor) -> None:
    planned = (action for step in plan.all_steps for _, action in step.all_actions)
    if missing := {action.name for action in planned if not executor.sls_for(action)}:
        raise Refused(f"the flow's SLS file names no state for {listed(missing)}.")


def carry_out(
    plan: Plan, executor: Executor, say: Callable[[str], None], command: str, clock: Deadline
) -> Outcome:
    """`command` is the one that resumes the flow, and `clock` has run since it began."""
    steps, taken, changed = plan.all_steps, list[Step](), set[str]()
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
            except (SalternError, OSError) as error:
                lines = [f"Stopped at step {number} of {len(steps)}: {title}.", stop.cause(error)]
                undone = stop.undo(plan, taken, part, executor, error)
                # A step that was rolled back leaves the flow where the one before it did.
                reached = taken[-1] if undone.nodes and taken else part
                cancel = plan.cancel if reached.cancellable and step is not plan.check else ""
                lines += [*undone.lines, *stop.ways_on(error, command, cancel)]
                return Outcome(False, "\n".join(lines), sorted(changed))
            taken.append(part)
    warnings = [f"Warning: {each}" for each in dict.fromkeys([*plan.warnings, *executor.warnings])]
    if plan.deferred:
        return Outcome(False, f"Not finished: {plan.deferred}", sorted(changed))
    executor.record(plan.done.awaiting_check(plan.key).checked())
    took = f"{counted(len(steps), 'step')} in {clock.elapsed:.0f} s."
    return Outcome(True, "\n".join([plan.summary, took, *warnings, *plan.notes]), sorted(changed))


def _timed(step: Step, executor: Executor, say: Callable[[str], None], line: str) -> None:
    say(f"{line} ... ")
    clock, verdict = Deadline(0), "failed"
    try:
        step.run(executor)
        verdict = "done"
    finally:
        say(f"{verdict} in {clock.elapsed:.1f} s\n")
