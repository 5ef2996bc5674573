"""What an update or a bootstrap would change. Only keys are named: values may be secrets."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltern import components
from saltern.observe.state import ObservedState
from saltern.record.rendering import Renderer, topology_of


def settings(observed: ObservedState) -> list[str]:
    """The pillar's keys that wait for an update."""
    state, pillar = observed.state, observed.pillar
    held = (each for node in state.nodes for each in observed.record.assigned(node).values())
    in_use = {state.settings_id, *(assignment.settings_id for assignment in held)}
    keys = {key for used in in_use for key in _differing(state.all_settings[used], pillar.settings)}
    for name, entry in state.nodes.items():
        if name in pillar.nodes and entry.node.roles:
            written = replace(pillar.nodes[name], roles=entry.node.roles)
            keys.update(_differing(vars(entry.node), vars(written), f"nodes.{name}."))
    return sorted(keys)


def templates(observed: ObservedState) -> list[str]:
    """The components that this release renders differently from the one that set them up."""
    record, found = observed.record, set[str]()
    renderer = Renderer(
        record.state, record.keyring, topology_of(record.state), observed.pillar.options
    )
    # A node with no roles yet is a replacement, which is set up for those that it will have.
    for node in record.state.nodes.keys() - record.state.reserved.keys() - record.state.leaving:
        assigned = record.assigned(node)
        specs = renderer.specs(node, {name: each.settings_id for name, each in assigned.items()})
        found.update(
            name
            for name, spec in specs.items()
            if components.ALL[name].kept(assigned[name].spec, spec) != spec
        )
    return [name for name in components.ALL if name in found]


def new_roles(observed: ObservedState) -> list[str]:
    """The nodes whose roles in the pillar wait for a bootstrap."""
    had = {name: entry.node.roles for name, entry in observed.state.nodes.items()}
    wanted = observed.state.wanted_by(observed.pillar)
    return sorted(name for name, node in wanted.items() if node.roles - had.get(name, frozenset()))


def role_keys(observed: ObservedState) -> list[str]:
    return [f"nodes.{name}.roles" for name in new_roles(observed)]


def _differing(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in old.keys() | new.keys():
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from _differing(before, after, f"{prefix}{key}.")
        elif before != after:
            yield prefix + key
