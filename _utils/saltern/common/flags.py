"""How a daemon's flags combine: Saltern's own, then the cluster's `extra_args`, then a pool's."""

import contextlib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import yaml

from saltern.common import paths

# A list is a repeated flag, and None drops one.
Flags = Mapping[str, str | list[str] | None]
Section = Mapping[str, Any]  # one daemon's settings, with its `extra_args` and `files`

# Lists between commas. A later layer adds to them, and so turns nothing off by leaving it out.
LISTS = frozenset(
    {
        *("authorization-mode", "enable-admission-plugins", "disable-admission-plugins"),
        *("requestheader-allowed-names", "requestheader-extra-headers-prefix"),
        *("requestheader-group-headers", "requestheader-username-headers"),
        *("feature-gates", "runtime-config", "node-labels", "register-with-taints"),
        *("kube-reserved", "system-reserved"),
    }
)


def merged(base: Flags, over: Flags) -> dict[str, str | list[str] | None]:
    combined = {**base, **over}
    for name in LISTS & base.keys() & over.keys():
        if over[name] is not None:
            later = items(over, name)
            given = set(map(_identity, later))
            kept = [item for item in items(base, name) if _identity(item) not in given]
            combined[name] = ",".join([*kept, *later])
    return combined


def each(flags: Flags, name: str) -> list[str]:
    """The flag's values, one for each time that it is given."""
    value = flags.get(name)
    return [] if value is None else [value] if isinstance(value, str) else value


def last(flags: Flags, name: str) -> str | None:
    """The last value, which is the one that counts for a flag that takes only one."""
    return next(reversed(each(flags, name)), None)


def items(flags: Flags, name: str) -> list[str]:
    """The items of a flag that takes a comma-separated list."""
    parts = (part.strip() for value in each(flags, name) for part in value.split(","))
    return list(filter(None, parts))


def is_false(flags: Flags, name: str) -> bool:
    """As Go reads a boolean."""
    return str(last(flags, name)).lower() in ("false", "f", "0")


def file_named(section: Section, value: str) -> str | None:
    """Which of the daemon's `files` a flag's value names, by name or by its path on nodes."""
    path = PurePosixPath(value)
    is_own = value == path.name or path.match(paths.user_file("*", "*"))
    return path.name if is_own and path.name in section["files"] else None


def document(section: Section, name: str) -> tuple[str, dict[str, Any]] | None:
    """The name and data of the file that a flag names, if it is a YAML mapping in `files`."""
    if file := file_named(section, last(section["extra_args"], name) or ""):
        with contextlib.suppress(yaml.YAMLError):
            data = yaml.safe_load(section["files"][file])
            return (file, data) if isinstance(data, dict) else None
    return None


def _identity(item: str) -> tuple[str, str]:
    """The part of NAME, KEY=VALUE or KEY=VALUE:EFFECT by which a later item replaces it."""
    pair, _, effect = item.partition(":")
    return pair.partition("=")[0], effect
