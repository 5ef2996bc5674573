"""Judging an HTTP answer."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from saltern.common.errors import InvalidInput, NotYet
from saltern.node.waits.arguments import text, whole_number

BODY_LIMIT = 1024 * 1024


@dataclass(frozen=True)
class Answer:
    status: int
    location: str | None
    body: str
    truncated: bool


@dataclass(frozen=True)
class Expectation:
    statuses: tuple[int, ...]
    match: str | None
    json: dict[str, Any] | None

    def judge(self, answer: Answer, quote: Callable[[str], str]) -> str:
        """Describe a good answer or raise `NotYet`. The server's words pass through `quote`."""
        seen = f"status {answer.status}"
        if answer.status not in self.statuses:
            fault = f"not {' or '.join(map(str, self.statuses))}"
        elif self.match is not None and self.match not in answer.body:
            where = "the first 1 MiB of the body" if answer.truncated else "the body"
            fault = f"but {where} lacks '{quote(self.match)}'"
        elif difference := self._json_fault(answer, quote):
            fault = f"but {difference}"
        else:
            return seen
        raise NotYet(f"{seen}, {fault}. Body: {quote(answer.body) or '(empty)'}")

    def _json_fault(self, answer: Answer, quote: Callable[[str], str]) -> str | None:
        if self.json is None:
            return None
        if answer.truncated:
            return "the body is over 1 MiB, too long to read as JSON"
        try:
            document = json.loads(answer.body.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return "the body is not JSON"
        difference = _difference(self.json, document, "json")
        return difference and quote(difference)


def _difference(wanted: object, found: object, path: str) -> str | None:
    """The first way in which `found` does not contain `wanted`."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key, value in wanted.items():
            if key not in found:
                return f"{path}.{key} is missing"
            if difference := _difference(value, found[key], f"{path}.{key}"):
                return difference
        return None
    if isinstance(wanted, list) and isinstance(found, list):
        for item in wanted:
            if all(_difference(item, candidate, path) for candidate in found):
                return f"{path} has no item like {json.dumps(item)}"
        return None
    # In Python, True == 1.
    if wanted == found and isinstance(wanted, bool) == isinstance(found, bool):
        return None
    return f"{path} is {json.dumps(found)}, not {json.dumps(wanted)}"


def parse_statuses(value: object) -> tuple[int, ...]:
    codes = value if isinstance(value, list | tuple) else [value]
    if not codes:
        raise InvalidInput("must name at least one code")
    return tuple(whole_number(code, 100, 599) for code in codes)


def parse_match(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"must be text, not {type(value).__name__}; put it in quotes")
    return text(value)


def parse_json(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"must be a mapping, not {type(value).__name__}")
    try:
        # The round trip makes YAML's numeric keys text, as they are in any JSON body.
        return dict(json.loads(json.dumps(dict(value), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"holds a value that JSON cannot: {error}") from None
