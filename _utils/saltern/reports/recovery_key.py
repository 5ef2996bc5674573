"""`saltern.recovery_key`: export the key that opens a cluster's snapshots and its record."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from saltern.checks.record import require_cluster
from saltern.common import secret_files
from saltern.common.errors import SalternError
from saltern.common.model import Cluster
from saltern.engine.copying import Copying
from saltern.observe.master import Master
from saltern.record import lock

_HEADER = """\
# The recovery key of Saltern's cluster {cluster}. Any lines after the first open older snapshots.
# Whoever has this and a snapshot, or a node's copy of the record, has every key of the cluster.
"""


def export(
    master: Master, pillar: Cluster, output: object, served: Collection[str]
) -> tuple[dict[str, Any], str]:
    """As data, and as text. `served` are the directories whose files minions can fetch."""
    path, store = secret_files.destination(output, served), master.store_of(pillar)
    holder = f"the export of the recovery key, by {master.user} (process {os.getpid()})"
    with lock.held(master.lock_of(pillar), holder):
        observed = master.look(pillar, lambda state: {*state.nodes, *pillar.nodes})
        require_cluster(observed)
        copying = Copying(master.fleet, store, observed)
        try:
            master.save(observed)
            keys = "".join(f"{key}\n" for key in store.recovery_keys())
            secret_files.create(path, (_HEADER.format(cluster=pillar.name) + keys).encode())
            store.save_keyring(replace(observed.record.keyring, unexported_keys=0))
            copying.finish()  # so that a key which a rotation has replaced opens no copy
        except OSError as error:
            raise SalternError(f"Cannot write {error.filename}: {error.strerror}.") from None
    lines = [
        f"Wrote the recovery key of cluster {pillar.name} to {path}.",
        "Move it to a safe place off this master, and apart from the snapshots.",
        *(f"Warning: {warning}" for warning in copying.warnings),
    ]
    return {"path": str(path), "warnings": copying.warnings}, "\n".join(lines)
