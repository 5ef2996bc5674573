"""A snapshot's file: a zip, sealed with age, so that `age -d` and `unzip` can do without us.

manifest.json  the formats, the cluster, and when and where it was taken
record.json    the record, with its CAs and keys
nodes/ID.json  the rest of the record: what each node runs
history.json   the flows that had run
etcd.db        as `etcdctl snapshot save` writes it

Formats 1 and 2 are the same zip, unsealed.
"""

import contextlib
import json
import lzma
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from saltern.common import atomic, chunks
from saltern.common.errors import Refused
from saltern.node.etcd.snapshot import Damaged, verify_stream
from saltern.record import migrations, sealing
from saltern.record.contents import Record, history_entry
from saltern.record.shapes import as_json, require_shape

FORMAT = 3
_DATABASE = "etcd.db"
# Saltern compresses nothing, but somebody may have zipped it again. JSON shrinks far less.
_MOST_EXPANSION, _ALWAYS_READ = 100, 1 << 22
_BOLT_MAGIC = slice(16, 20), bytes.fromhex("edda0ced")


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
    """A snapshot file that has been verified from end to end."""

    path: Path
    manifest: Manifest
    record: Record
    history: Mapping[str, Any]


@dataclass(frozen=True)
class Reader:
    """A zip cannot be read as a stream, so it is unsealed into a file with no name in `scratch`."""

    keys: Sequence[str] = field(repr=False)
    scratch: Path

    def read(self, path: Path) -> Snapshot:
        """Raises WrongKey or Damaged."""
        with self._unsealed(path) as clear:
            return _read(clear, path)

    def chunks(self, snapshot: Snapshot, limit: int) -> Iterator[tuple[int, bytes]]:
        """The database, each chunk with its offset."""
        with (
            self._unsealed(snapshot.path) as clear,
            _opened(clear, snapshot.path) as archive,
            archive.open(_DATABASE) as file,
        ):
            while (offset := file.tell()) < snapshot.manifest.size:
                yield offset, chunks.cut(file, limit)

    @contextlib.contextmanager
    def _unsealed(self, path: Path) -> Iterator[IO[bytes]]:
        try:
            file = path.open("rb")
        except OSError as error:
            raise Damaged(f"{path} cannot be read: {error.strerror}.") from None
        with file:
            start = file.peek()
            if start[_BOLT_MAGIC[0]] == _BOLT_MAGIC[1]:
                raise Damaged(f"{path} holds only etcd's data, and not the keys to its Secrets.")
            if not start.startswith(sealing.MAGIC):
                yield file
                return
            directory = next(filter(Path.is_dir, (self.scratch, *self.scratch.parents)))
            with tempfile.TemporaryFile(dir=directory, buffering=0) as clear:
                try:
                    sealing.unseal(file, clear, self.keys)
                except ValueError as error:
                    raise Damaged(f"{path} is cut short or damaged ({error}).") from None
                except OSError as error:
                    reason = f"{path} cannot be opened in {directory}: {error.strerror}."
                    raise Refused(reason, "Make room for one copy of it there.") from None
                yield clear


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
    atomic.make_directory(snapshot.path.parent)
    with tempfile.TemporaryFile(dir=snapshot.path.parent) as clear:
        with zipfile.ZipFile(clear, "w") as archive:
            for name, document in documents.items():
                archive.writestr(name, as_json(document))
            for node, held in snapshot.record.assignments.items():
                archive.writestr(_node_file(node), as_json(held))
            with archive.open(_DATABASE, "w", force_zip64=True) as file:
                for data in database:
                    file.write(data)
        _read(clear, snapshot.path)
        seal(clear, snapshot.path, snapshot.record.keyring.recovery_keys[0])


def seal(clear: IO[bytes], path: Path, key: str) -> None:
    clear.seek(0)
    with atomic.writing(path) as sealed, Path(os.devnull).open("wb") as nowhere:
        sealing.seal(clear, sealed, [key])
        sealed.seek(0)
        try:
            sealing.unseal(sealed, nowhere, [key])
        except ValueError as error:
            raise Damaged(f"{path} does not read back ({error}).") from None


def _read(source: IO[bytes], path: Path) -> Snapshot:
    with _opened(source, path) as archive:
        manifest, record_format = _manifest(archive, path)
        record = Record.from_dict(
            _document(archive, "record.json"),
            lambda node: _document(archive, _node_file(node)),
            record_format,
        )
        history = {
            jid: history_entry(migrations.migrated("history", entry, record_format))
            for jid, entry in _document(archive, "history.json").items()
        }
        found = record.state.name, record.state.id, archive.getinfo(_DATABASE).file_size
        if found == (manifest.cluster, manifest.cluster_id, manifest.size):
            with archive.open(_DATABASE) as file:
                if verify_stream(file, manifest.size, f"The database in {path}") == manifest.sha256:
                    return Snapshot(path, manifest, record, history)
    raise Damaged(f"{path} does not hold what its manifest says.")


def _document(archive: zipfile.ZipFile, name: str) -> Any:
    about = archive.getinfo(name)
    if about.file_size > max(_ALWAYS_READ, about.compress_size * _MOST_EXPANSION):
        raise ValueError(f"{name} expands to {about.file_size} bytes")
    with archive.open(name) as file:
        return json.loads(file.read(about.file_size))  # with no size, zipfile unpacks all first


def _node_file(node: str) -> str:
    return f"nodes/{quote(node, safe='')}.json"


def _manifest(archive: zipfile.ZipFile, path: Path) -> tuple[Manifest, int]:
    """The manifest, and the format of the record beside it."""
    fields = _document(archive, "manifest.json")
    if migrations.require_known(fields.pop("format"), FORMAT, path) == 1:
        fields["record_format"] = 1
    source = f"the record in {path}"
    record_format = migrations.require_known(fields.pop("record_format"), migrations.FORMAT, source)
    require_shape(manifest := Manifest(**fields))
    if manifest.time.tzinfo is None:
        raise ValueError("its time has no zone")
    return manifest, record_format


@contextlib.contextmanager
def _opened(source: IO[bytes], path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, EOFError, RuntimeError, zlib.error, lzma.LZMAError) as error:
        raise Damaged(f"{path} is cut short, damaged, or not a snapshot ({error}).") from None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise Damaged(f"{path} is damaged ({type(error).__name__}: {error}).") from None
