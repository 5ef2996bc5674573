"""Plan a restore: every member starts again from one snapshot, as a new etcd cluster."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltern.checks import etcd as etcd_checks
from saltern.checks import fencing, inventory, space
from saltern.checks import hosts as host_checks
from saltern.common import paths
from saltern.common.commands import orchestrate, revocation
from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import ADMIN, CONTROL_PLANE, ETCD, SURVIVOR, Node
from saltern.common.wording import counted, listed
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, Invocation, Prepared
from saltern.flows.restore import adoption, data, going_back, losses, restore_record, room
from saltern.flows.restore.data import STOPPED, UNSTAMPED
from saltern.flows.restore.old_keys import OldKeys
from saltern.flows.restore.search import Search
from saltern.flows.restore.single_stack import SingleStack
from saltern.flows.restore.source import Source
from saltern.observe import newest
from saltern.observe.state import ObservedState
from saltern.plan import access, convergence, final_check, kubernetes
from saltern.plan.desired import Change, DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import in_phases
from saltern.record import uncleaned
from saltern.record.rendering import topology_of
from saltern.record.state import State, Unfinished

KEY = "restore"


def plan(observed: ObservedState, arguments: Arguments, source: Source | None) -> Plan:
    if source:
        source.require_own_hosts(observed)
    if source is None or arguments.get("record_only"):
        return restore_record.plan(observed, arguments, source)
    etcd_checks.require_one_cluster(observed)
    state = _survivors(observed, arguments)
    keys = OldKeys(observed.record.keyring, source.record.keyring)
    observed = replace(observed, record=replace(observed.record, keyring=keys.needed))
    members = [node.name for node in topology_of(state).etcd_members]
    progress = _progress(observed, arguments, source, members)
    is_in_place = progress["in_place"]
    size = (space.largest(observed) if is_in_place else 0) or source.size
    placed = Unfinished(KEY, arguments, {**progress, "in_place": True})
    desired = _desired(observed, state, placed, source)
    for_etcd = room.with_larger_quota(desired, members, size)
    desired = replace(desired, state=for_etcd.state)
    begin = replace(observed.state, all_settings=desired.state.all_settings)
    halting = begin.with_unfinished(KEY, Unfinished(KEY, arguments, progress))
    observed = replace(observed, kubectl_on=desired.observed.kubectl_node)

    scope = sorted(state.nodes.keys() & observed.hosts.keys())
    down = state.nodes.keys() - observed.hosts.keys()
    changes = [change for name in scope for change in _changes(desired, for_etcd, name)]
    if is_adopting := adoption.is_under_way(observed):
        changes = [change for change in changes if adoption.is_due(observed, change)]
    rollout = Rollout(desired, changes)
    pod_hosts = [node for node in map(desired.node, scope) if node.runs_kubelet]
    single_stack = SingleStack(desired, source, pod_hosts)
    is_saved = is_in_place or (_has_halted(observed) and not source.survivor)
    replacing = [
        *data.send(desired, source, members, halting),
        *(adoption.set_aside(desired, changes) if is_adopting else []),
        *data.swap(desired, source, members, keys.were_published),
    ]
    saving = [
        *rollout.installs(),
        *([] if is_saved else data.save(observed, source)),
        *keys.saving(),
    ]
    starting = [
        *rollout.etcd_starts(),
        *room.steps(for_etcd, members, size),
        *rollout.control_plane(authorizes=False),
        *access.authorize(desired, starting=scope),  # the snapshot has the rights of its own day
        *([kubernetes.publish_keys(observed, keys.needed)] if keys.were_published else []),
        *(kubernetes.delete_node(observed, node) for node in _departed(state, source)),
        *single_stack.before_kubelets(),
        *rollout.pod_hosts(),
        *convergence.register(desired, scope),
        *rollout.addons(members[0], convergence.not_awaited(desired, down)),
        *single_stack.after_addons(),
        # The snapshot may have been taken during a drain.
        *([kubernetes.uncordon(observed, pod_hosts, wait=False)] if pod_hosts else []),
    ]
    faults = final_check.Faults(down, dex_ok=not is_adopting, issuer_ok=not is_adopting)
    off = arguments.get("powered_off", ())
    fresh = f"Restore {source.described(observed)}."
    return Plan(
        headline=f"Finish restoring {progress['file']}." if is_in_place else fresh,
        key=KEY,
        # Until something is stopped, nothing commits the operator to going on.
        begin=desired.state if is_in_place else begin,
        steps=in_phases(
            {"save": saving, "replace": [] if is_in_place else replacing, "start": starting}
        ),
        done=desired.state,
        check=final_check.step(desired, members[0], faults, members, changed=scope),
        summary=(
            f"Cluster {state.name} works again, from {progress['file']}, with "
            f"{counted(len(members), 'etcd voter')}. Their old data is in {paths.RESTORE}."
        ),
        warnings=[
            *_warnings(desired, members, down),
            *keys.warnings(observed),
            *single_stack.warnings(),
            *([] if progress["goes_back"] else going_back.warnings(observed, source)),
        ],
        notes=[
            *inventory.edits(observed.pillar, desired.state),
            *([revocation(state.name, off)] if off else []),
            *([f"Finish the adoption:\n  {orchestrate('adopt')}"] if is_adopting else []),
        ],
        new_settings=desired.new_settings if progress["goes_back"] else {},
    )


def _progress(
    observed: ObservedState, arguments: Arguments, source: Source, members: list[str]
) -> Mapping[str, Any]:
    """What a rerun has to know; or a refusal, if data would be lost unasked."""
    earlier = observed.state.unfinished.get(KEY)
    if earlier and _is_in_place(observed, arguments, members):
        return {"goes_back": False, **earlier.progress}
    is_resumed = earlier and _has_halted(observed) and earlier.progress["file"] == source.name
    if not is_resumed:
        losses.require_none(observed, arguments, source)
    began = earlier.progress.get("began") if earlier and _has_halted(observed) else None
    return {
        "file": source.name,
        "members": members,
        "in_place": False,
        "began": began or observed.now.isoformat(),
        "goes_back": going_back.is_asked(observed, source),
    }


def _has_halted(observed: ObservedState) -> bool:
    """An earlier run has saved the old cluster's data and stopped it, but not replaced it all."""
    earlier = observed.state.unfinished.get(KEY)
    return bool(earlier and not earlier.progress["in_place"] and not observed.has_quorum)


