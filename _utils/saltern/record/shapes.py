"""The record's dataclasses as JSON, and a check that what was read fits their annotations."""

import functools
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints


def as_json(value: object, indent: int | None = None) -> str:
    """Several times as fast as `asdict`, which copies everything. `indent` is slow too."""
    return json.dumps(value, default=_plain, indent=indent)


def require_shape(value: object) -> None:
    """Raises TypeError, naming the first field that holds something else."""
    kind: type = type(value)
    for name, hint in _hints(kind).items():
        if not _fits(getattr(value, name), hint):
            raise TypeError(f"its {name} is not what a {kind.__name__} holds")


def _plain(value: Any) -> object:
    if isinstance(value, frozenset):
        return sorted(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return True
    if kind is UnionType:
        return any(_fits(value, part) for part in parts)
    if not isinstance(value, kind) or (parts and isinstance(value, str)):
        return False
    if is_dataclass(value):
        require_shape(value)
    if not parts:
        return True
    items, part = (value.values(), parts[1]) if isinstance(value, Mapping) else (value, parts[0])
    return all(_fits(item, part) for item in items)
