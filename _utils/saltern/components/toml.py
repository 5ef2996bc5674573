"""Write TOML. Python only reads it, and a master that runs a checkout has no other library."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common.quoting import to_json


def document(data: Mapping[str, Any]) -> str:
    return "".join(f"{line}\n" for line in ("# Managed by Saltern.", *_table(data)))


def _table(data: Mapping[str, Any], *path: str) -> Iterator[str]:
    tables = {key: value for key, value in data.items() if isinstance(value, Mapping)}
    if path and (not data or data.keys() - tables.keys()):
        yield from ("", f"[{'.'.join(map(_key, path))}]")
    indent = "  " if path else ""
    yield from (indent + _pair(*pair) for pair in data.items() if pair[0] not in tables)
    for key, table in tables.items():
        yield from _table(table, *path, key)


def _pair(key: str, value: object) -> str:
    return f"{_key(key)} = {_value(value)}"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(_pair(*pair) for pair in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return to_json(value)  # TOML's scalars are JSON's
