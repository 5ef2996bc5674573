"""What the Salt master lends to a flow or a runner, and how it looks at a cluster."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltern import versions
from saltern.components import KUBECTL
from saltern.model import ADMIN, CONTROL_PLANE, Cluster
from saltern.observe import stale_assignments, stale_nodes
from saltern.observe.fleet import Fleet
from saltern.observe.observation import Observation, Observer
from saltern.observe.state import ObservedState
from saltern.pki import Keyring
from saltern.record import lock, ownership, store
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
        return lock.path_of(self.records, pillar.name, job)

    def record_of(self, pillar: Cluster) -> Record:
        """Where there is none, that of a new cluster. It is not saved."""
        if record := self.store_of(pillar).load():
            return record
        days = pillar.options["certificates"]["authority_days"]
        keyring = Keyring.create(pillar.name, now(), days)
        return Record(State.new(pillar.name, pillar.settings), keyring)

    def look(
        self, pillar: Cluster, record: Record, nodes: Collection[str], *, api: bool = True
    ) -> ObservedState:
        """Observe these nodes, and correct the record in memory where the cluster has moved on."""
        observed = stale_nodes.corrected(self._observe(pillar, record, nodes, api))
        if unasked := observed.state.nodes.keys() - record.state.nodes.keys() - set(nodes):
            observed = stale_nodes.corrected(self._observe(pillar, record, {*nodes, *unasked}, api))
        return stale_assignments.corrected(observed)

    def _observe(
        self, pillar: Cluster, record: Record, nodes: Collection[str], api: bool
    ) -> ObservedState:
        # It is slow to ask, and every supported distribution has the oldest containerd that serves.
        runtime = {"runtime": True} if versions.needs_newer_containerd(pillar.settings) else {}

        def ask(minions: Collection[str], at_api: Collection[str]) -> Observation:
            question = _question(record, at_api if api else ()) | runtime
            return Observer(self.fleet, self.saltenv).observe(minions, question)

        elsewhere = {
            node: other.directory.name
            for other in store.every(self.records)
            if other.directory.name != pillar.name
            for node in nodes
            if other.has_node(node)
        }
        seen = ask(nodes, record.state.holders(ADMIN))
        observed = ObservedState(pillar, record, seen, now(), elsewhere)
        if not api or observed.api or not observed.has_quorum:
            return observed
        # The API's answer can be large, so control-plane nodes give it only if no admin node has.
        others = [
            name
            for name in record.state.holders(CONTROL_PLANE)
            if name in seen.hosts
            and name not in observed.admins
            and KUBECTL in seen.hosts[name].components
        ]
        hosts = {**seen.hosts, **ask(others, others).hosts}
        return replace(observed, seen=replace(seen, hosts=hosts))


def now() -> datetime:
    return datetime.now(timezone.utc)


def _question(record: Record, at_api: Collection[str]) -> dict[str, Any]:
    """Where the nodes should look for etcd and Dex. A member may be on its old port or its new."""
    held = [part for each in record.assignments.values() for part in (each.current, each.previous)]
    urls = {part["etcd"].spec.inputs["url"] for part in held if "etcd" in part}
    kubectl = {node: record.assigned(node).get(KUBECTL) for node in at_api}
    return {
        "etcd": sorted(urls),
        "kubectl": {node: each and each.spec.inputs["dex"] for node, each in kubectl.items()},
    }
