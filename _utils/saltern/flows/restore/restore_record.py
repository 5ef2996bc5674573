"""Which record a restore works from, and the plan of one that brings back nothing else."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern.backup import catalog
from saltern.backup.archive import Snapshot
from saltern.checks import hosts as host_checks
from saltern.checks import inventory
from saltern.commands import orchestrate, runner
from saltern.errors import Refused
from saltern.model import ETCD
from saltern.observe.state import ObservedState
from saltern.plan import steps, teardown
from saltern.plan.desired import DesiredState, topology_of
from saltern.plan.plan import Plan, Step
from saltern.plan.rollout import Rollout
from saltern.record.state import Unfinished
from saltern.record.store import Lost, Record, Store
from saltern.wording import duration, listed

KEY = "restore of the record"


def sources(store: Store, arguments: Mapping[str, Any]) -> tuple[Snapshot, Record]:
    """The master's own record knows the nodes as they are now, so it wins unless it is lost."""
    snapshot = catalog.fetch(store.snapshots, arguments["snapshot"])
    theirs, name = snapshot.manifest, store.folder.name
    try:
        own = store.load()
    except Lost:
        own = None
    if theirs.cluster != name or (own and own.state.id != theirs.cluster_id):
        whose = f"cluster {theirs.cluster}" if theirs.cluster != name else f"another {name}"
        raise Refused(f"{snapshot.path} is a snapshot of {whose}.", "Name one of this cluster's.")
    if own and not (arguments.get("record_only") and "confirm" in arguments):
        # Most nodes run what they ran then, and one copy of that is enough.
        then, now = snapshot.record.assignments, own.assignments
        held = {node: now[node] if now.get(node) == it else it for node, it in then.items()}
        return replace(snapshot, record=replace(snapshot.record, assignments=held)), own
    # A restore that was under way when the snapshot was taken is long over.
    state = snapshot.record.state
    others = {key: flow for key, flow in state.unfinished.items() if flow.flow != "restore"}
    copy = replace(snapshot.record, state=replace(state, unfinished=others))
    return replace(snapshot, record=copy), copy


def require_own_hosts(observed: ObservedState, snapshot: Snapshot) -> None:
    """With the record gone, only the hosts can tell two clusters of one name apart."""
    if strays := host_checks.strays(observed):
        raise Refused(
            f"{snapshot.path} is not a snapshot of the {observed.state.name} on {listed(strays)}.",
            "Name one of this cluster's.",
        )


def plan(observed: ObservedState, arguments: Mapping[str, Any], snapshot: Snapshot) -> Plan:
    whole = orchestrate("restore", snapshot=arguments["snapshot"])
    if not any(map(observed.is_ours, observed.hosts)):
        reason = "no host that answers runs this cluster, so the record alone is of no use."
        raise Refused(reason, "Accept their Salt keys. Or, if they were reinstalled:", whole)

    # The admin node is often the master's own host, and lost along with it.
    admin = observed.state.nodes[observed.admin].node
    rebuilt = [admin] if admin.name in observed.hosts and not observed.is_ours(admin.name) else []
    host_checks.require_fit(observed, rebuilt, observed.state.settings)
    state = host_checks.with_machines(observed, observed.state, rebuilt)
    state = state.with_unfinished(KEY, Unfinished("restore", arguments, only_check_left=True))
    desired = DesiredState(observed, state, topology_of(state))

    is_new = observed.record is snapshot.record
    planned = [Step("take the record from the snapshot")] if is_new else []
    check, warnings = Step("leave the cluster as it is"), list[str]()
    if not (deferred := _obstacle(observed, whole)):
        faults, etcd_node = teardown.Faults.of(desired), observed.etcd_node()
        if observed.record.assigned(admin.name).keys() - observed.hosts[admin.name].stamps.keys():
            rollout = Rollout(desired, desired.changes(admin.name))
            ignored = [desired.node(name).node_name for name in faults.down]
            planned += [
                *rollout.installs(),
                *rollout.control_plane(),
                *rollout.addons(etcd_node, ignored),
            ]
        check = steps.check(
            desired, etcd_node, down=faults.down, dead_members=faults.members, dex=faults.dex_ok
        )
        warnings += faults.warnings
    if not is_new:
        replacing = orchestrate("restore", **arguments, confirm=state.name)
        warnings.append(f"This master's record is whole, so it stays. To replace it: {replacing}")
    age = duration(observed.now - snapshot.manifest.time)
    return Plan(
        headline=f"Bring back the record from {snapshot.path.name}, taken {age} ago.",
        key=KEY,
        begin=state,
        steps=planned,
        done=state,
        check=check,
        summary=f"This master runs cluster {state.name}, which works. etcd was not touched.",
        warnings=warnings,
        notes=inventory.edits(observed.pillar, state),
        deferred=deferred and f"the record is in place, but {deferred}",
    )


def _obstacle(observed: ObservedState, whole: str) -> str:
    """Why the cluster cannot be checked. The record is needed to mend any of these."""
    if observed.admin not in observed.hosts:
        return (
            f"the admin node {observed.admin} does not answer. Bring it back, and run this again."
        )
    if not any(
        observed.is_healthy_voter(name) and observed.is_ours(name) for name in observed.members
    ):
        return f"etcd has no quorum. Bring its members back, or restore it too:\n  {whole}"
    recorded = {name for name, entry in observed.state.nodes.items() if ETCD in entry.node.roles}
    if observed.etcd and (
        len(observed.etcd.members) != len(observed.members) or recorded - observed.members.keys()
    ):
        return (
            "etcd's members have changed since the snapshot. Bring back a newer one with "
            f"confirm, or follow what this says:\n  {runner('status')}"
        )
    return ""
