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
from saltern.observe.state import View
from saltern.plan import convergence, steps, teardown
from saltern.plan.desired import Change, Goal, wire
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


def plan(view: View, arguments: Mapping[str, Any], snapshot: Snapshot) -> Plan:
    state = _survivors(view, arguments)
    members = [node.name for node in wire(state).etcd_members]
    is_in_place = _is_in_place(view, arguments, members)
    if view.etcd and view.etcd.leader and not is_in_place and "confirm" not in arguments:
        raise Refused(
            f"etcd still has quorum, and a restore would undo the last {_age(view, snapshot)}.",
            "If that is what you want:",
            orchestrate(KEY, **arguments, confirm=state.name),
        )

    scope = sorted(name for name in state.nodes if name in view.hosts)
    rebuilt = [state.nodes[name].node for name in scope if not view.is_ours(name)]
    host_checks.require_fit(view, rebuilt, state.settings)
    state = host_checks.with_machines(view, state, rebuilt)
    earlier = view.state.unfinished[KEY].progress if is_in_place else {}
    progress = earlier or {"file": snapshot.path.name, "members": members, "in_place": False}
    halting = view.state.with_unfinished(KEY, Unfinished(KEY, arguments, progress))
    done = state.with_unfinished(KEY, Unfinished(KEY, arguments, {**progress, "in_place": True}))

    wiring = replace(wire(state), old_etcd_ports=_etcd_ports_in_use(view))
    goal = Goal(view.without_api(), done, wiring)
    rollout = Rollout(goal, [change for name in scope for change in _changes(goal, name)])
    down = state.nodes.keys() - view.hosts.keys()
    pod_hosts = [node for node in map(goal.node, scope) if node.runs_kubelet]
    planned = [
        *rollout.installs(),
        *([] if is_in_place else _replace_data(goal, snapshot, members, halting)),
        *rollout.etcd_starts(),
        *rollout.control_plane(),
        *(teardown.delete_node(view, node) for node in _departed(state, snapshot)),
        *rollout.pod_hosts(),
        *steps.register(goal.view, pod_hosts),
        *rollout.addons(members[0], convergence.not_awaited(goal, down)),
        # The snapshot may have been taken during a drain.
        *([steps.uncordon(view, pod_hosts, wait=False)] if pod_hosts else []),
    ]
    source = f"{snapshot.path.name}, taken {_age(view, snapshot)} ago"
    return Plan(
        headline=f"Finish restoring {progress['file']}." if is_in_place else f"Restore {source}.",
        key=KEY,
        # Until something is stopped, nothing commits the operator to going on.
        begin=done if is_in_place else view.state,
        steps=planned,
        done=done,
        check=steps.check(goal, members[0], down=down, members=members),
        summary=(
            f"Cluster {state.name} works again, from {progress['file']}, with "
            f"{counted(len(members), 'etcd voter')}. Their old data is in {paths.RESTORE}."
        ),
        warnings=_warnings(goal, members, down),
        notes=inventory.edits(view.pillar, done),
    )


def _survivors(view: View, arguments: Mapping[str, Any]) -> State:
    """Without the nodes that are off, and without what other flows had half done."""
    state = view.state
    if view.admin not in view.hosts:
        reason = f"no answer from the admin node {view.admin} ({view.seen.silent[view.admin]})."
        raise Refused(reason, "Bring it back, or reinstall it under the same name.")
    needed = [
        name
        for name, entry in state.nodes.items()
        if entry.node.roles & {ETCD, CONTROL_PLANE} or set(_STOPPED) & {*view.record.assigned(name)}
    ]
    off = fencing.powered_off(view, needed, KEY, arguments)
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
        if name not in nodes and (entry.node.roles or view.record.assigned(name))
    }
    # With the snapshot's record, a member or API server may be younger than the record.
    left |= {
        name: view.pillar.nodes[name]
        for name in view.hosts.keys() - state.nodes.keys()
        if view.is_ours(name) and set(_STOPPED) & set(view.hosts[name].components)
    }
    # An update's progress is about reboots and settings, which etcd's data does not undo.
    kept = {key: flow for key, flow in state.unfinished.items() if flow.flow == "update"}
    return replace(state, nodes=nodes, removed={**state.removed, **left}, unfinished=kept)


