"""Which files a component was given, so that one whose setting is taken out goes too."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path

from saltern.common import atomic
from saltern.common.errors import NewerFormat

_FORMAT = 1
_NAME = "files.json"


def read(directory: Path) -> list[str]:
    try:
        content = json.loads((directory / _NAME).read_bytes())
        if content["format"] > _FORMAT:
            raise NewerFormat(directory / _NAME, content["format"], _FORMAT)
        return list(content["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def obsolete(directory: Path, wanted: Collection[str]) -> list[str]:
    return [path for path in read(directory) if path not in wanted and Path(path).exists()]


def keep_only(directory: Path, wanted: Collection[str]) -> None:
    """Call it before the wanted files are written, so that a killed run loses track of none."""
    for path in map(Path, obsolete(directory, wanted)):
        path.unlink()
        with contextlib.suppress(OSError):  # it holds something else
            path.parent.rmdir()
    if read(directory) != sorted(wanted):
        content = {"format": _FORMAT, "files": sorted(wanted)}
        atomic.write(directory / _NAME, json.dumps(content).encode())
