"""The kinds of step. Each is plain data until the engine hands it an `Executor`."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

from saltern import components
from saltern.plan import actions
from saltern.plan.desired import Change
from saltern.record.state import State
from saltern.wording import listed

Work = Mapping[str, Sequence[actions.Action]]  # all nodes at once, and each its actions in order


class Executor(Protocol):
    def apply(self, work: Work, timeout: float) -> None: ...

    def assign(self, changes: Sequence[Change]) -> None: ...

    def reassign_previous(self, change: Change) -> bool:
        """Put back what last passed its gate. False if there is no such thing."""

    def unassign(self, node: str, components: Sequence[str]) -> None: ...

    def record(self, state: State) -> None: ...

    def await_reboot(self, boot_ids: Mapping[str, str], timeout: float) -> None: ...

    def download_snapshot(self, member: str) -> None: ...

    def delete_key(self, minion: str) -> None: ...


@dataclass(frozen=True)
class Step:
    """By itself, a step that only writes to the record."""

    title: str
    work: Work = field(default_factory=dict)
    timeout: float = 0.0  # for each action
    _: KW_ONLY
    drops: Mapping[str, Sequence[str]] = field(default_factory=dict)  # unassigned beforehand
    # The record once it has succeeded. A function, as thousands of steps cannot each hold one.
    records: Callable[[], State] | None = None

    @property
    def parts(self) -> Sequence["Step"]:
        """What runs, and is reported, one after another."""
        return [self]

    @property
    def columns(self) -> Mapping[str, object]:
        return {}

    def details(self) -> Iterator[str]:
        yield from ()

    def run(self, executor: Executor) -> None:
        for node, dropped in self.drops.items():
            executor.unassign(node, dropped)
        self._act(executor)
        if self.records:
            executor.record(self.records())

    def roll_back(self, executor: Executor, nodes: Sequence[str]) -> list[str]:
        """Undo it on these nodes, where it failed. Return those on which there was a way to."""
        return []

    def _act(self, executor: Executor) -> None:
        executor.apply(self.work, self.timeout)


@dataclass(frozen=True, kw_only=True)
class Converge(Step):
    """Assign new specs in the record, and have the nodes apply them."""

    changes: Sequence[Change]
    recovery: Step | None = None  # runs after a rollback

    def details(self) -> Iterator[str]:
        nodes = defaultdict(list)
        for change in self.changes:
            if change.recorded:
                for reason in change.reasons:
                    nodes[change.component, reason].append(change.node)
        for (component, reason), names in nodes.items():
            where = "" if len(names) == len(self.work) else f" on {listed(names)}"
            yield f"{components.label(component)}{where}: {reason}"

    def roll_back(self, executor: Executor, nodes: Sequence[str]) -> list[str]:
        work: dict[str, list[actions.Action]] = defaultdict(list)
        for change in self.changes:
            if change.node in nodes and executor.reassign_previous(change):
                work[change.node] += [
                    action for action in self.work[change.node] if action.name == change.component
                ]
        executor.apply(work, self.timeout)
        if work and self.recovery:
            self.recovery.run(executor)
        return sorted(work)

    def _act(self, executor: Executor) -> None:
        executor.assign(self.changes)
        executor.apply(self.work, self.timeout)


@dataclass(frozen=True, kw_only=True)
class Reboot(Step):
    boot_ids: Mapping[str, str]  # waits for these to change

    def _act(self, executor: Executor) -> None:
        executor.apply(self.work, self.timeout)
        executor.await_reboot(self.boot_ids, self.timeout)


@dataclass(frozen=True, kw_only=True)
class DownloadSnapshot(Step):
    member: str

    def _act(self, executor: Executor) -> None:
        executor.download_snapshot(self.member)


@dataclass(frozen=True, kw_only=True)
class SendSnapshot(Step):
    chunks: Callable[[], Iterator[tuple[int, bytes]]]  # each with its offset

    def _act(self, executor: Executor) -> None:
        for offset, chunk in self.chunks():
            receive = actions.Receive(offset, base64.b64encode(chunk).decode())
            executor.apply({node: [receive] for node in self.work}, self.timeout)


@dataclass(frozen=True, kw_only=True)
class DeleteKey(Step):
    minion: str

    def _act(self, executor: Executor) -> None:
        executor.delete_key(self.minion)


@dataclass(frozen=True, kw_only=True)
class Group(Step):
    """One line of a plan that takes several steps on the nodes, or none if its work is done."""

    steps: Sequence[Step]
    shown: Mapping[str, object]  # its columns, by heading

    @property
    def parts(self) -> Sequence[Step]:
        return self.steps or [Step(self.title)]

    @property
    def columns(self) -> Mapping[str, object]:
        return self.shown

    def details(self) -> Iterator[str]:
        if not self.steps:
            yield "nothing is left to do"
        for step in self.steps:
            if step.title == self.title:
                yield from step.details()
            else:
                yield f"- {step.title}"
                yield from (f"    {detail}" for detail in step.details())
