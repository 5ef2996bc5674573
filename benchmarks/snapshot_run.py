"""Take one snapshot and open it again, with the member's side in this process. Print the peak.

python -m benchmarks.snapshot_run RECORD URL
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.planning_run import peak_memory
from saltern.backup import archive
from saltern.backup.download import SnapshotDownloader
from saltern.common import chunks
from saltern.node.etcd.client import Connection
from saltern.node.etcd.outbox import Outbox
from saltern.observe.fleet import Call, Reply
from saltern.record.store import Store


class DirectFleet:
    """A stand-in for Salt, which calls the member's code itself."""

    def __init__(self, outbox: Outbox, url: str) -> None:
        self._outbox, self._url = outbox, url

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        [(member, call)] = calls.items()
        name = call.function.partition(".")[2]
        if name == "prepare":
            saved = self._outbox.prepare(Connection([self._url]), Path(), timeout)
            piece = self._outbox.piece(0, call.arguments["reader"])
            return {member: Reply({**saved, "piece": piece}, ok=True)}
        return {member: Reply(getattr(self._outbox, name)(**call.arguments), ok=True)}

    def delete_key(self, minion: str) -> None:
        raise NotImplementedError


def main(directory: Path, url: str) -> None:
    store = Store(directory)
    if (record := store.load()) is None:
        raise SystemExit(f"There is no record in {directory}.")
    fleet = DirectFleet(Outbox(directory / "outgoing.db", database=directory / "none"), url)
    taken = SnapshotDownloader(fleet, store, directory / "lock", timeout=600, keep=1).take(
        record, "m1"
    )
    reader = archive.Reader(record.keyring.recovery_keys, directory)
    for _ in reader.chunks(reader.read(taken.path), chunks.FOR_PILLAR):
        pass
    print(json.dumps({"megabytes": peak_memory(), "size": taken.manifest.size}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
