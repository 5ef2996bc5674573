"""A daemon's `files`. They may hold secrets, so no message shows any part of them."""

import json
from collections.abc import Mapping

from saltern.config import formats, sources, values

_name = values.matching(
    r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}",
    "a file's name, with no directory: letters, digits, '.', '_' and '-'",
)
_text = sources.text_or_url(lambda key, value: str(value))


def _content(key: str, value: object) -> str | sources.Source:
    if isinstance(value, Mapping):
        value = json.dumps(formats.plain(key, value), indent=2, ensure_ascii=False) + "\n"
    return _text(key, value)


def read(key: str, value: object) -> dict[str, str | sources.Source]:
    given = values.discreet(values.mapping, "a mapping of names to contents")(key, value)
    return values.mapping_of(_name, _content)(key, given)
