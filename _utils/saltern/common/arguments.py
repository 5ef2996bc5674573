"""Checks of a state's arguments. YAML and Salt's command line can deliver any type."""

import threading
from pathlib import Path

from saltern.common.errors import InvalidInput


def text(argument: str, value: object) -> str:
    # A number is not turned back into text: YAML has already read 0123 as 83, and 1_0 as 10.
    if not isinstance(value, str) or not value:
        raise InvalidInput(f"{argument} must be text (quote it in YAML), not {value!r}")
    return value


def texts(argument: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        raise InvalidInput(f"{argument} must be a list, not {value!r}")
    return [text(f"each of {argument}", item) for item in value]


def absolute_path(argument: str, value: object) -> Path:
    path = Path(text(argument, value))
    if not path.is_absolute():
        raise InvalidInput(f"{argument} must be an absolute path, not {value!r}")
    return path


def flag(argument: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{argument} must be true or false, not {value!r}")
    return value


def count(argument: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InvalidInput(f"{argument} must be a whole number from 1 up, not {value!r}")
    return value


def seconds(argument: str, value: object) -> float:
    is_number = not isinstance(value, bool)
    if not (is_number and isinstance(value, int | float) and 0 < value < threading.TIMEOUT_MAX):
        raise InvalidInput(f"{argument} must be a number of seconds above 0, not {value!r}")
    return value
