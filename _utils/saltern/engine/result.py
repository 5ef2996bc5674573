"""How a flow went, as data. Its text, its events and its history entry are drawn from this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from saltern.common.errors import SalternError
from saltern.common.wording import counted
from saltern.plan.plan import Plan

FORMAT = 1

Outcome = Literal["planned", "refused", "stopped", "deferred", "complete"]


@dataclass(frozen=True)
class StepResult:
    action: str
    title: str
    nodes: Sequence[str]
    result: bool | None = None  # None if it has not run
    duration: float | None = None  # in seconds

    def __str__(self) -> str:
        if self.result is None:
            return self.title
        return f"{self.title}: {'done' if self.result else 'failed'} in {self.duration:.1f} s"


@dataclass(frozen=True, kw_only=True)
class Result:
    format: int = FORMAT
    cluster: str | None  # None if the pillar could not be read
    flow: str
    outcome: Outcome
    steps: Sequence[StepResult] = ()
    warnings: Sequence[str] = ()
    error: str | None = None
    plan: str = ""  # as the operator is shown it
    digest: str | None = None  # of what the plan changes, in a flow that takes `plan`
    summary: str = ""
    notes: Sequence[str] = ()
    changed: Sequence[str] = ()  # the minions that were worked on, or would be
    has_changes: bool = False  # also true if only the record or a Salt key changes
    duration: float = 0.0

    @classmethod
    def planned(cls, flow: str, plan: Plan) -> "Result":
        return cls(
            cluster=plan.begin.name,
            flow=flow,
            outcome="planned",
            steps=[StepResult(step.action, step.title, step.nodes) for step in plan.all_steps],
            warnings=list(dict.fromkeys(plan.warnings)),
            plan=plan.render(),
            has_changes=bool(plan.steps),
            changed=sorted(
                {node for step in plan.steps for part in step.parts for node in part.work}
            ),
        )

    @classmethod
    def refused(cls, flow: str, cluster: str | None, error: SalternError) -> "Result":
        warnings = list(getattr(error, "warnings", ()))
        return cls(
            cluster=cluster, flow=flow, outcome="refused", warnings=warnings, error=str(error)
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Result":
        return replace(cls(**data), steps=[StepResult(**step) for step in data["steps"]])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def text(self) -> str:
        if self.outcome != "complete":
            return "\n".join([self.error or self.plan, *self.notes])
        took = [f"{counted(len(self.steps), 'step')} in {self.duration:.0f} s."]
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([self.summary, *(took if self.steps else []), *warnings, *self.notes])
