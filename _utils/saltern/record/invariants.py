"""What holds for every record. The store checks it on the way in and on the way out."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from saltern.common.errors import SalternError
from saltern.common.model import ADMIN, ROLES
from saltern.common.wording import listed
from saltern.components.spec import Assignment
from saltern.record.state import State


class Inconsistent(SalternError, ValueError):
    """A record breaks an invariant."""


def check_state(state: State) -> None:
    _require_none(_state_problems(state))


def check_assignments(
    node: str, parts: Iterable[Mapping[str, Assignment]], settings_ids: Collection[str]
) -> None:
    _require_none(
        f"{node}'s {name} {problem}"
        for part in parts
        for name, assignment in part.items()
        for problem in _assignment_problems(assignment, settings_ids)
    )


def _state_problems(state: State) -> Iterator[str]:
    if state.settings_id not in state.all_settings:
        yield "its settings are missing"
    if state.established and not state.etcd_founded:
        yield "the cluster is established, but its etcd was never founded"
    if both := state.nodes.keys() & state.removed.keys():
        yield f"it has {listed(both)} both as a node and as removed"
    if state.nodes and not state.holders(ADMIN):
        yield "it has no admin node"
    for name, entry in state.nodes.items():
        if entry.node.name != name:
            yield f"it has {entry.node.name} under the name {name}"
        if unknown := entry.node.roles - set(ROLES):
            yield f"{name} has the unknown role {listed(unknown)}"
        if missing := entry.assigned - entry.node.roles:
            yield f"{name} was assigned {listed(missing)}, but does not hold that"


def _assignment_problems(assignment: Assignment, settings_ids: Collection[str]) -> Iterator[str]:
    if assignment.settings_id not in settings_ids:
        yield "has settings that the record lacks"
    if extra := assignment.certificates.keys() - assignment.spec.identities.keys():
        yield f"has a certificate, {listed(extra)}, for no identity"


def _require_none(problems: Iterable[str]) -> None:
    if found := list(problems):
        raise Inconsistent(f"the record is inconsistent: {'; '.join(found[:3])}")
