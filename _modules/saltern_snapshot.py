"""A member's side of ``salt-run saltern.snapshot``."""

from pathlib import Path
from typing import Any

from salt.exceptions import CommandExecutionError

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import errors, paths
from saltern.node.etcd import local, snapshot
from saltern.node.etcd.outbox import Outbox

_OUTBOX = Outbox(Path(paths.SNAPSHOTS, "outgoing.db"), Path(paths.ETCD_DATABASE))


def prepare(
    url: str, programs: str, reader: str, timeout: float = snapshot.TIMEOUT
) -> dict[str, Any]:
    """Save what this member holds. Return its size, hash and revision, and its first ``piece``."""
    with errors.raised_as(CommandExecutionError):
        saved = _OUTBOX.prepare(local.connection([url]), Path(programs), timeout)
        return {**saved, "piece": _OUTBOX.piece(0, reader)}


def measure(url: str, programs: str, timeout: float = snapshot.TIMEOUT) -> dict[str, int]:
    """Return the revision and size of what this member holds, whether or not etcd runs."""
    with errors.raised_as(CommandExecutionError):
        return _OUTBOX.measure(local.connection([url]), Path(programs), timeout)


def piece(offset: int, reader: str) -> str:
    """Return the prepared snapshot from ``offset`` on, encrypted to the public key ``reader``."""
    with errors.raised_as(CommandExecutionError):
        return _OUTBOX.piece(offset, reader)


def discard() -> bool:
    """Delete the prepared snapshot."""
    _OUTBOX.discard()
    return True
