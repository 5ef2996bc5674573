"""The record as etcd and control-plane nodes keep it: compressed, sealed, and with a label.

age lets anybody seal for a key, so the label carries an HMAC, which takes the key itself.
"""

import gzip
import hashlib
import hmac
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from saltern.common.pki import Keyring
from saltern.node.host import record_copy
from saltern.record import migrations, sealing
from saltern.record.contents import Record
from saltern.record.shapes import require_shape


@dataclass(frozen=True)
class Label:
    cluster_id: str
    serial: int
    digest: str  # of the record inside
    size: int  # of the sealed bytes
    sha256: str  # of the sealed bytes
    # One for each recovery key, so that a master with an older key knows that it lacks the newest.
    macs: Sequence[str] = ()

    @classmethod
    def reported(cls, fields: Mapping[str, Any] | None) -> "Label | None":
        """Parse a node's report. None if it has no copy, or the report is malformed."""
        try:
            require_shape(label := cls(**(fields or {})))
        except TypeError:
            return None
        return label

    def is_authentic(self, key: str) -> bool:
        own = self._mac(key).encode()
        return any(hmac.compare_digest(own, mac.encode(errors="replace")) for mac in self.macs)

    def is_current(self, serial: int, key: str) -> bool:
        return self.serial == serial and self.is_authentic(key)

    def signed(self, keys: Sequence[str]) -> "Label":
        return replace(self, macs=list(map(self._mac, keys)))

    def _mac(self, key: str) -> str:
        fields = [self.cluster_id, self.serial, self.digest, self.size, self.sha256]
        return hmac.new(key.encode(), json.dumps(fields).encode(), "sha256").hexdigest()


def digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def pack(contents: bytes, cluster_id: str, serial: int, keyring: Keyring) -> bytes:
    """The file that a node keeps, from `Store.contents`.

    The last key that was exported opens it too, or a rotation would leave a time in which the
    loss of the master is the loss of the cluster.
    """
    keys, stream = keyring.recovery_keys, io.BytesIO()
    packed = io.BytesIO(gzip.compress(contents, compresslevel=1))
    sealing.seal(packed, stream, keys[: keyring.unexported_keys + 1])
    sealed = stream.getvalue()
    label = Label(cluster_id, serial, digest(contents), len(sealed), digest(sealed))
    return record_copy.join(asdict(label.signed(keys)), sealed)


def unpack(label: Label, sealed: bytes, keys: Sequence[str]) -> Record:
    """`label` is known to be authentic. Raises ValueError if the bytes are not those it names."""
    if digest(sealed) != label.sha256:
        raise ValueError("it is not what its label says")
    sealing.unseal(io.BytesIO(sealed), packed := io.BytesIO(), keys)
    files = json.loads(gzip.decompress(packed.getvalue()))
    found = migrations.require_known(files["format"], migrations.FORMAT, "a copy of the record")
    data = {"state": files["state"], "keyring": files["keyring"]["data"], "serial": label.serial}
    return Record.from_dict(data, lambda node: files["nodes"][node]["data"], found)
