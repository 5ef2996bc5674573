"""On a member: a snapshot that waits for the master to fetch it."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saltern.backup import chunks, encryption
from saltern.errors import SalternError
from saltern.etcd import snapshot
from saltern.etcd.client import Connection


@dataclass(frozen=True)
class Outbox:
    path: Path
    database: Path  # etcd's own file, for when it does not answer

    def prepare(self, connection: Connection, timeout: float) -> dict[str, Any]:
        saved = snapshot.salvage(connection, self.database, self.path, timeout)
        return {"size": saved.size, "sha256": saved.sha256, "revision": saved.revision}

    def piece(self, offset: int, reader: str) -> str:
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                packed = chunks.cut(file, chunks.FOR_EVENTS)
        except OSError as error:
            raise SalternError(f"Cannot read {self.path}: {error.strerror}.") from error
        return base64.b64encode(encryption.encrypt(reader, packed)).decode()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
