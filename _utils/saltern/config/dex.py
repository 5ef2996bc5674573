"""Dex's connectors, clients and users. They hold secrets, so no message shows any part of them."""

import re
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from saltern.config import formats, values
from saltern.errors import InvalidInput

T = TypeVar("T")
Entry = dict[str, Any]


def _discreet(reader: values.Reader[T], expected: str) -> values.Reader[T]:
    def read(key: str, value: object) -> T:
        try:
            return reader(key, value)
        except InvalidInput:
            verb = "is required:" if value is None else "must be"
            raise InvalidInput(f"{key}: {verb} {expected}.") from None

    return read


_line = _discreet(values.text, "one line of text")
_mapping = _discreet(values.mapping, "a mapping with text keys")
_USER: Mapping[str, values.Reader[Any]] = {
    "email": _discreet(values.matching(r"[^@\s]+@[^@\s]+", ""), "an email address"),
    "groups": _discreet(values.set_of(values.text), "a list of names"),
    "hash": _discreet(
        values.matching(r"\$2[abxy]?\$[0-9]{2}\$[./A-Za-z0-9]{53}", ""),
        "a bcrypt hash of 60 characters, as `htpasswd -nBC 10 USER` prints after the colon",
    ),
    "user_id": values.optional(_line),
    "username": _line,
}


def _passed_through(*required: str) -> values.Reader[Entry]:
    def read(key: str, value: object) -> Entry:
        entry: Entry = formats.plain(key, _mapping(key, value))
        problems = values.Problems()
        for name in required:
            entry[name] = problems.read(_line, f"{key}.{name}", entry.get(name))
        problems.raise_any()
        return entry

    return read


def _user(key: str, value: object) -> Entry:
    given = _mapping(key, value)
    problems = values.Problems()
    for name in given:
        if name not in _USER:
            # Without the space after its colon, `hash:SECRET` is all key.
            shown = f" '{name}'" if re.fullmatch(r"[A-Za-z_]{1,16}", name) else ""
            problems.append(f"{key}: unknown key{shown}. {values.suggestion(name, _USER)}")
    user = {
        name: problems.read(reader, f"{key}.{name}", given.get(name))
        for name, reader in _USER.items()
    }
    problems.raise_any()
    derived = str(uuid.uuid5(uuid.NAMESPACE_URL, f"mailto:{user['email']}".lower()))
    return {**user, "user_id": user["user_id"] or derived}


def _entries(
    reader: values.Reader[Entry], unique: Mapping[str, Callable[[str], str]]
) -> values.Reader[list[Entry]]:
    def read(key: str, value: object) -> list[Entry]:
        if value is not None and not isinstance(value, list | tuple):
            raise InvalidInput(f"{key}: must be a list. Start each entry with '- '.")
        entries = values.list_of(reader)(key, value)
        problems = values.Problems()
        for field, fold in unique.items():
            seen: dict[str, int] = {}
            for index, entry in enumerate(entries):
                first = seen.setdefault(fold(entry[field]), index)
                if first != index:
                    problems.append(f"{key}[{index}]: has the same {field} as {key}[{first}].")
        problems.raise_any()
        return entries

    return read


connectors = _entries(_passed_through("type", "id", "name"), {"id": str})
clients = _entries(_passed_through("id"), {"id": str})
static_users = _entries(_user, {"email": str.lower, "user_id": str})
groups = values.mapping_of(
    values.text, values.set_of(values.matching(r"[^/%]+", "the name of a ClusterRole"))
)
