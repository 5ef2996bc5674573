"""A snapshot's file. It is a plain zip, so that `unzip` and etcd's own tools can do without us.

manifest.json  the formats, the cluster, and when and where it was taken
record.json    the record, with its CAs and keys
nodes/ID.json  the rest of the record: what each node runs
history.json   the flows that had run
etcd.db        as `etcdctl snapshot save` writes it
"""

import contextlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from saltern import atomic
from saltern.backup import chunks
from saltern.etcd.snapshot import Damaged, verify_stream
from saltern.record import migrations
from saltern.record.contents import Record

FORMAT = 2
_DATABASE = "etcd.db"


@dataclass(frozen=True)
class Manifest:
    cluster: str
    cluster_id: str
    taken: str  # ISO 8601, with its time zone
    member: str
    revision: int  # 0 if the member could not say
    size: int
    sha256: str

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.taken)


@dataclass(frozen=True)
class Snapshot:
    """One that has been verified from end to end."""

    path: Path
    manifest: Manifest
    record: Record
    history: Mapping[str, Any]

    def read_chunks(self, limit: int) -> Iterator[tuple[int, bytes]]:
        """The database, each chunk with its offset."""
        with _opened(self.path, self.path) as archive, archive.open(_DATABASE) as file:
            while (offset := file.tell()) < self.manifest.size:
                yield offset, chunks.cut(file, limit)


def write(snapshot: Snapshot, database: Iterable[bytes]) -> None:
    """The file gets its name only after it has been read back and verified."""
    documents = {
        "manifest.json": {
            "format": FORMAT,
            "record_format": migrations.FORMAT,
            **asdict(snapshot.manifest),
        },
        "record.json": snapshot.record.to_dict(),
        "history.json": snapshot.history,
    }
    with atomic.writing(snapshot.path) as stream:
        with zipfile.ZipFile(stream, "w") as archive:
            for name, document in documents.items():
                archive.writestr(name, json.dumps(document, indent=1))
            for node, held in snapshot.record.assignments.items():
                archive.writestr(_node_file(node), json.dumps(asdict(held), indent=1))
            with archive.open(_DATABASE, "w", force_zip64=True) as file:
                for data in database:
                    file.write(data)
        _read(stream, snapshot.path)


def read(path: Path) -> Snapshot:
    return _read(path, path)


def describe(path: Path) -> Manifest:
    """Quick, because it does not read the database."""
    with _opened(path, path) as archive:
        return _manifest(archive, path)[0]


def _read(source: Path | IO[bytes], path: Path) -> Snapshot:
    with _opened(source, path) as archive:
        manifest, record_format = _manifest(archive, path)
        record = Record.from_dict(
            json.loads(archive.read("record.json")),
            lambda node: json.loads(archive.read(_node_file(node))),
            record_format,
        )
        history = {
            jid: migrations.migrated("history", entry, record_format)
            for jid, entry in json.loads(archive.read("history.json")).items()
        }
        size = archive.getinfo(_DATABASE).file_size
        with archive.open(_DATABASE) as file:
            sha256 = verify_stream(file, size, f"The database in {path}")
    found = record.state.name, record.state.id, size, sha256
    if found != (manifest.cluster, manifest.cluster_id, manifest.size, manifest.sha256):
        raise Damaged(f"{path} does not hold what its manifest says.")
    return Snapshot(path, manifest, record, history)


def _node_file(node: str) -> str:
    return f"nodes/{quote(node, safe='')}.json"


def _manifest(archive: zipfile.ZipFile, path: Path) -> tuple[Manifest, int]:
    """The manifest, and the format of the record beside it."""
    fields = json.loads(archive.read("manifest.json"))
    if migrations.require_known(fields.pop("format"), FORMAT, path) == 1:
        fields["record_format"] = 1
    source = f"the record in {path}"
    record_format = migrations.require_known(fields.pop("record_format"), migrations.FORMAT, source)
    manifest = Manifest(**fields)
    if manifest.time.tzinfo is None:
        raise ValueError("its time has no zone")
    return manifest, record_format


@contextlib.contextmanager
def _opened(source: Path | IO[bytes], path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise Damaged(f"{path} is cut short, damaged, or no snapshot ({error}).") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(f"{path} is damaged ({type(error).__name__}: {error}).") from None
