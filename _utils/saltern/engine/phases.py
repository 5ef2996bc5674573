"""Divide a plan into the phases that a flow's SLS file has a state for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from saltern.plan.plan import Plan


@dataclass(frozen=True)
class Phase:
    steps: range  # positions in the plan
    has_changes: bool


def divide(plan: Plan, names: Sequence[str], *, is_cancel: bool) -> dict[str, Phase]:
    """The last of `names` has the final check, and the steps that follow it.

    Phases never go back: a step that names an earlier one, or none, stays in the current one.
    A cancel is all in the first, so that no failing state between two phases holds it up.
    """
    if is_cancel:
        positions = [0] * len(plan.all_steps)
    else:
        named = [names.index(step.phase) if step.phase else 0 for step in plan.steps]
        positions = [*accumulate(named, max), *[len(names) - 1] * (1 + len(plan.after))]
    phases, start = {}, 0
    for position, name in enumerate(names):
        steps = range(start, start := start + positions.count(position))
        phases[name] = Phase(steps, any(map(plan.changes_at, steps)))
    return phases
