"""Text that is written in the pillar, or named there by a `salt://` URL.

Such a file is read with the pillar, and its text is what is recorded. So a replacement gets what
the other nodes have, and an edit is a change like any other.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from saltern.common.errors import InvalidInput
from saltern.config import formats, values

SCHEME = "salt://"
MAX_BYTES = 8 * 2**20
MAX_TOTAL_BYTES = 16 * 2**20  # every copy of the record holds them
_ODD_LINE_BREAK = re.compile(r"[\v\f\x1c-\x1e\x85\u2028\u2029]")

# A file's content by its path on the file server, or None if there is none.
Fetch = Callable[[str], bytes | None]


@dataclass(frozen=True)
class Source:
    key: str
    url: str
    reader: values.Reader[str]  # of its bytes


def text_or_url(own: values.Reader[str]) -> values.Reader[str | Source]:
    def reader(key: str, value: object) -> str:
        if odd := _ODD_LINE_BREAK.search(str(value)):
            raise InvalidInput(
                f"{key}: holds the character U+{ord(odd[0]):04X}, which Salt would write as a "
                "line break. Remove it."
            )
        return own(key, value)

    def read(key: str, value: object) -> str | Source:
        if not isinstance(value, str):
            raise InvalidInput(f"{key}: expected text or a {SCHEME} URL, not {values.show(value)}.")
        if not value.strip().startswith(SCHEME):
            return reader(key, formats.plain(key, value))
        url = checked_url(key, values.text(key, value))
        return Source(key, url, lambda where, content: reader(where, _decoded(where, content)))

    return read


def checked_url(key: str, url: str) -> str:
    if {"", ".."} & set(url.removeprefix(SCHEME).split("/")):
        raise InvalidInput(f"{key}: {values.show(url)} is not the URL of a file.")
    return url


def is_unread(text: str) -> bool:
    return text.startswith(SCHEME)


@dataclass
class Resolver:
    """A file that cannot be used keeps its URL. It must not stop the removal of a dead node."""

    fetch: Fetch | None
    obstacles: values.Problems = field(default_factory=values.Problems)
    warnings: list[str] = field(default_factory=list)
    _total: int = 0

    def resolved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.resolved(item) for key, item in value.items()}
        if not isinstance(value, Source):
            return value
        if self.fetch is None:
            self.warnings.append(f"{value.key}: {value.url} is not checked without --file-root.")
            return value.url
        if self._total > MAX_TOTAL_BYTES:
            return value.url
        where, content = f"{value.key}: {value.url}", self.fetch(value.url.removeprefix(SCHEME))
        if problem := self._problem(content):
            self.obstacles.append(f"{where}: {problem}")
            return value.url
        read = self.obstacles.read(value.reader, where, content)
        return value.url if read is None else read

    def _problem(self, content: bytes | None) -> str:
        if content is None:
            return "the file server has no such file."
        self._total += len(content)
        if len(content) > MAX_BYTES:
            return f"is larger than the limit of {MAX_BYTES >> 20} MiB."
        if self._total > MAX_TOTAL_BYTES:
            return f"brings the pillar's files past their limit of {MAX_TOTAL_BYTES >> 20} MiB."
        return ""


def _decoded(key: str, content: object) -> str:
    try:
        return cast(bytes, content).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise InvalidInput(f"{key}: is not UTF-8 text. Save it as UTF-8.") from None
