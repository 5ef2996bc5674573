"""Which flows may run beside one that has not finished."""

from collections.abc import Collection

from saltern.errors import Refused
from saltern.record.state import State


def blocking(state: State, harmless: Collection[str]) -> list[str]:
    return [
        key
        for key, flow in sorted(state.unfinished.items())
        if key not in harmless and not flow.only_check_left
    ]


def require_none(state: State, harmless: Collection[str]) -> None:
    for key in blocking(state, harmless):
        flow = state.unfinished[key]
        raise Refused(
            f"the {key} has not finished, and this flow would be unsafe beside it.",
            "Finish it first:",
            flow.command,
        )
