"""Restart daemons that have not changed, each of them once however often the flow is resumed."""

from collections.abc import Sequence
from typing import Any

from saltern import components
from saltern.engine.flow import Arguments
from saltern.observe.state import ObservedState
from saltern.record.state import Unfinished


def progress(
    observed: ObservedState,
    arguments: Arguments,
    scope: Sequence[str],
    earlier: Unfinished | None,
) -> dict[str, Any]:
    """The revisions that are to go. A restart gives its assignment a new one."""
    if not (labels := arguments.get("restart")):
        return {}
    due = [
        assignment.revision
        for node in scope
        for name, assignment in observed.record.assigned(node).items()
        if components.ALL[name].unit and components.label(name) in labels
    ]
    keys = ("restart", "only")
    if earlier and all(earlier.arguments.get(key) == arguments.get(key) for key in keys):
        return {"restart": earlier.progress.get("restart", due)}
    return {"restart": due}
