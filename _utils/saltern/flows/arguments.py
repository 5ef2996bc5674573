"""A flow's arguments, from the `pillar=` of its own call."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from saltern import components
from saltern.common import commands
from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import SURVIVOR
from saltern.common.wording import listed
from saltern.config import hooks, values
from saltern.flows.rotate.keys import KEYS

_NODE = values.optional(values.text)


def _targets(key: str, value: object) -> str | list[str]:
    """A list of one is that one, so that both forms are the same removal."""
    names = values.names(key, value)
    return names[0] if len(names) == 1 else names


def _daemon(key: str, value: object) -> str:
    """By its name in plans, in the pillar or in the record."""
    daemons = {name: each.label for name, each in components.ALL.items() if each.unit}
    aliases = {**daemons, "api": daemons["apiserver"]}
    return values.choice(*daemons.values(), aliases=aliases)(key, value)


def _key_file(key: str, value: object) -> str:
    if "AGE-SECRET-KEY" in (path := values.text(key, value)).upper():
        raise InvalidInput(
            f"{key}: takes the path of a file. Salt keeps arguments in its job cache, so rotate "
            "the CAs afterwards, which replaces the recovery key."
        )
    return path


_READERS: dict[str, dict[str, values.Reader[Any]]] = {
    "bootstrap": {"target": _NODE, "skip": values.names},
    "update": {
        "only": values.names,
        "skip": values.names,
        "renew_certificates": values.flag,
        "apply": partial(values.names, reader=hooks.sls),
        "reboot": values.flag,
        "restart": partial(values.names, reader=_daemon),
        "evict_bare_pods": values.flag,
        "cancel": values.flag,
    },
    "removal": {
        "target": _targets,
        "replacement": _NODE,
        "shrink": values.flag,
        "decommission": values.flag,
        "powered_off": values.names,
        "abandon_volumes": values.flag,
        "evict_bare_pods": values.flag,
        "cancel": values.flag,
    },
    "adopt": {"cancel": values.flag},
    "defrag": {},
    "renew": {},
    "rotate": {
        "what": values.set_of(values.choice(*KEYS)),
        "confirm": values.optional(values.text),
        "evict_bare_pods": values.flag,
    },
    "restore": {
        "snapshot": values.optional(values.text),
        "confirm": values.optional(values.text),
        "powered_off": values.names,
        "record_only": values.flag,
        "key": values.optional(_key_file),
    },
    "reset": {"confirm": values.optional(values.text), "powered_off": values.names},
}
# Not an argument: Salt lays it over the stored pillar.
OVERRIDE = "saltern"


def read(flow: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that say something. False and empty ones are left out."""
    readers = _READERS[flow]
    written = {str(key): value for key, value in given.items() if key != OVERRIDE}
    problems = values.Problems(
        f"{flow} takes no argument {values.show(key)}. "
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
    if flow == "removal" and not parsed.get("target"):
        example = commands.orchestrate(flow, target="NODE")
        raise Refused("removal needs a target.", "Name it on the command line:", example)
    if flow == "restore" and not (parsed.get("snapshot") or parsed.get("record_only")):
        example = commands.orchestrate(flow, snapshot="latest")
        advice = "Give `survivor`, `latest`, a name or a path:"
        raise Refused("restore needs a snapshot.", advice, example)
    if parsed.get("record_only") and parsed.get("snapshot") == SURVIVOR:
        raise Refused("record_only leaves etcd's data alone.", "Leave out snapshot.")
    if parsed.get("record_only") and parsed.get("powered_off"):
        raise Refused("record_only stops nothing.", "Leave out powered_off.")
    if "only" in written and not parsed["only"]:
        raise Refused("only is empty.", "Name nodes or roles, or leave it out to update them all.")
    if "what" in written and not parsed["what"]:
        raise Refused("what is empty.", f"Name any of {listed(KEYS)}, or leave it out for all.")
    return {key: value for key, value in parsed.items() if value}


def targets_of(arguments: Mapping[str, Any]) -> list[str]:
    target = arguments.get("target", [])
    return [target] if isinstance(target, str) else list(target)
