"""Where the pillar is ahead of the record. Only keys are named: values may be secrets."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltern.checks import inventory
from saltern.observe.state import ObservedState


def for_update(observed: ObservedState) -> list[str]:
    state, pillar = observed.state, observed.pillar
    held = (it for node in state.nodes for it in observed.record.assigned(node).values())
    in_use = {state.settings_id, *(assignment.settings_id for assignment in held)}
    keys = {key for it in in_use for key in _differing(state.all_settings[it], pillar.settings)}
    for name, entry in state.nodes.items():
        if name in pillar.nodes and entry.node.roles:
            written = replace(pillar.nodes[name], roles=entry.node.roles)
            keys.update(_differing(vars(entry.node), vars(written), f"nodes.{name}."))
    return sorted(keys)


def for_bootstrap(observed: ObservedState) -> list[str]:
    had = {name: entry.node.roles for name, entry in observed.state.nodes.items()}
    wanted = inventory.wanted(observed.pillar, observed.state)
    return sorted(
        f"nodes.{name}.roles"
        for name, it in wanted.items()
        if it.roles - had.get(name, frozenset())
    )


def _differing(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in old.keys() | new.keys():
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from _differing(before, after, f"{prefix}{key}.")
        elif before != after:
            yield prefix + key
