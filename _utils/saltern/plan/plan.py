"""A flow's plan: what is shown to the operator is what is then carried out."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from saltern import components
from saltern.plan.desired import Change
from saltern.record.state import State
from saltern.wording import listed


@dataclass(frozen=True)
class Step:
    """Each node in `work` applies the states of its actions, in order; all nodes do so at once."""

    title: str
    work: Mapping[str, Sequence[str]] = field(default_factory=dict)
    timeout: float = 0.0  # for each action
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # If given, the work is done once for each of these further arguments.
    parts: Callable[[], Iterator[Mapping[str, Any]]] | None = None
    backs_up: str | None = None  # the member from which a snapshot is brought to the master
    # Put in the record beforehand: what these nodes are given, and what is taken from them.
    changes: Sequence[Change] = ()
    drops: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Once it has succeeded.
    reboots: Mapping[str, str] = field(default_factory=dict)  # wait for these boot IDs to change
    records: State | Callable[[], State] | None = None
    deletes_key: str | None = None
    # Once it has failed and been rolled back.
    recovery: "Step | None" = None
    quorum: tuple[int, int] | None = None  # etcd's voters afterwards, and how many may then fail


@dataclass(frozen=True)
class Plan:
    headline: str
    key: str  # its name among the record's unfinished flows
    begin: State  # recorded before the first step
    steps: Sequence[Step]
    done: State  # recorded after the last one, before the check
    check: Step
    summary: str
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # for afterwards, such as the edit to make in the pillar
    deferred: str = ""  # why the steps do not finish the job; `done` is then never reached
    rolls_back: bool = False
    ends_cluster: bool = False  # its record is archived after the check
    settled: Mapping[str, str] = field(default_factory=dict)  # nodes that end on these settings
    extra_actions: Mapping[str, str] = field(default_factory=dict)  # the operator's own SLS

    @property
    def all_steps(self) -> list[Step]:
        return [*self.steps, self.check]

    def render(self) -> str:
        notes = [f"Warning: {warning}" for warning in self.warnings]
        if self.deferred:
            notes.append(f"Deferred: {self.deferred}")
        parts = ([f"Cluster {self.begin.name}. {self.headline}"], list(self._table()), notes)
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _table(self) -> Iterator[str]:
        steps = self.all_steps
        digits, width = len(str(len(steps))), max(len(step.title) for step in steps)
        if any(step.quorum for step in steps):
            yield f"  {'step':<{digits + 2 + width}}   etcd voters   can lose"
        for number, step in enumerate(steps, start=1):
            columns = "   {:<11}   {}".format(*step.quorum) if step.quorum else ""
            yield f"  {number:>{digits}}  {step.title:<{width}}{columns}".rstrip()
            for detail in _details(step):
                yield textwrap.indent(detail, " " * (digits + 6))


def _details(step: Step) -> Iterator[str]:
    nodes = defaultdict(list)
    for change in step.changes:
        if change.recorded:
            for reason in change.reasons:
                nodes[change.component, reason].append(change.node)
    for (component, reason), names in nodes.items():
        where = "" if len(names) == len(step.work) else f" on {listed(names)}"
        yield f"{components.label(component)}{where}: {reason}"
