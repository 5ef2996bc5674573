"""When a step fails: roll it back, and say why, what runs what now, and how to go on."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from saltern import components
from saltern.common.errors import UNCHANGED, Interrupted, SalternError, after_changes
from saltern.common.wording import listed
from saltern.engine.executor import Executor
from saltern.engine.steps import roll_back
from saltern.plan.failure import StepFailed
from saltern.plan.plan import Plan
from saltern.plan.steps import Converge, Step

BEFORE_FIRST_STEP = f"Stopped before the first step. {UNCHANGED}"
_NEW, _UNCHECKED, _OLD = "new", "new but unchecked", "old"


@dataclass(frozen=True)
class Undone:
    nodes: Sequence[str] = ()
    lines: Sequence[str] = ()


def cause(error: SalternError | OSError) -> str:
    if isinstance(error, OSError):
        return f"  {error.filename or 'On the master'}: {error.strerror}."
    return textwrap.indent(after_changes(error), "  ")


def ways_on(error: SalternError | OSError, command: str, cancel: str = "") -> list[str]:
    first = "The same" if isinstance(error, Interrupted) else "Once that is fixed, the same"
    lines = [f"{first} command finishes the job:", f"  {command}"]
    return [*lines, "Or cancel it:", f"  {cancel}"] if cancel else lines


def text(headline: str, error: SalternError | OSError, command: str) -> str:
    return "\n".join([headline, cause(error), *ways_on(error, command)])


def undo(
    plan: Plan, taken: Sequence[Step], failed: Step, executor: Executor, error: Exception
) -> Undone:
    if not plan.rolls_back:
        return Undone()
    nodes, lines = list[str](), []
    try:
        nodes = roll_back(failed, executor, error) if isinstance(error, StepFailed) else []
    except (SalternError, OSError) as second:
        lines = ["Going back failed too:", cause(second)]
    if nodes:
        lines = [f"Rolled back: {listed(nodes)}."]
    # Such a step's node goes back as a whole, and the plan's rows say which nodes came before.
    if not failed.rollback and (running := list(_what_runs(plan, taken, failed, nodes))):
        lines += ["What runs what now:", *running]
    return Undone(nodes, lines)


def _what_runs(
    plan: Plan, taken: Sequence[Step], failed: Step, rolled_back: Collection[str]
) -> Iterator[str]:
    """For each component that the plan changes, which nodes run the old and the new."""
    passed, states = set(map(id, taken)), defaultdict[str, dict[str, str]](dict)
    for part in (part for step in plan.steps for part in step.parts):
        for change in part.changes if isinstance(part, Converge) else ():
            if change.component == components.HOST or (change.stamped and not change.alters_spec):
                continue
            state = _NEW if id(part) in passed else _OLD if change.stamped else _UNCHECKED
            if part is failed:
                state = _OLD if change.node in rolled_back else _UNCHECKED
            states[change.component][change.node] = state
    for name, known in states.items():
        roles, nodes = components.ALL[name].roles, defaultdict(list)
        for node, entry in plan.begin.nodes.items():
            if entry.node.roles.intersection(roles):
                otherwise = _NEW if node in plan.new_settings else "left out"
                nodes[known.get(node, otherwise)].append(node)
        said = (f"{state} on {listed(names, most=8)}" for state, names in sorted(nodes.items()))
        yield f"  {components.label(name)}: {'; '.join(said)}"
