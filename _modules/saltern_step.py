"""This node's part of the record and of the running step, from its pillar."""

import base64
from typing import Any

import salt.pillar
import salt.state
from salt.exceptions import CommandExecutionError

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import errors
from saltern.node.host import record_copy

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]


def assignment(action: str, optional: bool = False) -> dict[str, Any]:
    """Return what the record assigns to this node, without the text of any file.

    Its ``step`` has the arguments of ``action``. Unless that is ``optional``, fail if no flow is
    asking this node for it right now.
    """
    node, actions = _node_and_actions()
    own = next((each["arguments"] for each in actions if each["key"] == action), None)
    if own is None and not optional:
        raise CommandExecutionError(f"Only a flow may ask for {action}.")
    components = {
        name: {
            **component,
            "files": {
                path: {"mode": file["mode"], "secret": file["secret"]}
                for path, file in component["files"].items()
            },
        }
        for name, component in node["components"].items()
    }
    step = {**own, "actions": [each["key"] for each in actions]} if own else {}
    return {**node, "components": components, "step": step}


def states() -> list[tuple[str, str, list[tuple[str, Any]]]]:
    """Return the ID, function and arguments of each state that a flow is asking this node for."""
    found = [
        (each["key"], state["function"], [(key, each["arguments"][key]) for key in state["passed"]])
        for each in _node_and_actions()[1]
        if (state := each.get("state"))
    ]
    if not found:
        raise CommandExecutionError("Only a flow may ask for a step.")
    return found


def keep_record() -> bool:
    """Store the sealed copy of the record that a flow has put in this minion's pillar."""
    # `pillar.items` would mask it on Salt 3008.
    pillar = salt.pillar.get_pillar(
        __opts__, dict(__grains__), __opts__["id"], pillarenv=__opts__["pillarenv"]
    ).compile_pillar()
    with errors.raised_as(CommandExecutionError):
        record_copy.keep(base64.b64decode(pillar.get("saltern_node", {}).get("record", "")))
    return True


def _node_and_actions() -> tuple[dict[str, Any], list[dict[str, Any]]]:
    node, token = __pillar__.get("saltern_node"), __pillar__.get("saltern_step")
    if not node:
        raise CommandExecutionError(
            "This minion has no saltern_node pillar. It is in no cluster, or the master does not "
            "load Saltern's external pillar: see `saltern setup`."
        )
    # Only the job that the step started takes part in it.
    step = node["step"] if node["step"] and node["step"]["token"] == token else None
    if token and not step:
        raise CommandExecutionError("This job's step is over.")
    # Every SLS of Saltern's comes here, and relies on the order in which it is written.
    if rendering := salt.state.HighState.get_active():
        rendering.opts["state_auto_order"] = True
    if not step:
        return node, []
    timeout = {"timeout": step["timeout"]}
    return node, [
        {**each, "arguments": {**each["arguments"], **timeout}} for each in step["actions"]
    ]
