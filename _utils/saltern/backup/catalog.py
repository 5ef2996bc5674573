"""The directory of one cluster's snapshots. A name says when it was taken, and perhaps why."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from saltern.common.model import BEFORE_RESTORE, SNAPSHOT_LABELS

_TIME = "%Y%m%dT%H%M%S.%f"
_NAME = re.compile(
    rf".+-(\d{{8}}T\d{{6}}\.\d{{6}})Z(?:-({'|'.join(SNAPSHOT_LABELS)}))?\.zip(?:\.age)?"
)
# The last of so many days, weeks and months that have one. No clock is asked, so none can be wrong.
_KEPT = {"%F": 8, "%G-%V": 5, "%Y-%m": 6}
_KEPT_OF_A_LABEL = 3


@dataclass(frozen=True)
class Entry:
    path: Path
    taken: datetime
    label: str


def path_for(directory: Path, cluster: str, taken: datetime, label: str = "") -> Path:
    return directory / f"{cluster}-{taken:{_TIME}}Z{label and f'-{label}'}.zip.age"


def newest_first(directory: Path) -> list[Entry]:
    """Leaves out files that the operator has renamed."""
    return sorted(_entries(directory), key=lambda entry: entry.taken, reverse=True)


def newest(directory: Path, accepts: Callable[[Entry], bool]) -> Entry | None:
    """A snapshot dated in the future by a wrong clock counts only if there is no other."""
    now, found = datetime.now(timezone.utc), filter(accepts, newest_first(directory))
    return min(found, key=lambda entry: entry.taken > now, default=None)


def latest(directory: Path, but: Path | None = None) -> Entry | None:
    """The newest snapshot, except those of data that a restore has replaced."""
    return newest(directory, lambda entry: entry.label != BEFORE_RESTORE and entry.path != but)


def prune(verified: Path, keep: int) -> None:
    """Delete old snapshots. The new one stays, even if a wrong clock dated it as the oldest."""
    entries = newest_first(verified.parent)
    others = [entry.path for entry in entries if entry.path != verified]
    kept = {verified, *others[: keep - 1]}
    for period, count in _KEPT.items():
        last = {entry.taken.strftime(period): entry.path for entry in reversed(entries)}
        kept.update(list(last.values())[-count:])
    for label in SNAPSHOT_LABELS:
        kept.update([entry.path for entry in entries if entry.label == label][:_KEPT_OF_A_LABEL])
    for path in set(others) - kept:
        path.unlink()


def _entries(directory: Path) -> Iterator[Entry]:
    for path in directory.glob("[!.]*"):
        if match := _NAME.fullmatch(path.name):
            try:
                taken = datetime.strptime(match[1], _TIME).replace(tzinfo=timezone.utc)
            except ValueError:
                continue
            yield Entry(path, taken, match[2] or "")
