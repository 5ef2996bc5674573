"""Correct the assignments of an outdated record from release 0.1.0 or earlier.

A stamp whose revision the record lacks was left by a flow that the record knows nothing of. Taken
for drift, it would have that flow undone, and an upgraded daemon given its old version back.
"""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from saltern import components
from saltern.common import versions
from saltern.common.model import Settings
from saltern.common.wording import listed
from saltern.components.spec import Assignment, Spec
from saltern.node.host import stamps
from saltern.observe.state import ObservedState
from saltern.record.contents import Assignments
from saltern.record.rendering import Renderer, topology_of
from saltern.record.state import State

Unrecorded = Mapping[str, list[str]]  # by node, the components whose stamps the record lacks


def corrected(observed: ObservedState) -> ObservedState:
    record = observed.record
    unrecorded = {
        node: names for node in record.state.nodes if (names := _unrecorded(observed, node))
    }
    if not unrecorded:
        return observed

    state, held, said = record.state, dict(record.assignments), list(observed.corrections)
    if settings := _unrecorded_update(observed, unrecorded):
        state = state.with_default_settings(settings)
        held = {node: each.with_settings_id(state.settings_id) for node, each in held.items()}
        said.append("an update has changed the settings")
    renderer = _renderer(observed, state)
    changed = []
    for node, names in unrecorded.items():
        before = held.get(node, Assignments())
        current = {**before.current}
        for name in names:
            if recognised := _recognised(observed, renderer, node, name, before.current.get(name)):
                current[name] = recognised
            elif (settings or name not in current) and _is_on(name, state.settings):
                # The next flow that needs it restarts it.
                spec = _rendered(renderer, node, name, state.settings_id)
                current[name] = Assignment(spec, state.settings_id, {}, uuid.uuid4().hex)
        # A rollback to one of these would not be to what the node has.
        previous = {name: it for name, it in before.previous.items() if name not in names}
        if (after := Assignments(current, previous)) != before:
            held[node] = after
            changed.append(node)
    if changed:
        said.append(f"a flow has changed the files on {listed(changed)}")
    return replace(
        observed, record=replace(record, state=state, assignments=held), corrections=said
    )


def _unrecorded(observed: ObservedState, node: str) -> list[str]:
    state = observed.state
    # These flows take assignments out of the record before the node loses its stamps.
    if (
        node in state.leaving - state.reserved.keys()
        or (node in state.reserved and "cancel" in state.reserved[node].arguments)
        or state.is_unfinished("restore", "reset")
        or not observed.is_ours(node)
    ):
        return []
    held = observed.record.assignments.get(node, Assignments())
    revisions = {each.revision for part in (held.current, held.previous) for each in part.values()}
    unknown = [
        name
        for name, stamp in observed.hosts[node].stamps.items()
        if stamp["revision"] not in revisions and not _is_applied_elsewhere(observed, name)
    ]
    if not unknown:
        return []
    roles = state.nodes[node].node.roles
    if removal := state.reserved.get(node):
        roles = roles.union(removal.progress["roles"])
    # Its roles come from the master: a stamp alone earns a node no component.
    return [
        name
        for name in unknown
        if roles.intersection(components.ALL[name].roles)
        and _is_on(name, *state.all_settings.values(), observed.pillar.settings)
    ]


def _is_applied_elsewhere(observed: ObservedState, component: str) -> bool:
    """An admin node that was down for some updates has an add-on that the record has forgotten."""
    return components.is_addon(component) and any(
        observed.hosts[admin].has_stamp(component, assignment)
        for admin in filter(observed.is_ours, observed.admins)
        if (assignment := observed.record.assigned(admin).get(component))
    )


def _is_on(component: str, *candidates: Settings) -> bool:
    return any(map(components.ALL[component].enabled, candidates))


def _unrecorded_update(observed: ObservedState, unrecorded: Unrecorded) -> Settings | None:
    """The settings that the cluster shows, if the record does not know them."""
    state = observed.state
    # A pillar with a file that could not be read is one that no update has rolled out.
    pillar = state.settings if observed.pillar.obstacles else observed.pillar.settings
    renderer = _renderer(observed, state.with_settings(pillar))
    found = (
        _recognised(observed, renderer, node, name, observed.record.assigned(node).get(name))
        for node, names in unrecorded.items()
        for name in names
    )
    is_pillars = any(each and each.settings_id not in state.all_settings for each in found)
    settings = dict(pillar if is_pillars else state.settings)
    for section, key, value in _live_values(observed, unrecorded):
        if all(known[section][key] != value for known in state.all_settings.values()):
            settings[section] = {**settings[section], key: value}
    return None if settings in state.all_settings.values() else settings


def _live_values(
    observed: ObservedState, unrecorded: Unrecorded
) -> Iterator[tuple[str, str, object]]:
    """The settings that it would do most harm to take back, as the daemons themselves show them."""
    for node, names in unrecorded.items():
        member, kube_node = (
            observed.members.get(node),
            observed.kube_node(observed.state.nodes[node].node),
        )
        if "etcd" in names and member and member.version:
            yield "etcd", "version", _plain(member.version)
            yield "etcd", "client_port", urlsplit(member.client_urls[0]).port
        # Only from a control-plane node: a worker's word must not move the cluster's version.
        if {"kubelet", "apiserver"} <= set(names) and kube_node and kube_node["version"]:
            yield "kubernetes", "version", _plain(kube_node["version"])


def _recognised(
    observed: ObservedState, renderer: Renderer, node: str, name: str, recorded: Assignment | None
) -> Assignment | None:
    """The assignment whose files the node has: the recorded one repointed, or one rendered anew."""
    stamp, state = observed.hosts[node].stamps[name], renderer.state
    candidates = []
    if recorded:
        rendered = _rendered(renderer, node, name, recorded.settings_id)
        candidates.append(
            (recorded.settings_id, components.ALL[name].kept(recorded.spec, rendered))
        )
    candidates += [
        (key, _rendered(renderer, node, name, key))
        for key in dict.fromkeys([state.settings_id, *state.all_settings])
        if _is_on(name, state.all_settings[key])
    ]
    for key, spec in candidates:
        same = recorded and recorded.spec.identities == spec.identities
        found = Assignment(
            spec, key, recorded.certificates if recorded and same else {}, stamp["revision"]
        )
        digests = stamps.digests_of(found.as_pillar(name)["files"])
        if digests["configuration"] != stamp["configuration"]:
            continue
        if digests["certificates"] == stamp["certificates"]:
            return found
        # A host that was reinstalled since has keys that the old certificates do not fit. With no
        # certificate of its own, it is the CA that differs.
        return replace(found, certificates={}) if spec.identities else None
    return None


def _renderer(observed: ObservedState, state: State) -> Renderer:
    return Renderer(state, observed.record.keyring, topology_of(state), observed.pillar.options)


def _rendered(renderer: Renderer, node: str, name: str, key: str) -> Spec:
    names = [name]
    if name == components.HOST:
        state = renderer.state
        names += components.names_for(state.nodes[node].node, state.all_settings[key])
    return renderer.specs(node, dict.fromkeys(names, key))[name]


def _plain(version: str) -> str:
    return ".".join(map(str, versions.release(version)))
