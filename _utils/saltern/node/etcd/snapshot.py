"""Snapshots that are whole, or not there at all."""

import base64
import binascii
import hashlib
import os
import re
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import IO

from saltern.common import arguments, atomic
from saltern.common.deadline import within
from saltern.common.errors import InvalidInput, NotYet, SalternError, TimedOut
from saltern.node.etcd.client import CallFailed, Connection
from saltern.node.etcd.safety import require_quorum
from saltern.node.etcd.survey import Survey, locate
from saltern.node.etcd.watch import Watch

TIMEOUT = 300

_DIGEST_SIZE = hashlib.sha256().digest_size
_SECTOR = 512
_CHUNK = 1 << 20
_SILENCE = 10.0  # seconds without a byte after which another member is tried
_ABANDONED = 24 * 3600  # seconds after which nobody is still writing a partial file
_PARTIAL_PREFIX = ".etcd-partial-"
_LABEL = r"[A-Za-z0-9._-]{1,128}"
_FILE_NAME = re.compile(rf"etcd-\d{{8}}T\d{{6}}\.\d{{6}}Z(-{_LABEL})?\.db")


class Damaged(SalternError):
    """A file is not a whole snapshot."""


@dataclass(frozen=True)
class Saved:
    """A verified snapshot. `sha256` is of the file; it holds every write up to `revision`."""

    path: str
    size: int
    sha256: str
    revision: int


def save(connection: Connection, path: str | Path, timeout: float) -> Saved:
    """Stream a snapshot from a healthy voter. `path` is replaced only by a verified file."""
    target = Path(path)
    watch = Watch(connection, timeout)
    failed: list[str] = []

    def attempt(seen: Survey) -> Saved:
        require_quorum(seen)
        source = min(
            (member for member in seen.voters if member.healthy),
            key=lambda m: (
                failed.count(m.id),
                set(m.client_urls).isdisjoint(connection.endpoints),
                m.id == seen.leader,
            ),
        )
        try:
            return _download(watch, locate(connection, seen, source, watch.probe_timeout), target)
        except (CallFailed, Damaged, TimedOut, binascii.Error) as cause:
            if failed and not watch.deadline.remaining:
                raise TimedOut("an earlier attempt says more than this one") from cause
            failed.append(source.id)
            raise NotYet(f"the download from {source.label} failed: {cause}") from cause

    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return watch.until("a snapshot", attempt)
    except OSError as error:
        raise SalternError(f"Cannot write {target}: {error.strerror}.") from error


def salvage(connection: Connection, database: Path, path: Path, timeout: float) -> Saved:
    """What the member at the first endpoint holds, with or without a quorum.

    One that is stopped, or was restarted without a quorum, answers nothing. It also writes
    nothing, so its `database` file can be copied.
    """
    watch, url = Watch(connection, timeout), connection.endpoints[0]
    try:
        atomic.make_directory(path.parent)
        try:
            connection.call(url, "maintenance/status", {}, watch.probe_timeout)
        except CallFailed:
            return _copy(database, path)
        return _download(watch, url, path)
    except OSError as error:
        raise SalternError(f"Cannot save {path}: {error}.") from error


def verify(path: str | Path) -> str:
    """Check a snapshot against the SHA-256 that ends it, and return the whole file's SHA-256."""
    try:
        with Path(path).open("rb") as file:
            return verify_stream(file, os.fstat(file.fileno()).st_size, str(path))
    except OSError as error:
        raise SalternError(f"Cannot read {path}: {error.strerror}.") from error


def verify_stream(file: IO[bytes], size: int, name: str) -> str:
    digest, left = hashlib.sha256(), size - _DIGEST_SIZE
    if left <= 0 or left % _SECTOR:
        raise Damaged(f"{name} is cut short, or is not an etcd snapshot.")
    while chunk := file.read(min(left, _CHUNK)):
        digest.update(chunk)
        left -= len(chunk)
    trailer = file.read()
    if trailer != digest.digest():
        raise Damaged(f"{name} does not match the SHA-256 at its end.")
    digest.update(trailer)
    return digest.hexdigest()


def next_path(directory: str | Path, label: str = "") -> Path:
    """A name for a snapshot taken now. Such names sort by time."""
    if label != "" and not re.fullmatch(_LABEL, arguments.text("label", label)):
        raise InvalidInput(f"label takes up to 128 letters, digits, '.', '_' and '-': {label!r}")
    stamp = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%S.%fZ")
    return Path(directory, f"etcd-{stamp}-{label}.db" if label else f"etcd-{stamp}.db")


def surplus(newest: Path, keep: int) -> list[Path]:
    """What to delete so that `newest` and the latest of the others make `keep` snapshots.

    Only names that `next_path` gives count. Partial files of long-killed runs are included.
    """
    files = sorted(newest.parent.glob("*"), reverse=True)
    earlier = [file for file in files if _FILE_NAME.fullmatch(file.name) and file != newest]
    abandoned = [
        file
        for file in newest.parent.glob(f"{_PARTIAL_PREFIX}*")
        if file.stat().st_mtime < time.time() - _ABANDONED
    ]
    return sorted(earlier[keep - 1 :] + abandoned)


def _download(watch: Watch, url: str, target: Path) -> Saved:
    def copy(file: IO[bytes]) -> None:
        for result in watch.connection.stream(url, "maintenance/snapshot", _SILENCE):
            file.write(base64.b64decode(result.get("blob", "")))
        file.flush()
        os.fsync(file.fileno())

    status = watch.connection.call(url, "maintenance/status", {}, watch.deadline.remaining)
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=_PARTIAL_PREFIX)
    partial = Path(name)
    try:
        # Closing the file also stops a copy that the deadline abandoned.
        with os.fdopen(descriptor, "wb") as file:
            within(watch.deadline.remaining, lambda: copy(file))
        sha256 = within(watch.deadline.remaining, lambda: verify(partial))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    atomic.sync_directory(target.parent)
    return Saved(str(target), target.stat().st_size, sha256, int(status["header"]["revision"]))


def _copy(database: Path, target: Path) -> Saved:
    digest = hashlib.sha256()
    with database.open("rb") as source, atomic.writing(target) as copy:
        written = os.fstat(source.fileno()).st_mtime_ns
        while chunk := source.read(_CHUNK):
            digest.update(chunk)
            copy.write(chunk)
        copy.write(digest.digest())
        if os.fstat(source.fileno()).st_mtime_ns != written:
            raise Damaged(f"{database} changed while it was copied. Stop etcd, and try again.")
    return Saved(str(target), target.stat().st_size, verify(target), revision=0)
