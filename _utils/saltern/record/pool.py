"""Thousands of workers have nearly equal specs and facts. Keep one copy of what repeats."""

import sys
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

T = TypeVar("T")


class Pool:
    def __init__(self) -> None:
        self._last: dict[str, Any] = {}

    def shared(self, kind: str, value: T) -> T:
        """An equal value, built where it can be from the parts of the last one of that kind."""
        equal: T = _like(value, self._last.get(kind, value))
        self._last[kind] = equal
        return equal


def _like(value: Any, model: Any) -> Any:
    if value == model:
        return model
    if is_dataclass(kind := type(value)) and isinstance(model, kind):
        # Not `vars`, which would leave a dict on every model.
        names = [field.name for field in fields(kind)]
        return kind(**{name: _like(getattr(value, name), getattr(model, name)) for name in names})
    if isinstance(value, dict) and isinstance(model, dict):
        return {sys.intern(key): _like(item, model.get(key)) for key, item in value.items()}
    return value
