"""What a flow or a runner gets from the Salt master, and how it observes a cluster."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from saltern import components
from saltern.common import images, versions
from saltern.common.model import ADMIN, CONTROL_PLANE, Cluster
from saltern.common.pki import Keyring
from saltern.components import KUBECTL, Stage
from saltern.observe import newest, stale_assignments, stale_nodes, sync
from saltern.observe.fleet import Fleet
from saltern.observe.observation import Observation, Observer
from saltern.observe.state import ObservedState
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

    def look(
        self,
        pillar: Cluster,
        nodes: Callable[[State], Collection[str]],
        *,
        api: bool = True,
        addons: bool = True,
        keys: Sequence[str] | None = (),
        offered: Record | None = None,
    ) -> ObservedState:
        """Observe the `nodes` of the newest record: this master's, a node's, or the one `offered`.

        Nothing is saved. With no record anywhere, it is that of a new cluster. `keys` are recovery
        keys that the master may lack, and None passes over the nodes' copies. Without `addons`,
        none is compared with its manifest.
        """
        observe = partial(self._observe, pillar, api=api, addons=addons)
        own = self.store_of(pillar)
        record, damage = (offered, None) if offered else _load(own)
        known = newest.in_order(
            record.keyring.recovery_keys if record else (), own.recovery_keys(), keys or ()
        )
        if record and keys is None:
            record = replace(record, serial=0)
        is_new = record is None
        record, origin = record or self._new_record(pillar), "the snapshot's" if offered else ""
        if is_new:
            # A minion that lacks a function loads all of its modules to look for it.
            sync.sync(self.fleet, nodes(record.state))
        observed = observe(record, nodes(record.state))
        if not record.serial and keys and keys[0] not in own.recovery_keys():
            # Those that are beside no record may be an earlier cluster's.
            known = [*keys, *known] if newest.newer_copies(observed, keys) else known
        # A newer record may name a node that has a newer one still.
        while keys is not None and (labels := newest.newer_copies(observed, known)):
            # A flow that runs beside this one saves each record before it sends the copy.
            record = None if offered or damage else _load(own)[0]
            if record is None or record.serial < max(each.serial for each in labels.values()):
                node, record = newest.fetch(self.fleet, labels, known)
                origin = f"the copy on {node}"
            known = newest.in_order(record.keyring.recovery_keys, known)
            observed = observe(record, nodes(record.state))
        if not record.serial and keys is not None:
            newest.require_no_unopened(observed)
        if damage and not origin:
            raise damage
        if not record.serial:
            observed = _corrected(observed, nodes(record.state), observe)
        record = newest.with_key(observed.record, known)
        return replace(observed, record=record, origin=origin, recovery_keys=known)

    def save(self, observed: ObservedState, history: Mapping[str, Any] | None = None) -> None:
        """Make what `look` has found this master's own record. Hold the flows' lock."""
        own, record = self.store_of(observed.pillar), observed.record
        own.save_key_file(record.keyring)
        if observed.origin:
            own.reinstate(record, history or {}, self.jid)
        elif own.is_empty():
            own.create(record)
        else:
            own.migrate()
            if observed.corrections:
                own.correct(record)
            if own.keyring() != record.keyring:
                own.save_keyring(record.keyring)

    def _new_record(self, pillar: Cluster) -> Record:
        days = pillar.options["certificates"]["authority_days"]
        keyring = Keyring.create(pillar.name, now(), days)
        return Record(State.new(pillar.name, pillar.settings), keyring)

    def _observe(
        self, pillar: Cluster, record: Record, nodes: Collection[str], *, api: bool, addons: bool
    ) -> ObservedState:
        # It is slow to ask, and every supported distribution has the oldest containerd that serves.
        runtime = {"runtime": True} if versions.needs_newer_containerd(pillar.settings) else {}

        def ask(minions: Collection[str], at_api: Collection[str]) -> Observation:
            question = _question(pillar, record, at_api if api else (), addons=addons) | runtime
            return Observer(self.fleet).observe(minions, question)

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


def _corrected(
    first: ObservedState, nodes: Collection[str], observe: Callable[..., ObservedState]
) -> ObservedState:
    """Releases up to 0.1.0 made no copies, so only the cluster shows what a record lacks."""
    observed = stale_nodes.corrected(first)
    if unasked := observed.state.nodes.keys() - first.state.nodes.keys() - set(nodes):
        again = observe(first.record, {*nodes, *unasked})
        observed = stale_nodes.corrected(again)
    return stale_assignments.corrected(observed)


def _load(own: store.Store) -> tuple[Record | None, store.Lost | None]:
    try:
        return own.load(), None
    except store.Lost as damage:
        return None, damage


def _question(
    pillar: Cluster, record: Record, at_api: Collection[str], *, addons: bool
) -> dict[str, Any]:
    """Where the nodes should look for etcd and Dex. A member may be on its old port or its new."""
    held = [part for each in record.assignments.values() for part in (each.current, each.previous)]
    urls = {part["etcd"].spec.inputs["url"] for part in held if "etcd" in part}
    kubectl = {node: record.assigned(node).get(KUBECTL) for node in at_api}
    compared = components.in_stages(Stage.ADDONS) if addons else []
    image = images.to_pull(record.state.settings, pillar.options["check"]["image"])
    return {
        "etcd": sorted(urls),
        "kubectl": {
            node: {
                "addons": compared,
                "site": components.SITE_ADDONS,
                "image": image,
                "dex": each and each.spec.inputs["dex"],
            }
            for node, each in kubectl.items()
        },
    }
