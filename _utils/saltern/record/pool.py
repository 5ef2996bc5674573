"""Thousands of workers have specs that are equal, or nearly so. Keep one copy of what repeats."""

import sys
from typing import Any

from saltern.components.spec import Spec


class Pool:
    def __init__(self) -> None:
        self._last: dict[str, Spec] = {}

    def shared(self, component: str, spec: Spec) -> Spec:
        """An equal spec, built where it can be from the parts of that component's last one."""
        self._last[component] = _like(spec, self._last.get(component, spec))
        return self._last[component]


def _like(value: Any, model: Any) -> Any:
    if value == model:
        return model
    if isinstance(value, Spec):
        return Spec(**_like(vars(value), vars(model)))
    if isinstance(value, dict) and isinstance(model, dict):
        return {sys.intern(key): _like(item, model.get(key)) for key, item in value.items()}
    return value
