"""Write a private file so that a crash leaves either the old content or the new."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_PARTIAL = ".partial-"


def write(path: Path, data: bytes) -> None:
    with writing(path) as stream:
        stream.write(data)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Until the block ends well, the content is in a file beside `path` named with a dot."""
    make_directory(path.parent)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=_PARTIAL)  # mode 0600
    try:
        with os.fdopen(descriptor, "w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    sync_directory(path.parent)


def sweep(directory: Path) -> None:
    """Delete what killed writers left. Only for a directory that nobody is writing in."""
    for path in directory.glob(f"{_PARTIAL}*"):
        path.unlink()


def make_directory(path: Path) -> None:
    """Like `mkdir -p`, but the missing parents are private too."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
