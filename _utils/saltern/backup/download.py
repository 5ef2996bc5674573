"""Bring a snapshot from a member to the master."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltern import atomic
from saltern.backup import archive, catalog, chunks, encryption
from saltern.errors import SalternError
from saltern.model import Cluster
from saltern.observe.fleet import Call, Fleet
from saltern.observe.master import Master
from saltern.record import lock
from saltern.record.contents import Record
from saltern.record.store import Store

_GRACE = 60.0  # for a node to give up by itself and say why


class MemberFailed(SalternError):
    """Another member may do better."""


@dataclass(frozen=True)
class SnapshotDownloader:
    fleet: Fleet
    store: Store
    lock_file: Path  # not the flows' lock: no flow holds up a snapshot
    timeout: float
    keep: int

    @classmethod
    def on(cls, master: Master, pillar: Cluster) -> "SnapshotDownloader":
        lock_file = master.lock_of(pillar, "snapshot")
        timeout, keep = pillar.options["timeouts"]["step"], pillar.options["snapshots"]["keep"]
        return cls(master.fleet, master.store_of(pillar), lock_file, timeout, keep)

    def take(self, record: Record, member: str, *, prunes: bool = True) -> archive.Snapshot:
        taken = datetime.now(timezone.utc)
        with lock.held(self.lock_file, f"snapshot, since {taken:%H:%M:%S} UTC"):
            url = record.assigned(member)["etcd"].spec.inputs["url"]
            saved = self._ask(member, "prepare", {"url": url, "timeout": self.timeout})
            state = record.state
            snapshot = archive.Snapshot(
                catalog.path_for(self.store.snapshots, state.name, taken),
                archive.Manifest(state.name, state.id, taken.isoformat(), member, **saved),
                record,
                self.store.history(),
            )
            try:
                atomic.sweep(self.store.snapshots)
                archive.write(snapshot, self._download(member, saved["size"]))
                self.store.hand_over(snapshot.path)
                if prunes:
                    catalog.prune(snapshot.path, self.keep)
            except OSError as error:
                raise SalternError(f"Cannot write {snapshot.path}: {error.strerror}.") from None
            finally:
                self.fleet.call({member: Call("saltern_snapshot.discard")}, _GRACE)
            return snapshot

    def _download(self, member: str, size: int) -> Iterator[bytes]:
        reader, offset = encryption.Reader(), 0
        while offset < size:
            encrypted = self._ask(member, "piece", {"offset": offset, "reader": reader.address})
            try:
                data = chunks.unpack(reader.open(base64.b64decode(encrypted)))
            except (SalternError, ValueError) as error:
                raise MemberFailed(f"{member}: {error}") from None
            if not data:
                raise MemberFailed(f"{member}: its snapshot ends at {offset} of {size} bytes")
            offset += len(data)
            yield data

    def _ask(self, member: str, function: str, arguments: Mapping[str, Any]) -> Any:
        call = Call(f"saltern_snapshot.{function}", arguments, bulky=function == "piece")
        reply = self.fleet.call({member: call}, self.timeout + _GRACE)[member]
        if not reply.ok:
            raise MemberFailed(f"{member}: {reply.silence or reply.value}")
        return reply.value
