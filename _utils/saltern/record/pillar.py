"""The `saltern_node:` pillar: the one part of the record that a minion may see."""

import base64
from pathlib import Path
from typing import Any

from saltern import paths
from saltern.record import store


def for_minion(root: Path, minion: str) -> dict[str, Any] | None:
    clusters = store.every(root)
    # A removed node is in no record, and gets only the step that cleans it.
    for cluster in [each for each in clusters if each.has_node(minion)] or clusters:
        step, is_node = cluster.step_of(minion), cluster.has_node(minion)
        if is_node or step:
            assigned = cluster.assignments(minion).current if is_node else {}
            return {
                "name": minion,
                "cluster": cluster.directory.name,
                "components": {
                    name: assignment.as_pillar(name) for name, assignment in assigned.items()
                },
                "paths": paths.FOR_STATES,
                "step": step,
                "record": base64.b64encode(cluster.outgoing(minion)).decode(),
            }
    return None
