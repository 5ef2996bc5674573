"""What the Salt master lends to a flow or a runner, and how it looks at a cluster."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltern.model import Cluster
from saltern.observe import stale_assignments, stale_nodes
from saltern.observe.fleet import Fleet
from saltern.observe.observation import Observer
from saltern.observe.state import ObservedState
from saltern.pki import Keyring
from saltern.record import ownership, store
from saltern.record.contents import Record
from saltern.record.state import State


@dataclass(frozen=True)
class Master:
    fleet: Fleet
    records: Path
    saltenv: str
    user: str
    jid: str
    say: Callable[[str], None]  # shown to the operator at once
    fire: Callable[[str, Mapping[str, Any]], None]  # an event's tag and data

    def store_of(self, pillar: Cluster) -> store.Store:
        ownership.require_access(self.records, pillar.name)
        return store.Store(self.records / pillar.name)

    def lock_of(self, pillar: Cluster, job: str = "flow") -> Path:
        """Beside the record and not in it, since a reset moves its directory."""
        return self.records / f".{pillar.name}.{job}"

    def record_of(self, pillar: Cluster) -> Record:
        """Where there is none, that of a new cluster. It is not saved."""
        if record := self.store_of(pillar).load():
            return record
        days = pillar.options["certificates"]["authority_days"]
        keyring = Keyring.create(pillar.name, now(), days)
        return Record(State.new(pillar.name, pillar.settings), keyring)

    def look(self, pillar: Cluster, record: Record, nodes: Collection[str]) -> ObservedState:
        """Observe these nodes, and correct the record in memory where the cluster has moved on."""
        observed = stale_nodes.corrected(self._observe(pillar, record, nodes))
        if unasked := observed.state.nodes.keys() - record.state.nodes.keys() - set(nodes):
            observed = stale_nodes.corrected(self._observe(pillar, record, {*nodes, *unasked}))
        return stale_assignments.corrected(observed)

    def _observe(self, pillar: Cluster, record: Record, nodes: Collection[str]) -> ObservedState:
        seen = Observer(self.fleet, self.saltenv).observe(nodes, _question(record))
        elsewhere = {
            node: other.directory.name
            for other in store.every(self.records)
            if other.directory.name != pillar.name
            for node in nodes
            if other.has_node(node)
        }
        return ObservedState(pillar, record, seen, now(), elsewhere)


def now() -> datetime:
    return datetime.now(timezone.utc)


def _question(record: Record) -> dict[str, Any]:
    """Where the nodes should look for etcd and Dex. A member may be on its old port or its new."""
    held = [part for each in record.assignments.values() for part in (each.current, each.previous)]
    urls = {part["etcd"].spec.inputs["url"] for part in held if "etcd" in part}
    admins = (
        each.current["admin"] for each in record.assignments.values() if "admin" in each.current
    )
    return {"etcd": sorted(urls), "dex": next((admin.spec.inputs["dex"] for admin in admins), None)}
