"""The `saltern_node:` pillar: the one part of the record that a minion may see."""

from pathlib import Path
from typing import Any

from saltern import paths
from saltern.record import store


def for_minion(root: Path, minion: str) -> dict[str, Any] | None:
    for cluster in store.every(root):
        step = cluster.step()
        in_step = step is not None and minion in step["work"]
        if not in_step and not cluster.has_node(minion):
            continue
        assigned = cluster.assignments(minion).current if cluster.has_node(minion) else {}
        pillar = {
            "cluster": cluster.folder.name,
            "components": {name: it.as_pillar(name) for name, it in assigned.items()},
            "paths": paths.FOR_STATES,
            "step": None,
        }
        if step is not None and in_step:
            pillar["step"] = {**step["arguments"], "actions": step["work"][minion]}
        return pillar
    return None
