"""One flow at a time for each cluster. The kernel frees the lock however its holder ends."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from saltern import atomic
from saltern.deadline import Deadline, until
from saltern.errors import NotYet, Refused, TimedOut

# Long enough to outlast somebody who is only looking at the lock.
_PATIENCE = 0.5


@contextlib.contextmanager
def held(path: Path, holder: str) -> Iterator[None]:
    atomic.make_directory(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _take(descriptor, path, fcntl.LOCK_EX)
        os.ftruncate(descriptor, 0)
        os.write(descriptor, holder.encode())
        yield
    finally:
        os.close(descriptor)


def refuse_if_held(path: Path) -> None:
    """For a preview, which must neither keep a flow out nor describe a cluster in mid-change."""
    if path.exists():
        with path.open("rb") as stream:
            _take(stream.fileno(), path, fcntl.LOCK_SH)


def holder(path: Path) -> str | None:
    try:
        refuse_if_held(path)
    except Refused:
        return path.read_text()
    return None


def _take(descriptor: int, path: Path, kind: int) -> None:
    def attempt() -> None:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NotYet("it is held") from None

    try:
        until(Deadline(_PATIENCE), "the lock", attempt, interval=0.05)
    except TimedOut:
        raise Refused(
            f"another flow is running on cluster {path.stem}: {path.read_text()}.",
            "Wait for it, or end that process: every flow can be stopped and run again.",
        ) from None
