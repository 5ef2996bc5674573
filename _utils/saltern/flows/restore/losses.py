"""Refuse a restore that would lose data which could be kept, until `confirm` accepts the loss."""

from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import SURVIVOR
from saltern.common.wording import listed
from saltern.engine.flow import Arguments
from saltern.flows.restore.source import Source
from saltern.observe.state import ObservedState


def require_none(observed: ObservedState, arguments: Arguments, source: Source) -> None:
    if "confirm" in arguments:
        return
    name = observed.state.name
    confirmed = orchestrate("restore", **arguments, confirm=name)

    def instead(snapshot: str) -> tuple[str, str]:
        advice = f"To lose that, add confirm={name}. To keep it:"
        return advice, orchestrate("restore", **{**arguments, "snapshot": snapshot})

    if observed.has_quorum:
        lost = (
            "what is written meanwhile" if source.survivor else f"the last {source.age(observed)}"
        )
        reason = f"etcd still has quorum, and a restore would undo {lost}."
        raise Refused(reason, "If that is what you want:", confirmed)
    members = source.members
    if ahead := [node for node, held in members.items() if held and held > source.revision]:
        reason = f"there is newer data on {listed(ahead)} than in {source.described(observed)}."
        raise Refused(reason, *instead(SURVIVOR))
    if source.newer:
        raise Refused(f"{source.newer} has newer data than {source.name}.", *instead(source.newer))
    if unknown := [node for node, held in members.items() if held is None]:
        reason = f"could not tell whether there is newer data on {listed(unknown)}."
        raise Refused(reason, "To go on, and set that data aside:", confirmed)
