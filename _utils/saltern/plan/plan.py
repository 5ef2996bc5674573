"""A flow's plan: what is shown to the operator is what is then carried out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from saltern.common.wording import Row, plan_text
from saltern.plan.desired import Change
from saltern.plan.steps import Converge, Group, Step
from saltern.record.state import State

_NO_RETURN = "point of no return: after this step, the flow cannot be cancelled"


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
    cancel: str = ""  # the command that calls it off, while its steps are `cancellable`
    upgrades: bool = False  # to a new minor version, which only a restore undoes
    rolls_back: bool = False
    is_rollout: bool = False  # it follows the pillar, and is no recovery
    ends_cluster: bool = False  # its record is archived after the check
    new_settings: Mapping[str, str] = field(default_factory=dict)  # the ID that each node ends on
    held_back: Collection[str] = ()  # the components that keep their settings all the same
    after: Sequence[Step] = ()  # a snapshot or the site's own states, once the check has passed

    @property
    def all_steps(self) -> list[Step]:
        return [*self.steps, self.check, *self.after]

    @property
    def changes(self) -> Iterator[Change]:
        for part in (part for step in self.steps for part in step.parts):
            yield from part.changes if isinstance(part, Converge) else ()

    def changes_at(self, position: int) -> bool:
        """Whether that step changes anything. The final check and later steps do not count."""
        if position >= len(self.steps):
            return False
        step = self.steps[position]
        return not isinstance(step, Group) or bool(step.steps)

    def render(self) -> str:
        point = next((step for step in self.steps if self.cancel and not step.cancellable), None)
        rows = [
            Row(step.title, step.columns, [*step.details(), *[_NO_RETURN] * (step is point)])
            for step in self.all_steps
        ]
        return plan_text(
            f"Cluster {self.begin.name}. {self.headline}", rows, self.warnings, self.deferred
        )
