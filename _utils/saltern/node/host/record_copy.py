"""This node's sealed copy of the record: a line of JSON that labels it, and then an age file."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltern.common import atomic, paths
from saltern.common.errors import SalternError
from saltern.node.host import facts

_FORMAT = 1


def join(label: Mapping[str, Any], sealed: bytes) -> bytes:
    return json.dumps({"format": _FORMAT, "label": label}).encode() + b"\n" + sealed


def split(copy: bytes) -> tuple[dict[str, Any] | None, bytes]:
    """The label is None if the copy is damaged."""
    line, _, sealed = copy.partition(b"\n")
    try:
        label = json.loads(line)["label"]
        return label if label["sha256"] == hashlib.sha256(sealed).hexdigest() else None, sealed
    except (ValueError, KeyError, TypeError):
        return None, sealed


def read() -> tuple[dict[str, Any] | None, bytes]:
    try:
        return split(Path(paths.RECORD).read_bytes())
    except OSError:
        return None, b""


def keep(copy: bytes) -> None:
    label, owner = split(copy)[0], facts.owner()
    if not (label and owner and owner["id"] == label["cluster_id"]):
        raise SalternError("the master has no copy of this host's record for it")
    try:
        atomic.write(Path(paths.RECORD), copy)
    except OSError as error:
        raise SalternError(f"cannot write {paths.RECORD}: {error.strerror}") from None
