"""Readers for values that YAML has already parsed.

A reader takes a key, for its messages, and a value. It returns the value's one meaning or raises
InvalidInput.
"""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from saltern.common.errors import InvalidInput
from saltern.common.wording import listed

T = TypeVar("T")
Reader = Callable[[str, object], T]

MAX_TEXT = 4096
_SHOWN = 80
_TRUE = ("true", "yes", "on", "y", "1")
_FALSE = ("false", "no", "off", "n", "0")


class Number(int):
    """A whole number with its spelling, from a loader that keeps it. Salt's does not."""

    written: str


class Problems(list[str]):
    """Collects what is wrong, so that one run reports all of it."""

    def read(self, reader: Reader[T], key: str, value: object) -> T | None:
        try:
            return reader(key, value)
        except InvalidInput as error:
            self.extend(error.problems)
            return None

    def raise_any(self) -> None:
        if self:
            raise InvalidInput(self)


def show(value: object) -> str:
    """A value for a message: short, on one line, and never the contents of a collection."""
    if value is None:
        return "an empty value"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return repr(value if len(value) <= _SHOWN else value[:_SHOWN] + "...")
    if isinstance(value, int | float):
        return str(value) if abs(value) < 1e20 else "a huge number"
    if isinstance(value, Mapping):
        return "a mapping"
    return "a list" if isinstance(value, list | tuple) else f"a {type(value).__name__} value"


def some(words: Sequence[str], most: int = 8) -> str:
    """Names for a message: 'a, b and c', or the first few and a count."""
    return listed((child("", word) for word in words), most)