def _desired(
    observed: ObservedState, state: State, flow: Unfinished, source: Source
) -> DesiredState:
    new_settings: dict[str, str] = {}
    if adoption.is_under_way(observed):
        state, new_settings = adoption.carried_on(observed, state)
    elif flow.progress["goes_back"]:
        settings = state.settings
        if not _is_in_place(observed, flow.arguments, flow.progress["members"]):
            settings = going_back.settings(observed, source)
        state = state.with_default_settings(settings).without_unfinished("update")
        new_settings = dict.fromkeys(state.nodes.keys() & observed.hosts.keys(), state.settings_id)
    rebuilt = [
        entry.node
        for name, entry in sorted(state.nodes.items())
        if name in observed.hosts and not observed.is_ours(name)
    ]
    host_checks.require_fit(observed, rebuilt, state.settings)
    state = host_checks.with_machines(observed, state, rebuilt).with_unfinished(KEY, flow)
    topology = replace(topology_of(state), old_etcd_ports=_etcd_ports_in_use(observed))
    observed = observed.without_api()
    kubectl_on = next(name for name in observed.kubectl_nodes if name in state.nodes)
    return DesiredState(replace(observed, kubectl_on=kubectl_on), state, topology, new_settings)


def _survivors(observed: ObservedState, arguments: Arguments) -> State:
    """The record without the nodes that are off, and without other flows' unfinished work."""
    state = observed.state
    off = fencing.powered_off(observed, fencing.servers(observed), KEY, arguments)
    nodes = {
        name: entry for name, entry in state.nodes.items() if entry.node.roles and name not in off
    }
    for role in (ETCD, CONTROL_PLANE):
        if not any(role in entry.node.roles for entry in nodes.values()):
            raise Refused(
                f"no node with the {role} role would be left.",
                "Bring one back, or reinstall it under the same name and address.",
            )
    if not any(ADMIN in entry.node.roles for entry in nodes.values()):
        server = min(name for name, entry in nodes.items() if CONTROL_PLANE in entry.node.roles)
        nodes[server] = nodes[server].given(frozenset({ADMIN}))
    # A spare that a removal had reserved is a spare again, unless something was put on it.
    left = {
        name: entry.node
        for name, entry in state.nodes.items()
        if name not in nodes and (entry.node.roles or observed.record.assigned(name))
    }
    # With the snapshot's record, a member or API server may be younger than the record.
    left |= {
        name: observed.pillar.nodes[name]
        for name in observed.hosts.keys() - state.nodes.keys() - state.removed.keys()
        if observed.is_ours(name) and set(STOPPED) & set(observed.hosts[name].components)
    }
    # Their progress is about reboots, settings and keys, which etcd's data does not undo.
    kept = {
        key: flow for key, flow in state.unfinished.items() if flow.flow in ("update", "rotate")
    }
    state = replace(state, nodes=nodes, removed={**state.removed, **left}, unfinished=kept)
    return uncleaned.noted(state, observed.record, left)


