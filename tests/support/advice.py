"""Read the commands and edits that Saltern prints, and see whether following them leads on."""

import json
import re

from saltern.common.errors import SalternError

_COMMAND = re.compile(r"salt-run state\.orchestrate saltern\.orch\.(\w+)(?: pillar='(.*?)')?")
_FOR_A_HUMAN = re.compile(
    r"(?i)\bbring\b.*\bback\b|\bput\b.*\bback\b|pillar|saltern\.snapshot|etcdctl|reinstall"
    r"|power it off|start its minion|(?-i:\bNODE\b)"
)


def commands(text, key=None):
    """Each as a flow and its arguments. One with a placeholder is only an example.

    `key` is the path of the recovery key, for the operator who is asked for it.
    """
    found = _COMMAND.findall(text.replace('"key": "PATH"', f'"key": "{key or "PATH"}"'))
    return [(flow, json.loads(given or "{}")) for flow, given in found if '"NODE"' not in given]


def is_for_a_human(text):
    return bool(_FOR_A_HUMAN.search(text))


def pillar_edit(text):
    """The change to `nodes` that a flow asks for, with None for a node to delete."""
    asked = text.partition("To make them agree:")[2]
    edit = dict.fromkeys(re.findall(r"delete (\w+)", asked))
    for name, roles in re.findall(r"give (\w+) roles: \[(.*?)\]", asked):
        edit[name] = {"roles": roles.split(", ")}
    return edit


def show(flow, given):
    return " ".join([flow, *(f"{key}={value}" for key, value in given.items())])


def refusal_of(world, flow, given):
    """Empty if the command is accepted."""
    try:
        world.flow(flow, **given).preview()
    except SalternError as error:
        return str(error)
    return ""


def dead_ends(world, tried, refusal, at_once, key=None):
    """Follow the refusal of the last command in `tried`, through the refusals that it leads to.

    Several faults may take a refusal each. `at_once` is for a single fault, which may not.
    """
    for command in commands(refusal, key):
        chain = " -> ".join(show(*it) for it in (*tried, command))
        if command in tried:
            yield f"the advice goes in a circle: {chain}\n{refusal}"
        elif not (again := refusal_of(world, *command)):
            continue
        elif at_once:
            yield f"there is one fault, and the advice is refused: {chain}\n{refusal}\n{again}"
        elif commands(again):
            yield from dead_ends(world, [*tried, command], again, at_once, key)
        elif not is_for_a_human(again):
            yield f"the advice leads nowhere: {chain}\n{refusal}\n{again}"
