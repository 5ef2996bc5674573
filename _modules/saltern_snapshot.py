"""A member's side of ``salt-run saltern.snapshot``."""

import base64
from pathlib import Path
from typing import Any

from salt.exceptions import CommandExecutionError

import saltern_loader

saltern_loader.use_library_beside(__file__)

from saltern import paths
from saltern.backup import pieces, sealing
from saltern.errors import SalternError
from saltern.etcd import snapshot
from saltern.host import cluster_view

_OUTGOING = Path(paths.SNAPSHOTS, "outgoing.db")
_DATABASE = Path(paths.ETCD_DATA, "member/snap/db")


def prepare(url: str, timeout: float = snapshot.TIMEOUT) -> dict[str, Any]:
    """Save what this member holds, for the master to fetch. Return its size, hash and revision.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_snapshot.prepare https://192.0.2.11:2379
    """
    try:
        saved = snapshot.salvage(cluster_view.connection([url]), _DATABASE, _OUTGOING, timeout)
    except SalternError as error:
        raise CommandExecutionError(str(error)) from error
    return {"size": saved.size, "sha256": saved.sha256, "revision": saved.revision}


def piece(offset: int, reader: str) -> str:
    """Return the prepared snapshot from ``offset`` on, encrypted to the public key ``reader``.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_snapshot.piece offset=0 reader=HEX
    """
    try:
        with _OUTGOING.open("rb") as file:
            file.seek(offset)
            packed = pieces.cut(file, pieces.FOR_EVENTS)
    except OSError as error:
        raise CommandExecutionError(f"Cannot read {_OUTGOING}: {error.strerror}.") from error
    return base64.b64encode(sealing.seal(reader, packed)).decode()


def discard() -> bool:
    """Delete the prepared snapshot.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_snapshot.discard
    """
    _OUTGOING.unlink(missing_ok=True)
    return True