def child(key: str, name: str) -> str:
    """The dotted key of an entry in a mapping."""
    part = name if name and name.isprintable() and len(name) <= _SHOWN else show(name)
    return f"{key}.{part}" if key else part


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:_SHOWN].lower(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggestion(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known word, or all of them when none is near."""
    close = nearest(word, known)
    return f"Did you mean '{close}'?" if close else f"Choose from: {', '.join(sorted(known))}."


def did_you_mean(name: str, known: Collection[str]) -> str:
    """For nodes, which are too many to list. Empty when none is near."""
    close = nearest(name, known)
    return f"Did you mean {close}?" if close else ""


def unknown_keys(key: str, given: Iterable[str], known: Collection[str]) -> list[str]:
    return [
        f"{child(key, name)}: unknown key. {suggestion(name, known)}"
        for name in given
        if name not in known
    ]


def flag(key: str, value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int) else None
    if word not in _TRUE + _FALSE:
        raise InvalidInput(f"{key}: {show(value)} is unclear. Write true or false.")
    return word in _TRUE


def require_spelling(key: str, value: object) -> None:
    """YAML reads 01, 0x1 and 0_1 all as 1, and 1:30 as 90."""
    if isinstance(value, Number) and value.written != str(value):
        raise InvalidInput(
            f"{key}: YAML reads {value.written[:_SHOWN]} as the number {show(value)}. "
            "Put it in quotes."
        )


def verbatim(key: str, value: object) -> str:
    """One line of text, as written. A float or a boolean has lost its spelling, and is refused."""
    if isinstance(value, bool | float):
        kind = "boolean" if isinstance(value, bool) else "number"
        raise InvalidInput(f"{key}: YAML read this as the {kind} {show(value)}. Put it in quotes.")
    if value is None:
        raise InvalidInput(f"{key}: has no value. Give it one, or delete it.")
    if not isinstance(value, str | int):
        raise InvalidInput(f"{key}: expected text, not {show(value)}.")
    require_spelling(key, value)
    written = str(value)
    if len(written) > MAX_TEXT:
        raise InvalidInput(f"{key}: is longer than the limit of {MAX_TEXT} characters.")
    if not written.isprintable():
        raise InvalidInput(
            f"{key}: {show(written)} holds a line break, a control character or an invisible "
            "one. Remove it."
        )
    return written


def text(key: str, value: object) -> str:
    """One line of text that is not empty, without the space around it."""
    written = verbatim(key, value.strip() if isinstance(value, str) else value)
    if not written:
        raise InvalidInput(f"{key}: is empty. Give it a value.")
    return written


def matching(pattern: str, expected: str) -> Reader[str]:
    compiled = re.compile(pattern)

    def read(key: str, value: object) -> str:
        written = text(key, value)
        if not compiled.fullmatch(written):
            raise InvalidInput(f"{key}: {show(written)} is not {expected}.")
        return written

    return read


def choice(*known: str, aliases: Mapping[str, str] | None = None) -> Reader[str]:
    """One of a few words, in any case."""
    meanings = {**{word: word for word in known}, **(aliases or {})}

    def read(key: str, value: object) -> str:
        word = text(key, value) if isinstance(value, str) else show(value)
        if word.lower() not in meanings:
            close = nearest(word, meanings)
            advice = suggestion(meanings[close] if close else word, known)
            raise InvalidInput(f"{key}: {show(value)} is not known. {advice}")
        return meanings[word.lower()]

    return read


def integer(least: int, most: int) -> Reader[int]:
    def read(key: str, value: object) -> int:
        number = value
        if isinstance(value, str | float) and (
            digits := re.fullmatch(r"([0-9]{1,18})(?:\.0)?", str(value).strip())
        ):
            number = int(digits[1])
        if isinstance(number, bool) or not isinstance(number, int) or not least <= number <= most:
            raise InvalidInput(
                f"{key}: expected a whole number from {least} to {most}, not {show(value)}."
            )
        return int(number)

    return read


def optional(reader: Reader[T]) -> Reader[T | None]:
    return lambda key, value: None if value is None or value == "" else reader(key, value)


def list_of(reader: Reader[T]) -> Reader[list[T]]:
    def read(key: str, value: object) -> list[T]:
        if value is None:
            return []
        if not isinstance(value, list | tuple):
            raise InvalidInput(f"{key}: expected a list, not {show(value)}.")
        problems = Problems()
        items = [problems.read(reader, f"{key}[{i}]", item) for i, item in enumerate(value)]
        problems.raise_any()
        return [item for item in items if item is not None]

    return read


def names(key: str, value: object, reader: Reader[str] = text) -> list[str]:
    """A list of names, one name, or names between commas: in order, without repeats."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    elif isinstance(value, int | float):
        value = [value]
    return list(dict.fromkeys(list_of(reader)(key, value)))


def set_of(reader: Reader[str]) -> Reader[list[str]]:
    """Names whose order means nothing."""
    return lambda key, value: sorted(names(key, value, reader))


def mapping(key: str, value: object) -> dict[str, Any]:
    """A mapping with text keys, in sorted order. An empty value is an empty mapping."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{key}: expected a mapping of keys to values, not {show(value)}.")
    problems = Problems()
    entries: dict[str, Any] = {}
    for name, item in value.items():
        if isinstance(name, bool) or not isinstance(name, str | int):
            problems.append(f"{key}: YAML read a key as {show(name)}. Put the key in quotes.")
        elif problems.read(_key, key, name) in entries:
            problems.append(f"{child(key, str(name))}: is given twice. Keep one.")
        else:
            entries[str(name)] = item
    problems.raise_any()
    return dict(sorted(entries.items()))


def _key(key: str, name: object) -> str:
    require_spelling(key, name)
    return str(name)


def fields(readers: Mapping[str, Reader[Any]]) -> Reader[dict[str, Any]]:
    """A mapping with these keys, all optional. One that is left out stays out."""

    def read(key: str, value: object) -> dict[str, Any]:
        given = mapping(key, value)
        problems = Problems(unknown_keys(key, given, readers))
        found = {
            name: problems.read(readers[name], f"{key}.{name}", item)
            for name, item in given.items()
            if name in readers
        }
        problems.raise_any()
        return found

    return read


def discreet(reader: Reader[T], expected: str) -> Reader[T]:
    """Wrap a reader of secrets, so that its errors show no part of the value."""

    def read(key: str, value: object) -> T:
        try:
            return reader(key, value)
        except InvalidInput:
            verb = "is required:" if value is None else "must be"
            quotes = " Put it in quotes." * isinstance(value, int | float)
            raise InvalidInput(f"{key}: {verb} {expected}.{quotes}") from None

    return read


def mapping_of(read_name: Reader[str], read_item: Reader[T]) -> Reader[dict[str, T]]:
    def read(key: str, value: object) -> dict[str, T]:
        problems = Problems()
        entries: dict[str, T] = {}
        for written, given in mapping(key, value).items():
            name = problems.read(read_name, key, written)
            known = len(problems)
            item = problems.read(read_item, child(key, written), given)
            if name in entries:
                problems.append(f"{child(key, name)}: is given twice. Keep one.")
            elif name is not None and len(problems) == known:
                entries[name] = cast(T, item)
        problems.raise_any()
        return dict(sorted(entries.items()))

    return read