def _is_in_place(observed: ObservedState, arguments: Arguments, members: list[str]) -> bool:
    """An earlier run has given every member its new data, which may have taken writes since."""
    earlier = observed.state.unfinished.get(KEY)
    return bool(
        earlier
        and earlier.progress["in_place"]
        and earlier.arguments["snapshot"] == arguments["snapshot"]
        and earlier.progress["members"] == members
        and all(observed.hosts[name].etcd_data for name in members)
    )


def _changes(desired: DesiredState, for_etcd: DesiredState, node: str) -> Iterator[Change]:
    """All changes at once, since the cluster is down anyway."""
    assigned = desired.observed.record.assigned(node)
    for name, spec in desired.specs(node, desired.component_names(node)).items():
        change = (
            for_etcd.compare(node, name) if name == "etcd" else desired.compare(node, name, spec)
        )
        if change.reasons or (name in (*STOPPED, *UNSTAMPED) and name in assigned):
            yield replace(change, live=False)


def _departed(state: State, source: Source) -> list[Node]:
    """The removed Nodes that the snapshot would bring back."""
    in_use = {entry.node.node_name for entry in state.nodes.values()}
    return [
        entry.node
        for name, entry in sorted(source.record.state.nodes.items())
        if source.has_node(name) and entry.node.node_name not in in_use
    ]


def _etcd_ports_in_use(observed: ObservedState) -> frozenset[int]:
    """More than one only if an update stopped while it was moving etcd's client port."""
    held = (
        each for node in observed.state.nodes for each in observed.record.assigned(node).values()
    )
    used = {assignment.settings_id for assignment in held}
    return frozenset(observed.state.all_settings[key]["etcd"]["client_port"] for key in used)


def _warnings(desired: DesiredState, members: list[str], down: Collection[str]) -> list[str]:
    found = convergence.warnings(desired, ())
    if not data.can_bump_revision(desired, members):
        found.append(
            "This etcd is too old to bump the revision. Afterwards, restart every Pod that "
            "watches the API, such as CoreDNS and your own controllers."
        )
    if pod_hosts := [name for name in down if desired.node(name).runs_kubelet]:
        found.append(f"No answer from {listed(pod_hosts)}. Restart kubelet and kube-proxy there.")
    if admins := set(down) & set(desired.state.holders(ADMIN)):
        found += (
            f"No answer from the admin node {name}. Bring it back, or remove it."
            for name in sorted(admins)
        )
    if desired.state.main_admin != desired.observed.state.main_admin:
        found.append(f"{desired.state.main_admin} is the admin node from now on.")
    if left := desired.state.removed.keys() - desired.observed.state.removed.keys():
        found.append(
            f"This removes {listed(left)} from the cluster. Reinstall each before it is used "
            "again, or clean it with a removal."
        )
    return found


def _prepare(call: Invocation) -> Prepared:
    arguments = call.arguments
    observed, source = Search(call.master, call.pillar, arguments).run(call.nodes)
    return Prepared(
        observed,
        lambda: plan(observed, arguments, source),
        history=source.history if source else {},
        outdates_copies="record_only" not in arguments or arguments.get("key") == newest.LOST,
    )


def _key_file(key: str, value: object) -> str:
    if "AGE-SECRET-KEY" in (path := values.text(key, value)).upper():
        raise InvalidInput(
            f"{key}: takes the path of a file. Salt keeps arguments in its job cache, so rotate "
            "the CAs afterwards, which replaces the recovery key."
        )
    return path


def _validate(arguments: Arguments) -> None:
    snapshot, record_only = arguments.get("snapshot"), arguments.get("record_only")
    if not (snapshot or record_only):
        advice = "Give `survivor`, `latest`, a name or a path:"
        raise Refused("restore needs a snapshot.", advice, orchestrate(KEY, snapshot="latest"))
    if record_only and snapshot == SURVIVOR:
        raise Refused("record_only leaves etcd's data alone.", "Leave out snapshot.")
    if record_only and arguments.get("powered_off"):
        raise Refused("record_only stops nothing.", "Leave out powered_off.")


FLOW = Flow(
    name="restore",
    phases=("save", "replace", "start", "check"),
    prepare=_prepare,
    arguments={
        "snapshot": values.optional(values.text),
        "confirm": values.optional(values.text),
        "powered_off": values.names,
        "record_only": values.flag,
        "key": values.optional(_key_file),
    },
    validate=_validate,
    runs_beside_kubeadm=True,
)
