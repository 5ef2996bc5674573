"""On a member: receive a snapshot, unpack it, and put it in the place of the old data.

Everything waits in `directory`, inside etcd's own, until the old data and the new trade places.
"""

import os
import shutil
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from saltern.common import atomic
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.etcd import snapshot, tools

_RECEIVED, _UNPACKED = "snapshot.db", "new"


def receive(directory: Path, offset: int, data: bytes) -> None:
    atomic.make_directory(directory)
    with os.fdopen(os.open(directory / _RECEIVED, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.truncate(offset)
        file.seek(offset)
        file.write(data)


def unpack(
    directory: Path,
    programs: Path,
    *,
    sha256: str,
    member: str,
    peers: Mapping[str, str],
    token: str,
    least_revision: int | None,
    deadline: Deadline,
) -> None:
    """`peers` gives each member's peer URL. A new `token` keeps every old member out."""
    received, target = directory / _RECEIVED, directory / _UNPACKED
    if snapshot.verify(received) != sha256:
        raise snapshot.Damaged(f"{received} is not the snapshot that the master sent.")
    flags = [
        f"--name={member}",
        f"--data-dir={target}",
        f"--initial-cluster={','.join(f'{name}={url}' for name, url in peers.items())}",
        f"--initial-cluster-token={token}",
        f"--initial-advertise-peer-urls={peers[member]}",
    ]
    if least_revision is not None:
        bump = max(1, least_revision - tools.revision(programs, deadline, received))
        flags += [f"--bump-revision={bump}", "--mark-compacted"]
    if target.exists():
        shutil.rmtree(target)
    tools.run(programs, deadline, "snapshot restore", *flags, str(received))
    received.unlink()


def swap(directory: Path) -> Path | None:
    """With etcd stopped. Return where the old data went, if there was any."""
    new, live, aside = directory / _UNPACKED / "member", directory.parent / "member", None
    if not new.is_dir():
        raise SalternError(f"{new} is missing: no snapshot has been unpacked here.")
    os.sync()  # the tool leaves its copy of the database to the page cache
    if live.exists():
        aside = directory / f"old-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}"
        atomic.make_directory(aside)
        live.rename(aside / "member")
    new.rename(live)
    atomic.sync_directory(live.parent)
    new.parent.rmdir()
    return aside