def _is_in_place(view: View, arguments: Mapping[str, Any], members: list[str]) -> bool:
    """An earlier run has given every member its new data, which may have taken writes since."""
    earlier = view.state.unfinished.get(KEY)
    return bool(
        earlier
        and earlier.progress["in_place"]
        and earlier.arguments["snapshot"] == arguments["snapshot"]
        and earlier.progress["members"] == members
        and all(view.hosts[name].etcd_data for name in members)
    )


def _changes(goal: Goal, node: str) -> Iterator[Change]:
    """There is no service to protect, so nothing waits for its turn."""
    for name, spec in goal.specs(node, goal.component_names(node)).items():
        change = goal.compare(node, name, spec)
        if change.reasons or name in (*_STOPPED, *_UNSTAMPED):
            yield replace(change, live=False)


def _replace_data(goal: Goal, snapshot: Snapshot, members: list[str], halting: State) -> list[Step]:
    view, timeout = goal.view, goal.view.timeout("step")
    settings = {name: goal.site(name, "etcd").settings for name in members}
    least_revision = int(view.now.timestamp()) * _REVISIONS_A_SECOND
    unpacking = {
        "folder": paths.RESTORE,
        "sha256": snapshot.manifest.sha256,
        "peers": {name: etcd.peer_url(goal.node(name), settings[name]) for name in members},
        "programs": {
            name: paths.etcd_programs(it["etcd"]["version"]) for name, it in settings.items()
        },
        "cluster_token": uuid.uuid4().hex,
        "least_revision": least_revision if _can_bump(goal, members) else None,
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
        _halt(goal),
        *_forget_pod_networks(goal, snapshot),
        replace(
            on_members("set the old data aside on", "restore-swap", folder), records=goal.state
        ),
    ]


def _halt(goal: Goal) -> Step:
    """Also on the nodes that leave, such as a replacement that had half joined."""
    view = goal.view
    staying = goal.state.nodes.keys() & view.hosts.keys()
    nodes = sorted(staying | set(filter(view.is_ours, goal.state.removed)))
    drops = {
        name: extra
        for name in staying
        if (extra := sorted(view.record.assigned(name).keys() - set(goal.component_names(name))))
    }
    return Step(
        "stop the control plane and etcd",
        {name: ["restore-halt"] for name in nodes},
        view.timeout("step"),
        {"units": [components.label(it) for it in reversed(_STOPPED)], "stamps": _UNSTAMPED},
        drops=drops,
    )


def _forget_pod_networks(goal: Goal, snapshot: Snapshot) -> list[Step]:
    """A node that joined later registers anew, and may then be given another subnet."""
    view = goal.view
    return [
        steps.clean(view, name, ["kubelet"], f"end the Pods on {name}, which the snapshot lacks")
        for name in sorted(goal.state.nodes)
        if view.is_ours(name) and "kubelet" in view.hosts[name].components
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


def _etcd_ports_in_use(view: View) -> frozenset[int]:
    """More than one only if an update stopped while it was moving etcd's client port."""
    held = (it for node in view.state.nodes for it in view.record.assigned(node).values())
    used = {assignment.settings_id for assignment in held}
    return frozenset(view.state.all_settings[it]["etcd"]["client_port"] for it in used)


def _can_bump(goal: Goal, members: Collection[str]) -> bool:
    running = (goal.site(name, "etcd").settings["etcd"]["version"] for name in members)
    return all(map(versions.etcd_can_bump_revision, running))


def _age(view: View, snapshot: Snapshot) -> str:
    return duration(view.now - snapshot.manifest.time)


def _warnings(goal: Goal, members: list[str], down: Collection[str]) -> list[str]:
    found = convergence.warnings(goal, ())
    if not _can_bump(goal, members):
        found.append(
            "This etcd is too old to bump the revision. Afterwards, restart every Pod that "
            "watches the API, such as CoreDNS and your own controllers."
        )
    if down:
        found.append(f"No answer from {listed(down)}. Restart kubelet and kube-proxy there.")
    if left := goal.state.removed.keys() - goal.view.state.removed.keys():
        found.append(
            f"This removes {listed(left)} from the cluster. Reinstall each before it is used "
            "again, or clean it with a removal."
        )
    return found
