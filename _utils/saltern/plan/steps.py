"""The kinds of step. Each is plain data, which `engine/steps.py` carries out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from saltern import components
from saltern.common.pki import Keyring
from saltern.common.wording import listed
from saltern.plan import actions
from saltern.plan.desired import NEW, Change
from saltern.record.state import State

Work = Mapping[str, Sequence[actions.Action]]  # all nodes at once, and each its actions in order


@dataclass(frozen=True)
class Step:
    """Have nodes carry out `work`. With none, it only writes to the record."""

    title: str
    work: Work = field(default_factory=dict)
    timeout: float = 0.0  # for each action
    _: KW_ONLY
    drops: Mapping[str, Sequence[str]] = field(default_factory=dict)  # unassigned beforehand
    # The record once it has succeeded. A function, as thousands of steps cannot each hold one.
    records: Callable[[], State] | None = None
    cancellable: bool = True  # False from the flow's point of no return on
    phase: str = ""  # of the flow; if none, that of the step before it
    kind: str = ""  # its `action`, if not that of its work
    about: Sequence[str] = ()  # its `nodes`, if others do the work
    # The record holds who is owed `after_return`: from before one step until after another.
    drained: Sequence[str] = ()
    returned: Sequence[str] = ()
    rollback: Sequence["Step"] = ()  # undoes it on its `nodes`, with all that came before it there

    @property
    def action(self) -> str:
        """What results and events call it."""
        work = (own[-1].key for own in self.work.values())
        return self.kind or next(work, "record")

    @property
    def nodes(self) -> list[str]:
        return sorted({node for part in self.parts for node in part.about or part.work})

    @property
    def parts(self) -> Sequence["Step"]:
        """What runs, and is reported, one after another."""
        return [self]

    @property
    def all_actions(self) -> Iterator[tuple[str, actions.Action]]:
        """Each with its node."""
        for part in self.parts:
            yield from ((node, action) for node, own in part.work.items() for action in own)

    @property
    def columns(self) -> Mapping[str, object]:
        return {}

    def recording(self, state: State) -> "Step":
        """The same step, after which the record says this."""
        return replace(self, records=lambda: state)

    def past_return(self) -> "Step":
        return replace(self, cancellable=False)

    def draining(self, nodes: Sequence[str]) -> "Step":
        return replace(self, drained=nodes)

    def details(self) -> Iterator[str]:
        yield from ()


@dataclass(frozen=True, kw_only=True)
class Converge(Step):
    """Assign new specs in the record, and have the nodes apply them."""

    changes: Sequence[Change]
    recovery: Step | None = None  # runs after a rollback
    kind: str = "configure"

    def details(self) -> Iterator[str]:
        nodes = defaultdict(list)
        for change in self.changes:
            if change.reasons != NEW:
                for reason in change.reasons:
                    nodes[change.component, reason].append(change.node)
        for (component, reason), names in nodes.items():
            where = "" if len(names) == len(self.work) else f" on {listed(names)}"
            yield f"{components.label(component)}{where}: {reason}"


@dataclass(frozen=True, kw_only=True)
class Gated(Converge):
    """A `Converge` whose stamps are written only after the cluster's gates have passed."""

    gates: Sequence[Step]
    node_names: Mapping[str, str]  # by minion

    @property
    def all_actions(self) -> Iterator[tuple[str, actions.Action]]:
        yield from super().all_actions
        for step in (*self.gates, self.stamps):
            yield from step.all_actions

    def details(self) -> Iterator[str]:
        yield from super().details()
        yield from (f"gate: {gate.title}" for gate in self.gates)

    @property
    def stamps(self) -> Step:
        passed = defaultdict(list)
        for change in self.changes:
            passed[change.node].append(change.component)
        return Step(
            "stamp", {node: [actions.Stamp(own)] for node, own in passed.items()}, self.timeout
        )


@dataclass(frozen=True, kw_only=True)
class RebootHosts(Step):
    boot_ids: Mapping[str, str]  # waits for these to change


@dataclass(frozen=True, kw_only=True)
class DownloadSnapshot(Step):
    member: str
    label: str = ""  # ends the file's name
    prunes: bool = True
    # Members to try next. With this, data that none of them can give only earns a warning.
    fallbacks: Sequence[str] | None = None
    kind: str = "snapshot"


class Database(NamedTuple):
    sha256: str
    chunks: Iterator[tuple[int, bytes]]  # each with its offset


@dataclass(frozen=True, kw_only=True)
class WithSnapshot(Step):
    """Its `Receive` or `Unpack` actions lack the snapshot, which an earlier step may take."""

    database: Callable[[], Database]


@dataclass(frozen=True, kw_only=True)
class SaveKeyring(Step):
    keyring: Keyring


@dataclass(frozen=True, kw_only=True)
class DeleteKey(Step):
    minion: str
    kind: str = "delete-key"


@dataclass(frozen=True, kw_only=True)
class Hook(Step):
    runs: Mapping[str, actions.RunHook]  # by minion


def joined(title: str, steps: Sequence[Step]) -> Step:
    """One job on each node for the work of these steps, which must do nothing but their work."""
    work: dict[str, list[actions.Action]] = defaultdict(list)
    for step in steps:
        for node, own in step.work.items():
            work[node] += own
    timeout = max(step.timeout for step in steps)
    if changes := [it for step in steps if isinstance(step, Converge) for it in step.changes]:
        return Converge(title, dict(work), timeout, changes=changes)
    return replace(steps[-1], title=title, work=dict(work), timeout=timeout)


def in_phases(phases: Mapping[str, Iterable[Step]]) -> list[Step]:
    return [replace(step, phase=name) for name, steps in phases.items() for step in steps]


def row_beside(neighbour: Step, title: str, steps: Sequence[Step], why: str) -> Step:
    """A row with its neighbour's columns and phase, on the same side of the point of no return."""
    shown = {key: why if key == "why" else cell for key, cell in neighbour.columns.items()}
    row = Group(title, steps=steps, shown=shown, kind=steps[-1].action, phase=neighbour.phase)
    return row if neighbour.cancellable else row.past_return()


@dataclass(frozen=True, kw_only=True)
class Group(Step):
    """One line of a plan that takes several steps on the nodes, or none if its work is done."""

    steps: Sequence[Step]
    shown: Mapping[str, object]  # its columns, by heading

    @property
    def parts(self) -> Sequence[Step]:
        return self.steps or [Step(self.title, cancellable=self.cancellable)]

    @property
    def columns(self) -> Mapping[str, object]:
        return self.shown

    def draining(self, nodes: Sequence[str]) -> "Group":
        first, *parts = self.parts
        return replace(self, steps=[first.draining(nodes), *parts])

    def recording(self, state: State) -> "Group":
        *parts, last = self.parts
        return replace(self, steps=[*parts, last.recording(state)])

    def past_return(self) -> "Group":
        parts = [step.past_return() for step in self.steps]
        return replace(self, steps=parts, cancellable=False)

    def details(self) -> Iterator[str]:
        if not self.steps:
            yield "nothing is left to do"
        for step in self.steps:
            if len(self.steps) == 1 and step.title == self.title:
                yield from step.details()
            else:
                yield f"- {step.title}"
                yield from (f"    {detail}" for detail in step.details())
