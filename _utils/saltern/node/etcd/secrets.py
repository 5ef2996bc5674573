"""Which key has encrypted each Secret, as etcd stores it. No value leaves this module."""

import base64
from collections.abc import Collection, Iterator

from saltern.common.deadline import Deadline
from saltern.node.etcd.client import Connection

PLAIN = "identity"  # stands for the prefix of a Secret that is not encrypted
_FIRST, _END = b"/registry/secrets/", b"/registry/secrets0"
_PAGE = 50  # each may have a megabyte


def encrypted_otherwise(connection: Connection, key_name: str, deadline: Deadline) -> list[str]:
    """NAMESPACE/NAME of each Secret that the key `key_name` cannot read."""
    prefix = f"k8s:enc:secretbox:v1:{key_name}:".encode()
    return [
        key.removeprefix(_FIRST).decode()
        for key, value in _stored(connection, deadline)
        if not value.startswith(prefix)
    ]


def stored_with(connection: Connection, prefixes: Collection[str], deadline: Deadline) -> list[str]:
    """NAMESPACE/NAME of each Secret whose stored value has one of these prefixes."""
    encrypted = tuple(prefix.encode() for prefix in prefixes if prefix != PLAIN)
    return [
        key.removeprefix(_FIRST).decode()
        for key, value in _stored(connection, deadline)
        if value.startswith(encrypted) or (PLAIN in prefixes and not value.startswith(b"k8s:enc:"))
    ]


def _stored(connection: Connection, deadline: Deadline) -> Iterator[tuple[bytes, bytes]]:
    start, has_more = _FIRST, True
    while has_more:
        span = {"key": _text(start), "range_end": _text(_END), "limit": _PAGE}
        page = connection.call(connection.endpoints[0], "kv/range", span, deadline.remaining)
        for pair in page.get("kvs", ()):
            yield (key := base64.b64decode(pair["key"])), base64.b64decode(pair["value"])
            start = key + b"\0"
        has_more = page.get("more", False)


def _text(key: bytes) -> str:
    return base64.b64encode(key).decode()
