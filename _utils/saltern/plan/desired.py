"""Compare what a node should run with what the record and the node say that it runs."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from pathlib import PurePath

from saltern import components
from saltern.common import addon_manifest, pki
from saltern.common.model import ADMIN, Node, Settings
from saltern.common.wording import listed
from saltern.components import HOST, KUBECTL
from saltern.components.pod_host import gains_family
from saltern.components.spec import Assignment, RenderContext, Spec, Topology, changes_minor
from saltern.observe.observation import Host
from saltern.observe.state import ObservedState
from saltern.record.pool import Pool
from saltern.record.rendering import Renderer
from saltern.record.state import State

NEW = ("new",)  # the reasons of a change that needs no explaining
_SHOWN = 300  # characters of one value


@dataclass(frozen=True)
class Change:
    node: str
    component: str
    spec: Spec
    settings_id: str
    reasons: tuple[str, ...]
    recorded: Assignment | None = None
    stamped: bool = False  # the recorded assignment has passed its gate on this host
    live: bool = False  # it is serving now, so restarting it takes care
    renew: bool = False
    restart: bool = False  # even if nothing differs
    needs_repair: bool = False  # there is more to it than a changed spec
    other_ca: bool = False  # its certificates are not from the CA that now signs
    new_keys: bool = False  # a certificate from another CA is for a new TLS key
    also: tuple[str, ...] = ()  # an add-on's other admin nodes, whose record moves along

    @property
    def needs_restart(self) -> bool:
        if not (self.recorded and self.live and self.alters_spec) or self.needs_repair:
            return True
        return components.ALL[self.component].restarts(self.recorded.spec, self.spec)

    @property
    def alters_spec(self) -> bool:
        return self.recorded is None or self.recorded.spec != self.spec

    @property
    def issues(self) -> bool:
        """Whether the node gets a new certificate."""
        if not (identities := self.spec.identities):
            return False
        held = self.recorded
        if held is None or self.renew or self.new_keys or self.other_ca:
            return True
        return held.spec.identities != identities or held.certificates.keys() != identities.keys()

    @property
    def is_unused_addon(self) -> bool:
        """One that is off and always was, so that its manifest neither makes nor deletes."""
        texts = (file.text for file in self.spec.files.values())
        return self.recorded is None and not any(map(addon_manifest.references, texts))

    @property
    def drains(self) -> bool:
        drains = components.ALL[self.component].drains
        return self.recorded is not None and drains(self.recorded.spec, self.spec)

    @property
    def gains_family(self) -> bool:
        return self.recorded is not None and gains_family(self.recorded.spec, self.spec)

    @property
    def changes_minor(self) -> bool:
        return self.recorded is not None and changes_minor(self.recorded.spec, self.spec)


@dataclass
class DesiredState:
    """The cluster as a flow means to leave it.

    A component keeps the spec that it has, repointed, unless its node is in `new_settings`.
    A new one takes the settings of the same component on its `predecessor`, or else the cluster's.
    Add-ons are the whole cluster's, so every admin node is given the same.
    """

    observed: ObservedState
    state: State
    topology: Topology
    new_settings: Mapping[str, str] = field(default_factory=dict)  # their ID, by node
    held_back: Collection[str] = ()  # the components that keep their spec on those nodes too
    predecessor: str | None = None
    renew: bool = False
    restart: Collection[str] = ()  # the revisions of the assignments whose daemons are to restart
    _pool: Pool = field(default_factory=Pool, init=False)

    @cached_property
    def _renderer(self) -> Renderer:
        observed = self.observed
        return Renderer(self.state, observed.record.keyring, self.topology, observed.pillar.options)

    @property
    def settings(self) -> Settings:
        """Those that the flow rolls out, or else the cluster's."""
        key = next(iter(self.new_settings.values()), self.state.settings_id)
        return self.state.all_settings[key]

    def node(self, name: str) -> Node:
        return self.state.nodes[name].node

    def component_names(self, node: str) -> list[str]:
        return self.components_of(self.node(node))

    def components_of(self, node: Node) -> list[str]:
        return [
            name
            for name, each in components.ALL.items()
            if each.runs_on(node, self._settings(node.name, each.follows or HOST))
            and not (name == KUBECTL and self._awaits_kubectl(node))
        ]

    def _awaits_kubectl(self, node: Node) -> bool:
        """An earlier release set up control-plane nodes without it. An update brings it."""
        assigned = self.observed.record.assigned(node.name)
        is_set_up = "scheduler" in assigned and not self.observed.is_rebuilt(node.name)
        is_due = KUBECTL in assigned or ADMIN in node.roles or node.name in self.new_settings
        return is_set_up and not is_due

    def settings_of(self, node: str, component: str) -> str:
        if self._takes_new_settings(node, component):
            return self.new_settings[node]
        for name in filter(None, (component, components.ALL[component].follows)):
            if assignment := self._assignment(name, node, self.predecessor):
                return assignment.settings_id
        return self.state.settings_id

    def _takes_new_settings(self, node: str, component: str) -> bool:
        is_held = component in self.held_back and self._assignment(component, node)
        return node in self.new_settings and not is_held

    def _settings(self, node: str, component: str) -> Settings:
        return self.state.all_settings[self.settings_of(node, component)]

    def _assignment(self, component: str, *nodes: str | None) -> Assignment | None:
        """The first of these nodes' assignments. For an add-on, that of any admin node."""
        admins = self.observed.admins if components.is_addon(component) else ()
        held = (self.observed.record.assigned(node) for node in (*nodes, *admins) if node)
        return next((each[component] for each in held if component in each), None)

    def context(self, node: str, component: str) -> RenderContext:
        return self._renderer.context(node, self.settings_of(node, component))

    def specs(self, node: str, names: Iterable[str]) -> dict[str, Spec]:
        rendered = self._renderer.specs(
            node, {name: self.settings_of(node, name) for name in names}
        )
        return {
            name: components.ALL[name].kept(held.spec, spec)
            if not self._takes_new_settings(node, name) and (held := self._assignment(name, node))
            else spec
            for name, spec in rendered.items()
        }

    def changes(self, node: str, names: Iterable[str] | None = None) -> list[Change]:
        specs = self.specs(node, self.component_names(node) if names is None else names)
        found = (self.compare(node, name, spec) for name, spec in specs.items())
        return [change for change in found if change.reasons]

    def compare(self, node: str, component: str, spec: Spec | None = None) -> Change:
        """The change that gives the component `spec`, or the desired one. It may be empty."""
        observed, host = self.observed, self.observed.hosts[node]
        spec = spec or self.specs(node, [component])[component]
        recorded = observed.record.assigned(node).get(component)
        spec = (
            recorded.spec
            if recorded and recorded.spec == spec
            else self._pool.shared(component, spec)
        )
        change = Change(node, component, spec, self.settings_of(node, component), NEW)
        if components.is_addon(component):
            change = replace(change, also=tuple(name for name in self._admins if name != node))
        if recorded is None and components.ALL[component].optional:
            nothing = Assignment(Spec(), observed.state.settings_id, {}, "nothing")
            reasons = list(differences(nothing.spec, spec))
            return replace(change, reasons=tuple(reasons), recorded=nothing, stamped=True)
        if component not in host.components:
            return change
        if recorded is None:
            return replace(change, live=spec.unit in host.running)

        reasons = list(_drift(host, component, recorded))
        running = spec.unit is None or spec.unit in host.running
        if component == "kubelet" and self.is_unregistered(node):
            reasons.append("its Node is missing")
            running = False
        end = min(map(pki.expiry, recorded.certificates.values()), default=None)
        margin = timedelta(days=observed.pillar.options["certificates"]["renew_days"])
        renew = end is not None and (self.renew or self._is_due(recorded, margin))
        start = max(map(pki.valid_from, recorded.certificates.values()), default=observed.now)
        if start > observed.now:  # the master's clock was ahead when it issued them
            renew = True
            reasons.append(f"its certificates, not valid before {start:%Y-%m-%d}, are renewed")
        elif renew:
            reasons.append(f"its certificates, valid until {end:%Y-%m-%d}, are renewed")
        if other_ca := bool(recorded.from_other_ca(observed.record.keyring)):
            reasons.append("its certificates are from another CA")
        if restart := recorded.revision in self.restart:
            reasons.append("a restart was asked for")
        live = running and (end is None or start <= observed.now < end)
        stamped = host.has_stamp(component, recorded)
        return replace(
            change,
            reasons=(*differences(recorded.spec, spec), *reasons),
            needs_repair=bool(reasons),
            recorded=recorded,
            stamped=stamped,
            live=live,
            renew=renew,
            restart=restart,
            other_ca=other_ca,
        )

    def is_unregistered(self, node: str) -> bool:
        """Its kubelet has no Node, and a kubelet registers only once for each start.

        While etcd is out of space it cannot have registered, and is still trying.
        """
        api, host = self.observed.api, self.observed.hosts[node]
        return (
            api is not None
            and not self.observed.is_out_of_space
            and "kubelet" in host.stamps
            and self.node(node).node_name not in api.nodes
        )

    @cached_property
    def _admins(self) -> list[str]:
        """The admin nodes that are set up, and stay."""
        staying = filter(self.state.nodes.__contains__, self.observed.admins)
        return list(filter(self.observed.record.assigned, staying))

    def _is_due(self, recorded: Assignment, margin: timedelta) -> bool:
        """Whether a certificate expires soon. One that ends with its CA cannot be renewed."""
        authorities = self.observed.record.keyring.authorities
        for name, certificate in recorded.certificates.items():
            end = pki.expiry(certificate)
            if end < self.observed.now + margin:
                issuer = authorities[recorded.spec.identities[name].authority]
                if end < pki.expiry(issuer.certificate):
                    return True
        return False


