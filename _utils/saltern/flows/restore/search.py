"""Find what a restore works from: the newest record, and a snapshot or a member's own data."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from saltern.backup import archive, catalog
from saltern.backup.archive import Snapshot
from saltern.backup.download import SnapshotDownloader
from saltern.checks import record as record_checks
from saltern.common import chunks
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused, SalternError
from saltern.common.model import SURVIVOR, Cluster
from saltern.engine.flow import Arguments
from saltern.flows.restore.source import LATEST, Source
from saltern.node.etcd.snapshot import Damaged
from saltern.observe import newest
from saltern.observe.master import Master
from saltern.observe.state import ObservedState
from saltern.plan.steps import Database
from saltern.record import sealing
from saltern.record.contents import Record
from saltern.record.state import State
from saltern.record.store import Lost

Nodes = Callable[[State], Collection[str]]


class Search:
    def __init__(self, master: Master, pillar: Cluster, arguments: Arguments) -> None:
        self._master, self._pillar, self._arguments = master, pillar, arguments
        self._store = master.store_of(pillar)
        key = arguments.get("key")
        self._given = sealing.read_keys(Path(key)) if key not in (None, newest.LOST) else []
        self._keys = None if key == newest.LOST else self._given

    def run(self, nodes: Nodes) -> tuple[ObservedState, Source | None]:
        """There is no source for a restore of the record from the nodes' copies."""
        look = functools.partial(self._master.look, self._pillar, nodes, keys=self._keys)
        if (wanted := self._arguments.get("snapshot")) in (None, SURVIVOR):
            record_checks.require_cluster(observed := look())
            return self._exported(observed), self._survivor(observed) if wanted else None
        found = None
        with contextlib.suppress(Lost):
            found = look()
        reader = self._reader(found)
        snapshot = self._read(reader, self._path(found, wanted))
        self._require_own(snapshot, found)
        if found is None or self._is_newer(snapshot, found):
            found = look(offered=_without_restore(snapshot.record))
        return self._exported(found), self._source(found, reader, snapshot)

    def _reader(self, found: ObservedState | None) -> archive.Reader:
        keys = found.recovery_keys if found else [*self._given, *self._store.recovery_keys()]
        return archive.Reader(keys, self._master.records)

    def _path(self, found: ObservedState | None, wanted: str) -> Path:
        """`wanted` is `latest`, a name in the directory, or an absolute path."""
        directory = self._store.snapshots
        if wanted != LATEST:
            path = directory / wanted
            sealed = path.with_name(f"{path.name}.age")  # since it was named
            return sealed if sealed.exists() and not path.exists() else path
        # A scheduled snapshot may have been taken since this restore began.
        earlier = found.state.unfinished.get("restore") if found else None
        is_resumed = earlier and earlier.arguments["snapshot"] == LATEST
        if earlier and is_resumed and earlier.progress["in_place"]:
            return self._path(found, earlier.progress["file"])
        if entry := catalog.latest(directory):
            return entry.path
        if found and found.data_holders:
            advice = "Name a copy by its path. Or use the data that a member still has:"
            raise Refused(f"there is no snapshot in {directory}.", advice, self._with(SURVIVOR))
        raise Refused(f"there is no snapshot in {directory}.", "Name a copy by its path.")

    def _read(self, reader: archive.Reader, path: Path) -> Snapshot:
        try:
            return reader.read(path)
        except sealing.WrongKey:
            raise Refused(
                f"{path} is another cluster's, or this master lacks its recovery key.",
                "Name one of this cluster's. Or put the key on this master as PATH, and then:",
                orchestrate("restore", **{**self._arguments, "key": "PATH"}),
            ) from None
        except Damaged as error:
            # Falling back unasked would lose more than the operator has agreed to.
            if other := catalog.latest(self._store.snapshots, but=path):
                advice = "To lose what was written after the newest of the others, restore that:"
                command = self._with(other.path.name, confirm=self._pillar.name)
                raise Refused(str(error), advice, command) from None
            raise Refused(str(error), "Name another copy by its path.") from None

    def _with(self, snapshot: str, **more: object) -> str:
        return orchestrate("restore", **{**self._arguments, "snapshot": snapshot, **more})

    def _require_own(self, snapshot: Snapshot, found: ObservedState | None) -> None:
        theirs, name = snapshot.manifest, self._pillar.name
        is_other = found and found.state.nodes and found.state.id != theirs.cluster_id
        if theirs.cluster != name or is_other:
            whose = f"cluster {theirs.cluster}" if theirs.cluster != name else f"another {name}"
            reason = f"{snapshot.path} is a snapshot of {whose}."
            raise Refused(reason, "Name one of this cluster's.")

    def _is_newer(self, snapshot: Snapshot, found: ObservedState) -> bool:
        """Between records with no serial number, only the operator can tell."""
        is_chosen = {"record_only", "confirm"} <= self._arguments.keys()
        if not found.state.nodes or (is_chosen and not found.record.serial):
            return True
        return self._keys is not None and snapshot.record.serial > found.record.serial

    def _exported(self, observed: ObservedState) -> ObservedState:
        """Mark a key that the operator has supplied as exported."""
        keyring = observed.record.keyring
        if keyring.recovery_keys[0] not in self._given:
            return observed
        record = replace(observed.record, keyring=replace(keyring, unexported_keys=0))
        return replace(observed, record=record)

    def _source(self, found: ObservedState, reader: archive.Reader, snapshot: Snapshot) -> Source:
        # Most nodes run what they ran then, and one copy of that is enough.
        then, now = snapshot.record.assignments, found.record.assignments
        held = {node: now[node] if now.get(node) == old else old for node, old in then.items()}
        snapshot = replace(snapshot, record=replace(snapshot.record, assignments=held))
        about, latest = snapshot.manifest, catalog.latest(self._store.snapshots)
        is_measured = not (found.has_quorum or "record_only" in self._arguments)
        return Source(
            name=snapshot.path.name,
            taken=about.time,
            revision=about.revision,
            size=about.size,
            record=snapshot.record,
            history=snapshot.history,
            database=lambda: _database(reader, snapshot),
            members=_revisions(self._measured(found) if is_measured else {}),
            newer=latest.path.name if latest and about.time < latest.taken <= found.now else "",
        )

    def _survivor(self, found: ObservedState) -> Source:
        keys = [*found.record.keyring.recovery_keys, *found.recovery_keys]
        reader, directory = archive.Reader(keys, self._master.records), self._store.snapshots
        if saved := self._saved_by_earlier_run(found):
            return replace(self._source(found, reader, self._read(reader, saved)), members={})
        measured = self._measured(found)
        if not (known := {name: about for name, about in measured.items() if about}):
            command = self._with(LATEST, **({"confirm": self._pillar.name} if measured else {}))
            reason = "no member that answers has data that can be read."
            raise Refused(reason, "Bring one back, or restore a snapshot:", command)
        member = max(sorted(known), key=lambda name: known[name]["revision"])

        @functools.cache
        def database() -> Database:
            entry = catalog.newest(directory, lambda each: each.label == SURVIVOR)
            assert entry
            return _database(reader, reader.read(entry.path))

        return Source(
            name=f"the data on {member}",
            taken=found.now,
            **known[member],
            record=found.record,
            history={},
            database=database,
            members=_revisions(measured),
            newer=self._latest_beyond(reader, known[member]["revision"]),
            survivor=member,
        )

    def _saved_by_earlier_run(self, found: ObservedState) -> Path | None:
        """A restore that stopped midway may have given some of the members other data."""
        earlier = found.state.unfinished.get("restore")
        if not earlier or earlier.progress["in_place"] or found.has_quorum:
            return None
        began = datetime.fromisoformat(earlier.progress.get("began", found.now.isoformat()))
        entry = catalog.newest(self._store.snapshots, lambda each: each.taken >= began)
        return entry.path if entry else None

    def _latest_beyond(self, reader: archive.Reader, revision: int) -> str:
        """A member that was down for a while can be behind the latest snapshot."""
        with contextlib.suppress(SalternError):
            entry = catalog.latest(self._store.snapshots)
            if entry and reader.read(entry.path).manifest.revision > revision:
                return entry.path.name
        return ""

    def _measured(self, found: ObservedState) -> Mapping[str, Mapping[str, int] | None]:
        downloader = SnapshotDownloader.on(self._master, self._pillar)
        return downloader.measure(found.record, found.data_holders)


def _revisions(measured: Mapping[str, Mapping[str, int] | None]) -> dict[str, int | None]:
    return {name: about["revision"] if about else None for name, about in measured.items()}


def _database(reader: archive.Reader, snapshot: Snapshot) -> Database:
    return Database(snapshot.manifest.sha256, reader.chunks(snapshot, chunks.FOR_PILLAR))


def _without_restore(record: Record) -> Record:
    """A restore that was under way when the snapshot was taken is long over."""
    flows = record.state.unfinished
    others = {key: flow for key, flow in flows.items() if flow.flow != "restore"}
    return replace(record, state=replace(record.state, unfinished=others))
