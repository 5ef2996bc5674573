"""One flow at a time for each cluster. The kernel frees the lock however its holder ends."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from saltern.common import atomic
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, Refused, TimedOut
from saltern.record import ownership

# Long enough to outlast somebody who is only looking at the lock.
_PATIENCE = 0.5


def path_of(records: Path, cluster: str, job: str = "flow") -> Path:
    """The lock is beside the record's directory, because a reset moves that."""
    return records / f".{cluster}.{job}"


@contextlib.contextmanager
def held(path: Path, holder: str, patience: float = _PATIENCE) -> Iterator[None]:
    """Hold the lock, and delete its file afterwards, so that a refusal leaves nothing."""
    atomic.make_directory(path.parent)
    while True:
        with path.open("a+") as stream:
            if not _try(stream, fcntl.LOCK_EX, patience):
                stream.seek(0)
                raise _busy(path, stream.read())
            if not os.fstat(stream.fileno()).st_nlink:
                continue  # its last holder has deleted it meanwhile
            try:
                ownership.hand_over(path, path.parent)
                stream.truncate(0)
                with contextlib.suppress(OSError):  # on a full disk, the flow says so itself
                    os.write(stream.fileno(), holder.encode())
                yield
            finally:
                if os.fstat(stream.fileno()).st_nlink:  # or the path is another flow's by now
                    path.unlink(missing_ok=True)
            return


def refuse_if_held(path: Path) -> None:
    """For a preview, which must neither keep a flow out nor describe a cluster in mid-change."""
    if other := holder(path):
        raise _busy(path, other)


def holder(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError), path.open() as stream:
        if not _try(stream, fcntl.LOCK_SH):
            return stream.read() or "unknown"
    return None


def is_held(path: Path) -> bool:
    """At this instant. Unlike `holder`, it does not wait for a flow that may be ending."""
    try:
        with path.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _try(stream: IO[str], kind: int, patience: float = _PATIENCE) -> bool:
    def attempt() -> None:
        try:
            fcntl.flock(stream, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NotYet("it is held") from None

    try:
        until(Deadline(patience), "the lock", attempt, interval=0.05)
    except TimedOut:
        return False
    return True


def _busy(path: Path, other: str) -> Refused:
    return Refused(
        f"another flow is running on cluster {path.stem.lstrip('.')}: {other}.",
        "Wait for it, or end that process: every flow can be stopped and run again.",
    )
