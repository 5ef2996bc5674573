"""Checking a wait's arguments. A parser returns the value or raises `InvalidInput`."""

import math
from collections.abc import Callable
from typing import TypeVar, cast

from saltern.common.errors import InvalidInput

T = TypeVar("T")

LONGEST_WAIT = 365 * 24 * 3600


class Arguments:
    """Collects every problem and raises them together as the `with` block ends.

    A refused argument reads as `None` until then, so only store values inside the block.
    """

    def __init__(self) -> None:
        self.problems: list[str] = []

    def __enter__(self) -> "Arguments":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self.problems and error_type is None:
            raise InvalidInput(self.problems)

    def required(self, name: str, value: object, parse: Callable[[object], T]) -> T:
        try:
            return parse(value)
        except InvalidInput as error:
            self.problems.append(f"{name}: {error}")
            return cast(T, None)

    def optional(self, name: str, value: object, parse: Callable[[object], T]) -> T | None:
        return None if value is None else self.required(name, value, parse)


def text(value: object) -> str:
    # The value may be a secret, so only its type is named.
    if not isinstance(value, str):
        raise InvalidInput(f"must be text, not {type(value).__name__}")
    if not value:
        raise InvalidInput("must not be empty")
    return value


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"must be true or false, not {value!r}")
    return value


def seconds(value: object) -> float:
    number = _number(value)
    if not 0 < number <= LONGEST_WAIT:
        raise InvalidInput(f"must be a number of seconds, above 0 and within a year, not {value!r}")
    return number


def whole_number(value: object, lowest: int = 1, highest: int = 1_000_000) -> int:
    number = _number(value)
    if not (lowest <= number <= highest and number.is_integer()):
        raise InvalidInput(f"must be a whole number from {lowest} to {highest}, not {value!r}")
    return int(number)


def _number(value: object) -> float:
    """Read `5` or `"5"`. Anything else is NaN, which lies in no range."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan
