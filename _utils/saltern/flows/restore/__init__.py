"""Plan a restore: every member starts again from one snapshot, as a new etcd cluster."""

import base64
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltern import components, paths, versions
from saltern.backup import chunks
from saltern.backup.archive import Snapshot
from saltern.checks import fencing, inventory
from saltern.checks import hosts as host_checks
from saltern.commands import orchestrate
from saltern.components import etcd
from saltern.errors import Refused
from saltern.model import CONTROL_PLANE, ETCD, Node
from saltern.observe.state import ObservedState
from saltern.plan import convergence, steps, teardown
from saltern.plan.desired import Change, DesiredState, topology_of
from saltern.plan.plan import Plan, Step
from saltern.plan.rollout import Rollout
from saltern.record.state import State, Unfinished
from saltern.wording import counted, duration, listed

KEY = "restore"

_STOPPED = ("etcd", "apiserver", "controller_manager", "scheduler")
# These keep the Pods going meanwhile. Without its stamp, each is restarted or applied afterwards.
_UNSTAMPED = ("kubelet", "kube_proxy", *components.ADDONS)
# The revision is tied to the clock, so it also passes that of any earlier restore.
_REVISIONS_A_SECOND = 10_000


def plan(observed: ObservedState, arguments: Mapping[str, Any], snapshot: Snapshot) -> Plan:
    state = _survivors(observed, arguments)
    members = [node.name for node in topology_of(state).etcd_members]
    is_in_place = _is_in_place(observed, arguments, members)
    if observed.etcd and observed.etcd.leader and not is_in_place and "confirm" not in arguments:
        raise Refused(
            f"etcd still has quorum, and a restore would undo the last {_age(observed, snapshot)}.",
            "If that is what you want:",
            orchestrate(KEY, **arguments, confirm=state.name),
        )

    scope = sorted(name for name in state.nodes if name in observed.hosts)
    rebuilt = [state.nodes[name].node for name in scope if not observed.is_ours(name)]
    host_checks.require_fit(observed, rebuilt, state.settings)
    state = host_checks.with_machines(observed, state, rebuilt)
    earlier = observed.state.unfinished[KEY].progress if is_in_place else {}
    progress = earlier or {"file": snapshot.path.name, "members": members, "in_place": False}
    halting = observed.state.with_unfinished(KEY, Unfinished(KEY, arguments, progress))
    done = state.with_unfinished(KEY, Unfinished(KEY, arguments, {**progress, "in_place": True}))

    topology = replace(topology_of(state), old_etcd_ports=_etcd_ports_in_use(observed))
    desired = DesiredState(observed.without_api(), done, topology)
    rollout = Rollout(desired, [change for name in scope for change in _changes(desired, name)])
    down = state.nodes.keys() - observed.hosts.keys()
    pod_hosts = [node for node in map(desired.node, scope) if node.runs_kubelet]
    planned = [
        *rollout.installs(),
        *([] if is_in_place else _replace_data(desired, snapshot, members, halting)),
        *rollout.etcd_starts(),
        *rollout.control_plane(),
        *(teardown.delete_node(observed, node) for node in _departed(state, snapshot)),
        *rollout.pod_hosts(),
        *steps.register(desired.observed, pod_hosts),
        *rollout.addons(members[0], convergence.not_awaited(desired, down)),
        # The snapshot may have been taken during a drain.
        *([steps.uncordon(observed, pod_hosts, wait=False)] if pod_hosts else []),
    ]
    source = f"{snapshot.path.name}, taken {_age(observed, snapshot)} ago"
    return Plan(
        headline=f"Finish restoring {progress['file']}." if is_in_place else f"Restore {source}.",
        key=KEY,
        # Until something is stopped, nothing commits the operator to going on.
        begin=done if is_in_place else observed.state,
        steps=planned,
        done=done,
        check=steps.check(desired, members[0], down=down, members=members),
        summary=(
            f"Cluster {state.name} works again, from {progress['file']}, with "
            f"{counted(len(members), 'etcd voter')}. Their old data is in {paths.RESTORE}."
        ),
        warnings=_warnings(desired, members, down),
        notes=inventory.edits(observed.pillar, done),
    )


def _survivors(observed: ObservedState, arguments: Mapping[str, Any]) -> State:
    """Without the nodes that are off, and without what other flows had half done."""
    state = observed.state
    if observed.admin not in observed.hosts:
        cause = observed.seen.silent[observed.admin]
        reason = f"no answer from the admin node {observed.admin} ({cause})."
        raise Refused(reason, "Bring it back, or reinstall it under the same name.")
    needed = [
        name
        for name, entry in state.nodes.items()
        if entry.node.roles & {ETCD, CONTROL_PLANE}
        or set(_STOPPED) & {*observed.record.assigned(name)}
    ]
    off = fencing.powered_off(observed, needed, KEY, arguments)
    nodes = {name: it for name, it in state.nodes.items() if it.node.roles and name not in off}
    for role in (ETCD, CONTROL_PLANE):
        if not any(role in entry.node.roles for entry in nodes.values()):
            raise Refused(
                f"no node with the {role} role would be left.",
                "Bring one back, or reinstall it under the same name and address.",
            )
    # A spare that a removal had reserved is a spare again, unless something was put on it.
    left = {
        name: entry.node
        for name, entry in state.nodes.items()
        if name not in nodes and (entry.node.roles or observed.record.assigned(name))
    }
    # With the snapshot's record, a member or API server may be younger than the record.
    left |= {
        name: observed.pillar.nodes[name]
        for name in observed.hosts.keys() - state.nodes.keys()
        if observed.is_ours(name) and set(_STOPPED) & set(observed.hosts[name].components)
    }
    # An update's progress is about reboots and settings, which etcd's data does not undo.
    kept = {key: flow for key, flow in state.unfinished.items() if flow.flow == "update"}
    return replace(state, nodes=nodes, removed={**state.removed, **left}, unfinished=kept)


def _is_in_place(observed: ObservedState, arguments: Mapping[str, Any], members: list[str]) -> bool:
    """An earlier run has given every member its new data, which may have taken writes since."""
    earlier = observed.state.unfinished.get(KEY)
    return bool(
        earlier
        and earlier.progress["in_place"]
        and earlier.arguments["snapshot"] == arguments["snapshot"]
        and earlier.progress["members"] == members
        and all(observed.hosts[name].etcd_data for name in members)
    )


def _changes(desired: DesiredState, node: str) -> Iterator[Change]:
    """There is no service to protect, so nothing waits for its turn."""
    for name, spec in desired.specs(node, desired.component_names(node)).items():
        change = desired.compare(node, name, spec)
        if change.reasons or name in (*_STOPPED, *_UNSTAMPED):
            yield replace(change, live=False)


def _replace_data(
    desired: DesiredState, snapshot: Snapshot, members: list[str], halting: State
) -> list[Step]:
    observed, timeout = desired.observed, desired.observed.timeout("step")
    settings = {name: desired.context(name, "etcd").settings for name in members}
    least_revision = int(observed.now.timestamp()) * _REVISIONS_A_SECOND
    unpacking = {
        "folder": paths.RESTORE,
        "sha256": snapshot.manifest.sha256,
        "peers": {name: etcd.peer_url(desired.node(name), settings[name]) for name in members},
        "programs": {
            name: paths.etcd_programs(it["etcd"]["version"]) for name, it in settings.items()
        },
        "cluster_token": uuid.uuid4().hex,
        "least_revision": least_revision if _can_bump(desired, members) else None,
    }

    def parts() -> Iterator[Mapping[str, Any]]:
        for offset, piece in snapshot.pieces(chunks.FOR_PILLAR):
            yield {"offset": offset, "piece": base64.b64encode(piece).decode()}

    def on_members(title: str, action: str, arguments: Mapping[str, Any]) -> Step:
        work = {name: [action] for name in members}
        return Step(f"{title} {listed(members)}", work, timeout, arguments)

    folder = {"folder": paths.RESTORE}
    return [
        replace(on_members("send the snapshot to", "restore-receive", folder), parts=parts),
        replace(
            on_members("verify and unpack it on", "restore-unpack", unpacking), records=halting
        ),
        _halt(desired),
        *_forget_pod_networks(desired, snapshot),
        replace(
            on_members("set the old data aside on", "restore-swap", folder), records=desired.state
        ),
    ]


def _halt(desired: DesiredState) -> Step:
    """Also on the nodes that leave, such as a replacement that had half joined."""
    observed = desired.observed
    staying = desired.state.nodes.keys() & observed.hosts.keys()
    nodes = sorted(staying | set(filter(observed.is_ours, desired.state.removed)))
    drops = {
        name: extra
        for name in staying
        if (
            extra := sorted(
                observed.record.assigned(name).keys() - set(desired.component_names(name))
            )
        )
    }
    return Step(
        "stop the control plane and etcd",
        {name: ["restore-halt"] for name in nodes},
        observed.timeout("step"),
        {"units": [components.label(it) for it in reversed(_STOPPED)], "stamps": _UNSTAMPED},
        drops=drops,
    )


def _forget_pod_networks(desired: DesiredState, snapshot: Snapshot) -> list[Step]:
    """A node that joined later registers anew, and may then be given another subnet."""
    observed = desired.observed
    return [
        steps.clean(
            observed, name, ["kubelet"], f"end the Pods on {name}, which the snapshot lacks"
        )
        for name in sorted(desired.state.nodes)
        if observed.is_ours(name) and "kubelet" in observed.hosts[name].components
        if "kubelet" not in snapshot.record.assigned(name)
    ]


def _departed(state: State, snapshot: Snapshot) -> list[Node]:
    """Nodes that the snapshot would bring back from the dead."""
    in_use = {entry.node.node_name for entry in state.nodes.values()}
    return [
        entry.node
        for name, entry in sorted(snapshot.record.state.nodes.items())
        if "kubelet" in snapshot.record.assigned(name) and entry.node.node_name not in in_use
    ]


def _etcd_ports_in_use(observed: ObservedState) -> frozenset[int]:
    """More than one only if an update stopped while it was moving etcd's client port."""
    held = (it for node in observed.state.nodes for it in observed.record.assigned(node).values())
    used = {assignment.settings_id for assignment in held}
    return frozenset(observed.state.all_settings[it]["etcd"]["client_port"] for it in used)


def _can_bump(desired: DesiredState, members: Collection[str]) -> bool:
    running = (desired.context(name, "etcd").settings["etcd"]["version"] for name in members)
    return all(map(versions.etcd_can_bump_revision, running))


def _age(observed: ObservedState, snapshot: Snapshot) -> str:
    return duration(observed.now - snapshot.manifest.time)


def _warnings(desired: DesiredState, members: list[str], down: Collection[str]) -> list[str]:
    found = convergence.warnings(desired, ())
    if not _can_bump(desired, members):
        found.append(
            "This etcd is too old to bump the revision. Afterwards, restart every Pod that "
            "watches the API, such as CoreDNS and your own controllers."
        )
    if down:
        found.append(f"No answer from {listed(down)}. Restart kubelet and kube-proxy there.")
    if left := desired.state.removed.keys() - desired.observed.state.removed.keys():
        found.append(
            f"This removes {listed(left)} from the cluster. Reinstall each before it is used "
            "again, or clean it with a removal."
        )
    return found
