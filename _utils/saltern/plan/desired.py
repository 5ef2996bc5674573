"""Compare what a node should run with what the record and the node say that it runs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import PurePath

from saltern import components, pki, versions
from saltern.components import HOST
from saltern.components.host import host as host_spec
from saltern.components.pool import Pool
from saltern.components.spec import Assignment, RenderContext, Spec, Topology
from saltern.model import CONTROL_PLANE, ETCD, Cluster, Node
from saltern.observe.state import ObservedState
from saltern.record.state import State
from saltern.wording import listed


@dataclass(frozen=True)
class Change:
    node: str
    component: str
    spec: Spec
    settings_id: str
    reasons: tuple[str, ...]
    recorded: Assignment | None = None
    proven: bool = False  # the recorded assignment has passed its gate on this host
    live: bool = False  # it is serving now, so restarting it takes care
    renew: bool = False

    @property
    def alters_spec(self) -> bool:
        return self.recorded is None or self.recorded.spec != self.spec

    @property
    def changes_minor(self) -> bool:
        old, new = self.recorded.spec.version if self.recorded else None, self.spec.version
        return bool(old and new and versions.minor(old) != versions.minor(new))


def topology_of(state: State) -> Topology:
    nodes = [entry.node for _, entry in sorted(state.nodes.items())]
    mtus = [entry.machine.mtu for entry in state.nodes.values() if entry.node.runs_kubelet]
    return Topology(
        etcd_members=tuple(node for node in nodes if ETCD in node.roles),
        api_servers=tuple(node for node in nodes if CONTROL_PLANE in node.roles),
        mtu=min(mtus, default=0),
    )


@dataclass
class DesiredState:
    """The cluster as a flow means to leave it.

    Each component keeps the settings that it has, unless its node is `moved` to others. A new one
    takes those of the same component on its `predecessor`, or else the cluster's.
    """

    observed: ObservedState
    state: State
    topology: Topology
    moved: Mapping[str, str] = field(default_factory=dict)
    predecessor: str | None = None
    renew: bool = False
    _clusters: dict[str, Cluster] = field(default_factory=dict, init=False)
    _pool: Pool = field(default_factory=Pool, init=False)

    def node(self, name: str) -> Node:
        return self.state.nodes[name].node

    def component_names(self, node: str) -> list[str]:
        settings = self.state.all_settings[self.settings_of(node, HOST)]
        return components.names_for(self.node(node), settings)

    def settings_of(self, node: str, component: str) -> str:
        if node in self.moved:
            return self.moved[node]
        for holder in (node, self.predecessor):
            if holder and (assignment := self.observed.record.assigned(holder).get(component)):
                return assignment.settings_id
        return self.state.settings_id

    def context(self, node: str, component: str) -> RenderContext:
        entry, cluster = self.state.nodes[node], self._cluster(self.settings_of(node, component))
        keyring = self.observed.record.keyring
        return RenderContext(
            cluster, self.state.id, entry.node, entry.machine, self.topology, keyring
        )

    def specs(self, node: str, names: Iterable[str]) -> dict[str, Spec]:
        names = list(names)
        built = {n: components.BUILDERS[n](self.context(node, n)) for n in names if n != HOST}
        # Only the host downloads, so a new mirror or checksum restarts nothing.
        specs = {name: replace(spec, downloads=()) for name, spec in built.items()}
        if HOST in names:
            return {HOST: host_spec(self.context(node, HOST), built.values()), **specs}
        return specs

    def changes(self, node: str, names: Iterable[str] | None = None) -> list[Change]:
        specs = self.specs(node, self.component_names(node) if names is None else names)
        found = (self.compare(node, name, spec) for name, spec in specs.items())
        return [change for change in found if change.reasons]

    def _cluster(self, settings_id: str) -> Cluster:
        if settings_id not in self._clusters:
            nodes = {name: entry.node for name, entry in self.state.nodes.items()}
            # Where binaries come from is a fact about today: a recorded mirror may be gone.
            downloads = {"downloads": self.observed.pillar.settings["downloads"]}
            settings = {**self.state.all_settings[settings_id], **downloads}
            self._clusters[settings_id] = Cluster(self.state.name, nodes, settings)
        return self._clusters[settings_id]

    def compare(self, node: str, component: str, spec: Spec | None = None) -> Change:
        """The change that gives the component `spec`, by default the goal's. It may be empty."""
        observed, host = self.observed, self.observed.hosts[node]
        spec = spec or self.specs(node, [component])[component]
        recorded = observed.record.assigned(node).get(component)
        if recorded and recorded.spec == spec:
            spec = recorded.spec
        else:
            spec = self._pool.shared(component, spec)
        change = Change(node, component, spec, self.settings_of(node, component), ("new",))
        if recorded is None or component not in host.components:
            return change

        stamp = host.stamps.get(component)
        proven = stamp is not None and stamp["revision"] == recorded.revision
        reasons = list(_differences(recorded.spec, spec))
        if stamp is not None and proven:
            reasons += [f"{path} was changed on the node" for path in stamp["drifted"]]
        else:
            reasons.append("its last change did not finish")
        running = spec.unit is None or spec.unit in host.running
        if not running:
            reasons.append("it is not running")
        elif spec.unit and spec.unit not in host.enabled:
            reasons.append("it would not start at boot")
        if host.api and component in host.api.drifted:
            reasons.append("its objects were changed in the cluster")

        end = min(map(pki.expiry, recorded.certificates.values()), default=None)
        margin = timedelta(days=observed.pillar.settings["certificates"]["renew_days"])
        renew = end is not None and (self.renew or self._is_due(recorded, margin))
        if renew:
            reasons.append(f"its certificates, valid until {end:%Y-%m-%d}, are renewed")
        live = running and (end is None or end > observed.now)
        return replace(
            change, reasons=tuple(reasons), recorded=recorded, proven=proven, live=live, renew=renew
        )

    def _is_due(self, recorded: Assignment, margin: timedelta) -> bool:
        """Near its end, unless that is also its authority's, which no renewal can move."""
        authorities = self.observed.record.keyring.authorities
        for name, certificate in recorded.certificates.items():
            end = pki.expiry(certificate)
            if end < self.observed.now + margin:
                issuer = authorities[recorded.spec.identities[name].authority]
                if end < pki.expiry(issuer.certificate):
                    return True
        return False


def _differences(old: Spec, new: Spec) -> Iterator[str]:
    if old == new:
        return
    said = [*_changed_values({"version": old.version}, {"version": new.version})]
    said += _changed_values(old.shown, new.shown)
    if old.identities != new.identities:
        said.append("the names in its certificates change")
    fetched = {download.path for download in old.downloads}
    said += [
        f"fetches {it.url.rpartition('/')[2]}" for it in new.downloads if it.path not in fetched
    ]
    paths = sorted(old.files.keys() | new.files.keys())
    files = [PurePath(path).name for path in paths if old.files.get(path) != new.files.get(path)]
    yield from said or [f"{name} changes" for name in files] or ["its settings change"]


def _changed_values(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if before == after:
            continue
        was, becomes = (set(re.split(", ?", it or "")) for it in (before, after))
        if was & becomes and was != becomes:  # a list, of which only the difference is news
            parts = (("drops", was - becomes), ("gains", becomes - was))
            yield f"{key} " + ", ".join(f"{verb} {listed(it)}" for verb, it in parts if it)
        else:
            yield f"{key} {_or_unset(before)} -> {_or_unset(after)}"


def _or_unset(value: str | None) -> str:
    return "(unset)" if value is None else value
