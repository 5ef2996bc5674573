"""A stamp says that a component passed its health gate with exactly these files.

It is removed before the files change and written after the gate. So a run that stopped anywhere in
between is seen, and restarts the daemon, even though its files by then look right.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from saltern import atomic

_FORMAT = 1
_LARGEST_HASHED = 1 << 20  # binaries are told by size and time, to keep observing cheap


@dataclass(frozen=True)
class Stamp:
    revision: str
    files: dict[str, str | None]

    @classmethod
    def of(cls, revision: str, files: Iterable[str]) -> "Stamp":
        return cls(revision, {path: _fingerprint(Path(path)) for path in files})

    def drifted(self) -> list[str]:
        return [path for path, was in self.files.items() if _fingerprint(Path(path)) != was]


def read(folder: Path, component: str) -> Stamp | None:
    try:
        content = json.loads((folder / component).read_bytes())
        return Stamp(**content["stamp"]) if content["format"] == _FORMAT else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None  # an unreadable stamp proves nothing, like a missing one


def write(folder: Path, component: str, stamp: Stamp) -> None:
    content = {"format": _FORMAT, "stamp": asdict(stamp)}
    atomic.write(folder / component, json.dumps(content).encode())


def remove(folder: Path, component: str) -> None:
    (folder / component).unlink(missing_ok=True)


def _fingerprint(path: Path) -> str | None:
    if not path.is_file():
        return None
    status = path.stat()
    if status.st_size > _LARGEST_HASHED:
        return f"{status.st_mode:o} {status.st_size} {status.st_mtime_ns}"
    return f"{status.st_mode:o} {hashlib.sha256(path.read_bytes()).hexdigest()}"
