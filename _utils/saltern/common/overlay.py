"""Lay one configuration over another: the user's over Saltern's, a pool's over the cluster's."""

from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import flags
from saltern.common.model import Settings


def laid_over(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge at every depth. Any other value replaces, and None does too."""
    merged = dict(base)
    for key, value in over.items():
        are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = laid_over(base[key], value) if are_mappings else value
    return merged


def without_nulls(data: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_nulls(value) if isinstance(value, Mapping) else value
        for key, value in data.items()
        if value is not None
    }


def leaves(data: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value that is no mapping, with the keys that lead to it."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from leaves(value, *above, key)
        else:
            yield (*above, key), value


def section(settings: Settings, name: str, pool: str | None) -> flags.Section:
    """A daemon's settings, as a node in that pool has them."""
    own: flags.Section = settings[name]
    if not (pooled := settings["pools"].get(pool, {}).get(name)):
        return own
    merged = laid_over(own, pooled)
    if "extra_args" in pooled:
        merged["extra_args"] = flags.merged(own["extra_args"], pooled["extra_args"])
    return merged