def _drift(host: Host, component: str, recorded: Assignment) -> Iterator[str]:
    """How the node differs from what the record assigned to it."""
    if host.has_stamp(component, recorded):
        yield from (f"{path} was changed on the node" for path in host.stamps[component]["drifted"])
    else:
        yield "its last change did not finish"
    if (unit := recorded.spec.unit) and unit not in host.running:
        yield "it is not running"
    elif unit and unit not in host.enabled:
        yield "it would not start at boot"
    if host.api and (addon := host.api.addons.get(component)) and addon.drifted:
        yield f"changed in the cluster: {listed(addon.drifted)}"
    yield from (f"{name} was changed on the node" for name in host.wrong_sysctls(recorded))
    if recorded.spec.identities.keys() - recorded.certificates.keys():
        yield "the record lacks its certificates"


def differences(old: Spec, new: Spec) -> Iterator[str]:
    if old == new:
        return
    said = [*changed_values({"version": old.version}, {"version": new.version})]
    said += changed_values(old.shown, new.shown)
    if old.identities != new.identities:
        said.append("the names in its certificates change")
    fetched = {download.path for download in old.downloads}
    said += [
        f"fetches {download.url.rpartition('/')[2]}"
        for download in new.downloads
        if download.path not in fetched
    ]
    paths = sorted(old.files.keys() | new.files.keys())
    pairs = {path: (old.files.get(path), new.files.get(path)) for path in paths}
    # What is `shown` explains the other files, but says nothing of a secret one.
    said += [
        f"{PurePath(path).name} {'changes' if before and after else 'is new' if after else 'goes'}"
        for path, (before, after) in pairs.items()
        if before != after and (not said or any(file and file.secret for file in (before, after)))
    ]
    yield from said or ["its settings change"]


def changed_values(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if before == after:
            continue
        was, becomes = (set(re.split(", ?", text or "")) for text in (before, after))
        if was & becomes and was != becomes:  # a list, of which only the difference is news
            parts = (("drops", was - becomes), ("gains", becomes - was))
            yield f"{key} " + ", ".join(f"{verb} {listed(items)}" for verb, items in parts if items)
        else:
            yield f"{key} {_or_unset(before)} -> {_or_unset(after)}"


def _or_unset(value: str | None) -> str:
    if value is None:
        return "(unset)"
    return value if len(value) <= _SHOWN else f"{value[:_SHOWN]}..."
