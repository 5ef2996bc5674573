"""The folder of one cluster's snapshots. Their names sort by time."""

import re
from datetime import datetime
from pathlib import Path

from saltern.backup import archive
from saltern.commands import orchestrate, runner
from saltern.errors import Refused
from saltern.etcd.snapshot import Damaged

LATEST = "latest"
_NAME = re.compile(r".+-(\d{8}T\d{6}\.\d{6})Z\.zip")


def path_for(folder: Path, cluster: str, taken: datetime) -> Path:
    return folder / f"{cluster}-{taken:%Y%m%dT%H%M%S.%f}Z.zip"


def newest_first(folder: Path) -> list[Path]:
    """Files that were given other names are the operator's."""
    times = {path: it[1] for path in folder.glob("[!.]*") if (it := _NAME.fullmatch(path.name))}
    return sorted(times, key=times.__getitem__, reverse=True)


def prune(verified: Path, keep: int) -> None:
    """The one just verified stays, even if a wrong clock has named it as the oldest."""
    others = [path for path in newest_first(verified.parent) if path != verified]
    for path in others[keep - 1 :]:
        path.unlink()


def fetch(folder: Path, wanted: str) -> archive.Snapshot:
    """`wanted` is `latest`, a name in the folder, or an absolute path."""
    kept = newest_first(folder)
    if wanted == LATEST and not kept:
        raise Refused(
            f"there is no snapshot in {folder}.",
            "Name a copy by its path. Or, if a member still has its data, take one from it:",
            runner("snapshot", member="NODE"),
        )
    path = kept[0] if wanted == LATEST else folder / wanted
    try:
        return archive.read(path)
    except Damaged as error:
        # Falling back unasked would lose more than the operator has agreed to.
        if other := next((it for it in kept if it != path), None):
            command = orchestrate("restore", snapshot=other.name)
            raise Refused(str(error), "The newest of the others is restored by:", command) from None
        raise Refused(str(error), "Name another copy by its path.") from None
