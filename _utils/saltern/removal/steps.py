"""What the planner answers, and how an operator or a program reads it."""

from dataclasses import dataclass, field
from typing import Any

from saltern.removal.situation import Reservation


@dataclass(frozen=True)
class RemovalStep:
    """`voters` and `can_lose` hold after the step; `can_lose` allows for voters already down."""

    action: str
    node: str
    why: str
    title: str
    voters: int
    can_lose: int
    member: str | None = None  # the ID that an etcd-remove removes


@dataclass(frozen=True)
class RemovalPlan:
    target: str
    replacement: str | None
    roles: frozenset[str]  # what the replacement takes
    steps: tuple[RemovalStep, ...]
    warnings: tuple[str, ...]
    headline: str
    deferred: str = ""  # why the replacement cannot join yet
    abandoned: str | None = None  # a former replacement that this plan backs out
    # Record it before the first step or, with `abandoned`, once the `release` step is done.
    reservation: Reservation = field(kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return {
            "replacement": self.replacement,
            "roles": sorted(self.roles),
            "warnings": [*self.warnings, self.deferred] if self.deferred else [*self.warnings],
            "steps": [
                {"action": step.action, "node": step.node, "why": step.why} for step in self.steps
            ],
        }

    def render(self) -> str:
        digits = len(str(len(self.steps)))
        rows = [("step", "etcd voters", "can lose", "why")]
        rows += [
            (f"{number:>{digits}}  {step.title}", str(step.voters), str(step.can_lose), step.why)
            for number, step in enumerate(self.steps, start=1)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        notes = [f"Warning: {warning}" for warning in self.warnings]
        if self.deferred:
            notes.append(f"Deferred: {self.deferred}")
        return "\n\n".join("\n".join(part) for part in ([self.headline], table, notes) if part)
