"""What the planner answers, and how an operator or a program reads it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from saltern.common.wording import Row, plan_text
from saltern.removal.situation import Reservation

Action = Literal[
    "release",
    "install",
    "snapshot",
    "etcd-clear",
    "etcd-add-learner",
    "etcd-start",
    "etcd-promote",
    "start",
    "repoint",
    "drain",
    "stop-kubelet",
    "stop",
    "stop-control-plane",
    "delete-node",
    "etcd-move-leader",
    "etcd-remove",
    "clean",
    "clean-roles",
    "decommission",
    "verify",
]


@dataclass(frozen=True)
class RemovalStep:
    """`voters` and `can_lose` hold after the step; `can_lose` allows for voters already down."""

    action: Action
    node: str
    why: str
    title: str
    voters: int
    can_lose: int
    member: str | None = None  # the ID that an etcd-remove removes
    only_if_dead: bool = False  # it was planned for something dead, and must not touch it alive

    @property
    def columns(self) -> dict[str, object]:
        return {"etcd voters": self.voters, "can lose": self.can_lose, "why": self.why}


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
        rows = [Row(step.title, step.columns) for step in self.steps]
        return plan_text(self.headline, rows, self.warnings, self.deferred)
