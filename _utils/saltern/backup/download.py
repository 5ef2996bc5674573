"""Bring a snapshot from a member to the master."""

import base64
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltern.backup import archive, catalog
from saltern.common import atomic, chunks, encryption, paths
from saltern.common.errors import MemberFailed, SalternError
from saltern.common.model import Cluster
from saltern.common.pki import Keyring
from saltern.observe.fleet import Call, Fleet
from saltern.observe.master import Master
from saltern.record import lock
from saltern.record.contents import Record
from saltern.record.store import Store

_GRACE = 60.0  # for a node to give up by itself and say why


@dataclass(frozen=True)
class SnapshotDownloader:
    fleet: Fleet
    store: Store
    lock_file: Path  # not the flows' lock: no flow holds up a snapshot
    timeout: float
    keep: int
    patience: float = 0.5  # for another snapshot to end

    @classmethod
    def on(cls, master: Master, pillar: Cluster) -> "SnapshotDownloader":
        lock_file = master.lock_of(pillar, "snapshot")
        timeout, keep = pillar.options["timeouts"]["step"], pillar.options["snapshots"]["keep"]
        return cls(master.fleet, master.store_of(pillar), lock_file, timeout, keep)

    def take(
        self, record: Record, member: str, label: str = "", *, prunes: bool = True
    ) -> archive.Snapshot:
        holder = f"snapshot, since {datetime.now(timezone.utc):%H:%M:%S} UTC"
        with lock.held(self.lock_file, holder, self.patience):
            taken, state = datetime.now(timezone.utc), record.state
            reader = encryption.Reader()
            saved = self._ask(member, "prepare", self._about(record, member), reader)
            data = self._download(member, saved["size"], saved.pop("piece"), reader)
            snapshot = archive.Snapshot(
                catalog.path_for(self.store.snapshots, state.name, taken, label),
                archive.Manifest(state.name, state.id, taken.isoformat(), member, **saved),
                record,
                self.store.history(),
            )
            try:
                with self._discarding_on_failure(member):
                    self.store.save_key_file(record.keyring)
                    atomic.sweep(self.store.snapshots)
                    archive.write(snapshot, data)
                self.store.hand_over(snapshot.path)
                if prunes:
                    catalog.prune(snapshot.path, self.keep)
                    self._seal_earlier(record.keyring)
            except OSError as error:
                raise SalternError(f"Cannot write {snapshot.path}: {error.strerror}.") from None
            return snapshot

    def measure(self, record: Record, members: Collection[str]) -> dict[str, dict[str, int] | None]:
        """The `revision` and `size` of each member's data, or None where it could not tell."""
        calls = {
            name: Call("saltern_snapshot.measure", self._about(record, name)) for name in members
        }
        replies = self.fleet.call(calls, self.timeout + _GRACE)
        return {name: reply.value if reply.ok else None for name, reply in replies.items()}

    def _about(self, record: Record, member: str) -> dict[str, Any]:
        spec = record.assigned(member)["etcd"].spec
        programs = paths.etcd_programs(str(spec.version))
        return {"url": spec.inputs["url"], "programs": programs, "timeout": self.timeout}

    def _seal_earlier(self, keyring: Keyring) -> None:
        """Encrypt the plain snapshots of release 0.1.0, once the key has been exported."""
        for entry in () if keyring.unexported_keys else catalog.newest_first(self.store.snapshots):
            if entry.path.suffix == ".zip":
                sealed = entry.path.with_suffix(".zip.age")
                with entry.path.open("rb") as clear:
                    archive.seal(clear, sealed, keyring.recovery_keys[0])
                self.store.hand_over(sealed)
                entry.path.unlink()

    @contextmanager
    def _discarding_on_failure(self, member: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.fleet.call({member: Call("saltern_snapshot.discard")}, _GRACE)
            raise

    def _download(
        self, member: str, size: int, first: str, reader: encryption.Reader
    ) -> Iterator[bytes]:
        offset = 0
        while offset < size:
            encrypted = self._ask(member, "piece", {"offset": offset}, reader) if offset else first
            try:
                data = chunks.unpack(reader.open(base64.b64decode(encrypted)))
            except (SalternError, ValueError) as error:
                raise MemberFailed(f"{member}: {error}") from None
            if not data:
                raise MemberFailed(f"{member}: its snapshot ends at {offset} of {size} bytes")
            offset += len(data)
            yield data

    def _ask(
        self, member: str, function: str, arguments: Mapping[str, Any], reader: encryption.Reader
    ) -> Any:
        call = Call(
            f"saltern_snapshot.{function}", {**arguments, "reader": reader.address}, bulky=True
        )
        reply = self.fleet.call({member: call}, self.timeout + _GRACE)[member]
        if not reply.ok:
            raise MemberFailed(f"{member}: {reply.silence or reply.value}")
        return reply.value
