"""The `saltern_node:` pillar: the one part of the record that a minion may see.

A secret is in it only during the step that writes it, and only while that step's flow runs.
"""

import base64
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from saltern.common import paths
from saltern.record import lock, store

_PIECE = "piece"  # an action's argument: a chunk of a snapshot, in base64


def for_minion(root: Path, minion: str) -> dict[str, Any] | None:
    """With its secrets in clear. Salt is given only what `encrypted` makes of this."""
    clusters = store.every(root)
    # A removed node is in no record, and gets only the step that cleans it.
    for cluster in [each for each in clusters if each.has_node(minion)] or clusters:
        step, is_node = cluster.step_of(minion), cluster.has_node(minion)
        if is_node or step:
            name = cluster.directory.name
            # A killed flow leaves its step on the disk, but not its lock held.
            is_running = step and lock.is_held(lock.path_of(root, name))
            if step and not is_running:
                step = _with_chunk(step, lambda chunk: "")
            actions = [action["key"] for action in step["actions"]] if step and is_running else []
            assigned = cluster.assignments(minion).current if is_node else {}
            return {
                "name": minion,
                "cluster": name,
                "components": {
                    component: _served(assignment.as_pillar(component), component in actions)
                    for component, assignment in assigned.items()
                },
                "paths": paths.FOR_STATES,
                "step": step,
                "record": base64.b64encode(cluster.outgoing(minion)).decode(),
            }
    return None


def encrypted(node: Mapping[str, Any], encrypt: Callable[[bytes], str]) -> dict[str, Any]:
    def file(clear: Mapping[str, Any]) -> Mapping[str, Any]:
        if not clear["secret"]:
            return clear
        return {"mode": clear["mode"], "secret": True, "encrypted": encrypt(clear["text"].encode())}

    components = {
        name: {**each, "files": {path: file(clear) for path, clear in each["files"].items()}}
        for name, each in node["components"].items()
    }
    step = node["step"] and _with_chunk(node["step"], lambda text: encrypt(base64.b64decode(text)))
    return {**node, "components": components, "step": step}


def _with_chunk(step: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The step, with any chunk of a snapshot in it changed."""
    actions = [
        {**action, "arguments": {**action["arguments"], _PIECE: change(chunk)}}
        if (chunk := action["arguments"].get(_PIECE))
        else action
        for action in step["actions"]
    ]
    return {**step, "actions": actions}


def _served(component: Mapping[str, Any], is_written: bool) -> dict[str, Any]:
    """`withheld` are the paths of the secret files that are left out of `files`."""
    files = component["files"]
    withheld = [path for path, file in files.items() if file["secret"] and not is_written]
    served = {path: file for path, file in files.items() if path not in withheld}
    return {**component, "files": served, "withheld": withheld}
