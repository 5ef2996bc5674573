"""All that the engine knows of a flow. Each package in `flows/` has one `Flow`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from saltern.common.errors import Refused
from saltern.common.model import Cluster
from saltern.config import values
from saltern.observe.master import Master
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan
from saltern.record.state import State

Arguments = Mapping[str, Any]

# Not an argument: Salt lays it over the stored pillar.
OVERRIDE = "saltern"


@dataclass(frozen=True)
class Invocation:
    """One call of a flow."""

    master: Master
    pillar: Cluster
    arguments: Arguments

    def nodes(self, state: State) -> set[str]:
        """The nodes to observe. That includes a removed one that is named, and may be back."""
        skipped = {*state.removed, *self.arguments.get("skip", ())}
        returned = state.removed.keys() & {
            *targets_of(self.arguments),
            self.arguments.get("replacement"),
        }
        return {*self.pillar.nodes, *state.nodes} - skipped | returned

    def observe(self, *, addons: bool = True) -> ObservedState:
        return self.master.look(self.pillar, self.nodes, addons=addons)


@dataclass(frozen=True)
class Prepared:
    """What a flow has observed. It is planned once no earlier flow's job is running."""

    observed: ObservedState
    plan: Callable[[], Plan]
    history: Mapping[str, Any] = field(default_factory=dict)  # that of a record from a snapshot
    outdates_copies: bool = False  # it may leave nodes behind that have a copy of the record
    # If the plan is another flow's: its name and arguments, with which a person would finish it.
    runs: tuple[str, Arguments] | None = None


@dataclass(frozen=True, kw_only=True)
class Flow:
    name: str  # of its SLS in `saltern.orch`
    phases: tuple[str, ...]  # the last has the final check
    prepare: Callable[[Invocation], Prepared]
    arguments: Mapping[str, values.Reader[Any]] = field(default_factory=dict)
    validate: Callable[[Arguments], None] = lambda arguments: None  # refuses a wrong combination
    runs_beside_kubeadm: bool = False  # while an adoption has nodes left to take over
    runs_missed_hooks: bool = False  # an `after_return` that an earlier flow did not get to
    joins_hosts: bool = True  # a host on which it first installs is new, and gets `before_join`

    def read(self, given: Arguments) -> dict[str, Any]:
        """Validate the arguments, and leave out those that are false or empty."""
        readers = self.arguments
        written = {str(key): value for key, value in given.items() if key != OVERRIDE}
        problems = values.Problems(
            f"{self.name} takes no argument {values.show(key)}. "
            + (values.suggestion(key, readers) if readers else "It takes none.")
            for key in written
            if key not in readers
        )
        parsed = {
            key: problems.read(reader, key, written[key])
            for key, reader in readers.items()
            if key in written
        }
        if problems:
            raise Refused("\n".join(problems))
        self.validate(parsed)
        return {key: value for key, value in parsed.items() if value}


def from_observation(
    plan: Callable[[ObservedState, Arguments], Plan], *, addons: bool = True
) -> Callable[[Invocation], Prepared]:
    """The `prepare` of a flow that needs only the observation and its arguments."""

    def prepare(call: Invocation) -> Prepared:
        observed = call.observe(addons=addons)
        return Prepared(observed, lambda: plan(observed, call.arguments))

    return prepare


def targets_of(arguments: Arguments) -> list[str]:
    target = arguments.get("target", [])
    return [target] if isinstance(target, str) else list(target)
