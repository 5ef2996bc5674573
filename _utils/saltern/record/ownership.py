"""The master's user must be able to read and write the record: it serves the nodes' pillar."""

import os
import pwd
import shlex
from pathlib import Path

from saltern.common.errors import Refused


def require_access(root: Path, cluster: str) -> None:
    """Name the first path that this process cannot use, which would pass for a lost record."""
    directory = root / cluster
    nearest = next(path for path in (root, *root.parents) if os.path.lexists(path))
    for path in (nearest, directory, directory / "nodes", directory / "history", root / ".keys"):
        _require(path, os.R_OK | os.W_OK | os.X_OK, root)
    for path in (
        *directory.glob("*.json"),
        *directory.glob("nodes/*.json"),
        root / ".keys" / cluster,
    ):
        _require(path, os.R_OK, root)


def hand_over(path: Path, root: Path) -> None:
    """Give what root has written under `root`, as through `RunnerClient`, to the owner of that."""
    if os.geteuid() == 0 and (owner := root.stat()).st_uid != 0:
        for each in (path, *path.parents[: path.parents.index(root)]):
            os.chown(each, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _require(path: Path, mode: int, root: Path) -> None:
    if os.access(path, mode) or not path.exists():
        return
    user, quoted = pwd.getpwuid(os.geteuid()).pw_name, shlex.quote(str(root))
    raise Refused(
        f"the master runs as {user}, who cannot use {path}: it belongs to user ID "
        f"{path.stat().st_uid}, with mode {path.stat().st_mode & 0o777:o}.",
        "As root, give the record to the master's user:",
        f"mkdir -p {quoted} && chown -R {user}: {quoted} && chmod -R u+rwX {quoted}",
    )
