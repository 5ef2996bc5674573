"""Divide a plan into the phases that a flow's SLS file has a state for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from saltern.plan.plan import Plan


@dataclass(frozen=True)
class Phase:
    steps: range  # positions in the plan
    has_changes: bool


def divide(plan: Plan, names: Sequence[str]) -> dict[str, Phase]:
    """The last of `names` has the final check, and the steps that follow it.

    Phases never go back: a step that names an earlier one, or none, stays in the current one.
    """
    named = [names.index(step.phase) if step.phase else 0 for step in plan.steps]
    positions = [*accumulate(named, max), *[len(names) - 1] * (1 + len(plan.after))]
    phases, start = {}, 0
    for position, name in enumerate(names):
        steps = range(start, start := start + positions.count(position))
        phases[name] = Phase(steps, any(map(plan.changes_at, steps)))
    return phases


def all_in_first(plan: Plan, names: Sequence[str]) -> dict[str, Phase]:
    """For a cancel, which no failing state between two phases may hold up."""
    count = len(plan.all_steps)
    whole = Phase(range(count), any(map(plan.changes_at, range(count))))
    return {names[0]: whole, **dict.fromkeys(names[1:], Phase(range(count, count), False))}
