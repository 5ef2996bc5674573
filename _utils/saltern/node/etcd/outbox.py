"""On a member: a snapshot that waits for the master to fetch it."""

import base64
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saltern.common import chunks, encryption
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.etcd import snapshot, tools
from saltern.node.etcd.client import CallFailed, Connection
from saltern.node.etcd.survey import PROBE_TIMEOUT


@dataclass(frozen=True)
class Outbox:
    path: Path
    database: Path  # etcd's own file, for when it does not answer

    def prepare(self, connection: Connection, programs: Path, timeout: float) -> dict[str, Any]:
        saved = snapshot.salvage(connection, self.database, self.path, timeout)
        revision = saved.revision
        with contextlib.suppress(SalternError):  # the data matters more
            revision = revision or tools.revision(programs, Deadline(timeout), self.path)
        return {"size": saved.size, "sha256": saved.sha256, "revision": revision}

    def measure(self, connection: Connection, programs: Path, timeout: float) -> dict[str, int]:
        with contextlib.suppress(CallFailed):
            url = connection.endpoints[0]
            status = connection.call(url, "maintenance/status", {}, PROBE_TIMEOUT)
            return {"revision": int(status["header"]["revision"]), "size": int(status["dbSize"])}
        # A member that waits for a quorum answers nothing, and has its own file locked.
        copy = self.path.with_name("measured.db")
        try:
            size = snapshot.salvage(connection, self.database, copy, timeout).size
            return {"revision": tools.revision(programs, Deadline(timeout), copy), "size": size}
        finally:
            copy.unlink(missing_ok=True)

    def piece(self, offset: int, reader: str) -> str:
        """Return one chunk, and delete the file after the last."""
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                packed = chunks.cut(file, chunks.FOR_EVENTS)
                if not file.read(1):
                    self.discard()
        except OSError as error:
            raise SalternError(f"Cannot read {self.path}: {error.strerror}.") from error
        return base64.b64encode(encryption.encrypt(reader, packed)).decode()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
