"""Making URLs and servers' words fit to print."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote, unquote_plus

MASK = "***"
# Masking a value such as the `1` of `?verbose=1` would garble every answer.
SHORTEST_SECRET = 4


def redact_url(url: object) -> str:
    """Hide the user, password, query values and fragment, even in a malformed URL."""
    if not isinstance(url, str):
        return MASK
    scheme, rest = re.findall(r"(?s)^([A-Za-z][\w+.-]*://)?(.*)", url)[0]
    authority = re.split(r"[/?#]", rest)[0]
    _, at, host = authority.rpartition("@")
    if not re.fullmatch(r"(\[[^\]]*\]|[^:]*)(:\d+)?", host) and "@" in rest:
        rest = f"{MASK}@{rest.rpartition('@')[2]}"  # A password that holds a bare / ? or #.
    elif at:
        rest = f"{MASK}@{host}{rest[len(authority) :]}"
    path, _, query = rest.partition("#")[0].partition("?")
    fields = [
        f"{field.partition('=')[0]}={MASK}" if re.match(r"[^=]*=[^=]", field) else MASK
        for field in query.split("&")
    ]
    return f"{scheme}{path}?{'&'.join(fields)}" if query else f"{scheme}{path}"


def printable(words: str, limit: int = 200) -> str:
    """One short line that cannot move a terminal's cursor."""
    line = " ".join(words[: limit * 10].split())
    shown = "".join(letter if letter.isprintable() else "?" for letter in line[:limit])
    return f"{shown}..." if len(line) > limit else shown


class Secrets:
    """Values that another program may repeat, such as a server in its answer to a request."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings = {
            spelling
            for value in values
            # The parts cover the token of "Bearer TOKEN" and the values in a Cookie header.
            for part in (value, *re.split(r"[\s;=]+", value)[1:])
            for plain in (part, unquote(part), unquote_plus(part))
            for spelling in (plain, quote(plain, safe=""), json.dumps(plain)[1:-1])
            if len(plain) >= SHORTEST_SECRET
        }
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def mask(self, words: str) -> str:
        for secret in self._longest_first:
            words = words.replace(secret, MASK)
        return words

    def quote(self, words: str) -> str:
        return printable(self.mask(words))
