"""The directory of one cluster's snapshots. Their names sort by time."""

import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from saltern.backup import archive
from saltern.commands import orchestrate, runner
from saltern.errors import Refused
from saltern.etcd.snapshot import Damaged
from saltern.record.contents import Record
from saltern.record.store import Lost, Store

LATEST = "latest"
_NAME = re.compile(r".+-(\d{8}T\d{6}\.\d{6})Z\.zip")


def path_for(directory: Path, cluster: str, taken: datetime) -> Path:
    return directory / f"{cluster}-{taken:%Y%m%dT%H%M%S.%f}Z.zip"


def newest_first(directory: Path) -> list[Path]:
    """Files that were given other names are the operator's."""
    times = {
        path: match[1] for path in directory.glob("[!.]*") if (match := _NAME.fullmatch(path.name))
    }
    return sorted(times, key=times.__getitem__, reverse=True)


def prune(verified: Path, keep: int) -> None:
    """The one just verified stays, even if a wrong clock has named it as the oldest."""
    others = [path for path in newest_first(verified.parent) if path != verified]
    for path in others[keep - 1 :]:
        path.unlink()


def for_restore(
    store: Store, wanted: str, *, replaces_record: bool
) -> tuple[archive.Snapshot, Record]:
    """A snapshot of this cluster, and the record to restore it under.

    The master's own record knows the nodes as they are now, so it wins unless it is lost.
    """
    snapshot = fetch(store.snapshots, wanted)
    theirs, name = snapshot.manifest, store.directory.name
    try:
        own = store.load()
    except Lost:
        own = None
    if theirs.cluster != name or (own and own.state.id != theirs.cluster_id):
        whose = f"cluster {theirs.cluster}" if theirs.cluster != name else f"another {name}"
        raise Refused(f"{snapshot.path} is a snapshot of {whose}.", "Name one of this cluster's.")
    if own and not replaces_record:
        # Most nodes run what they ran then, and one copy of that is enough.
        then, now = snapshot.record.assignments, own.assignments
        held = {node: now[node] if now.get(node) == old else old for node, old in then.items()}
        return replace(snapshot, record=replace(snapshot.record, assignments=held)), own
    # A restore that was under way when the snapshot was taken is long over.
    state = snapshot.record.state
    others = {key: flow for key, flow in state.unfinished.items() if flow.flow != "restore"}
    copy = replace(snapshot.record, state=replace(state, unfinished=others))
    return replace(snapshot, record=copy), copy


def fetch(directory: Path, wanted: str) -> archive.Snapshot:
    """`wanted` is `latest`, a name in the directory, or an absolute path."""
    kept = newest_first(directory)
    if wanted == LATEST and not kept:
        raise Refused(
            f"there is no snapshot in {directory}.",
            "Name a copy by its path. Or, if a member still has its data, take one from it:",
            runner("snapshot", member="NODE"),
        )
    path = kept[0] if wanted == LATEST else directory / wanted
    try:
        return archive.read(path)
    except Damaged as error:
        # Falling back unasked would lose more than the operator has agreed to.
        if other := next((older for older in kept if older != path), None):
            command = orchestrate("restore", snapshot=other.name)
            raise Refused(str(error), "The newest of the others is restored by:", command) from None
        raise Refused(str(error), "Name another copy by its path.") from None
