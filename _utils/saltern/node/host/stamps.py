"""A stamp says that a component passed its health gate with exactly these files.

It is removed before the files change and written after the gate. So a run that stopped anywhere in
between is seen, and restarts the daemon, even though its files by then look right.
"""

import contextlib
import hashlib
import json
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from saltern.common import atomic, paths
from saltern.common.errors import NewerFormat

_FORMAT = 1
_LARGEST_HASHED = 1 << 20  # binaries are told by size and time, to keep observing cheap
_NEVER_SECRET = (".service", "/kubelet/config.yaml")  # although `profile: cis` makes them private


@dataclass(frozen=True)
class Stamp:
    revision: str
    files: dict[str, str | None]

    @classmethod
    def of(cls, revision: str, files: Iterable[str]) -> "Stamp":
        return cls(revision, {path: _fingerprint(Path(path)) for path in files})

    def drifted(self) -> list[str]:
        return [path for path, was in self.files.items() if _fingerprint(Path(path)) != was]

    def vouches_for(self, files: Iterable[str]) -> bool:
        return all(self.files.get(path, "") == _fingerprint(Path(path)) for path in files)

    def digests(self) -> dict[str, str]:
        """These let the master recognise the files when its record lacks their revision."""
        known = {path: mark.split(" ", 1) for path, mark in self.files.items() if mark}
        return _digests({path: (mode, sha256) for path, (mode, sha256) in known.items()})


def digests_of(files: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """The digests of a stamp for these files, each with its `mode` and `text`."""
    return _digests(
        {
            path: (file["mode"], hashlib.sha256(file["text"].encode()).hexdigest())
            for path, file in files.items()
        }
    )


def _digests(files: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Private files are left out, since digests travel in clear. So are binaries."""
    groups: dict[str, list[str]] = {"configuration": [], "certificates": []}
    for path, (mode, sha256) in sorted(files.items()):
        is_public = int(mode, 8) & stat.S_IROTH or path.endswith(_NEVER_SECRET)
        if is_public and not path.startswith(paths.BINARIES):
            groups["certificates" if path.endswith(".crt") else "configuration"] += [path, sha256]
    return {
        name: hashlib.sha256(json.dumps(group).encode()).hexdigest()[:16]
        for name, group in groups.items()
    }


def read(directory: Path, component: str) -> Stamp | None:
    try:
        content = json.loads((directory / component).read_bytes())
        if content["format"] > _FORMAT:
            raise NewerFormat(directory / component, content["format"], _FORMAT)
        return Stamp(**content["stamp"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None  # an unreadable stamp proves nothing, like a missing one


def write(directory: Path, component: str, stamp: Stamp) -> None:
    content = {"format": _FORMAT, "stamp": asdict(stamp)}
    atomic.write(directory / component, json.dumps(content).encode())


def remove(directory: Path, component: str) -> None:
    (directory / component).unlink(missing_ok=True)


@contextlib.contextmanager
def withdrawn(directory: Path, component: str) -> Iterator[None]:
    """The stamp comes back only if the block runs to its end."""
    stamp = read(directory, component)
    remove(directory, component)
    yield
    if stamp:
        write(directory, component, stamp)


def _fingerprint(path: Path) -> str | None:
    if not path.is_file():
        return None
    status = path.stat()
    if status.st_size > _LARGEST_HASHED:
        return f"{status.st_mode:o} {status.st_size} {status.st_mtime_ns}"
    return f"{status.st_mode:o} {hashlib.sha256(path.read_bytes()).hexdigest()}"
