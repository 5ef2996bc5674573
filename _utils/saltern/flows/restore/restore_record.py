"""Plan a restore that brings back the record and nothing else."""

from saltern.checks import fencing, inventory, unfinished
from saltern.checks import hosts as host_checks
from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate, runner
from saltern.common.errors import Refused
from saltern.common.model import ADMIN, ETCD
from saltern.common.wording import listed
from saltern.engine.flow import Arguments
from saltern.flows.restore.old_keys import OldKeys
from saltern.flows.restore.source import LATEST, Source
from saltern.observe.state import ObservedState
from saltern.plan import convergence, final_check
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Step
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

KEY = "restore of the record"


def plan(observed: ObservedState, arguments: Arguments, source: Source | None) -> Plan:
    whole = {key: arguments[key] for key in ("snapshot", "key") if key in arguments}
    if not any(map(observed.is_ours, observed.hosts)):
        reason = (
            "no host that answers runs this cluster, so restoring only the record would not help."
        )
        command = orchestrate("restore", **{"snapshot": LATEST, **whole})
        raise Refused(reason, "Accept their Salt keys. Or, if they were reinstalled:", command)
    if source and observed.origin and (rotated := record_checks.later_keys(observed)):
        raise Refused(
            f"{source.name} is older than the keys on {listed(rotated)}.",
            "Name a later snapshot. With none, only a whole restore can go back to its keys:",
            orchestrate("restore", **whole),
        )
    record_checks.require_record(observed)
    desired = _desired(observed, arguments)
    state = desired.state
    steps = [Step(f"save {observed.origin} as this master's record")] if observed.origin else []
    if source and "confirm" in arguments:
        steps += OldKeys(observed.record.keyring, source.record.keyring).saving()
    check, warnings = Step("leave the cluster as it is"), list[str]()
    if not (deferred := _obstacle(observed)):
        rebuilt, etcd_node = _to_rebuild(observed), observed.etcd_node()
        faults = final_check.Faults.of(desired, rebuilt)
        steps += _rebuild_admins(desired, faults, etcd_node)
        check = final_check.step(desired, etcd_node, faults, newcomers=rebuilt)
        warnings += faults.warnings
    if source and not (observed.origin or observed.record.serial):
        replacing = orchestrate("restore", **{**arguments, "confirm": state.name})
        warnings.append(f"This master's record is intact, so it stays. To replace it: {replacing}")
    return Plan(
        headline="Bring back the record." if observed.origin else "Keep this master's record.",
        key=KEY,
        begin=state,
        steps=steps,
        done=state,
        check=check,
        summary=f"This master runs cluster {state.name}, which works. etcd was not touched.",
        warnings=warnings,
        notes=inventory.edits(observed.pillar, state),
        deferred=deferred and f"the record is in place, but {deferred}",
    )


def _desired(observed: ObservedState, arguments: Arguments) -> DesiredState:
    admins = (observed.state.nodes[name].node for name in _to_rebuild(observed))
    rebuilt = [node for node in admins if not observed.is_ours(node.name)]
    host_checks.require_fit(observed, rebuilt, observed.state.settings)
    state = host_checks.with_machines(observed, observed.state, rebuilt)
    state = state.with_unfinished(KEY, Unfinished("restore", arguments, only_check_left=True))
    return DesiredState(observed, state, topology_of(state))


def _to_rebuild(observed: ObservedState) -> list[str]:
    """An admin node is often the master's own host, and lost along with it.

    One with other roles has to replace itself, since etcd or Kubernetes knows it.
    """
    return [
        name
        for name in observed.admins
        if name in observed.hosts
        and observed.state.nodes[name].node.roles == {ADMIN}
        and observed.record.assigned(name).keys() - observed.hosts[name].stamps.keys()
    ]


def _rebuild_admins(
    desired: DesiredState, faults: final_check.Faults, etcd_node: str
) -> list[Step]:
    nodes = _to_rebuild(desired.observed)
    rollout = Rollout(desired, [change for name in nodes for change in desired.changes(name)])
    ignored = convergence.not_awaited(desired, faults.down)
    return [*rollout.installs(), *rollout.control_plane(), *rollout.addons(etcd_node, ignored)]


def _obstacle(observed: ObservedState) -> str:
    """Why the cluster cannot be checked. The record is needed to fix any of these."""
    state = observed.state
    for key in unfinished.blocking(state, ()):
        if key in ("restore", "reset") or not state.established:
            return f"the {key} has not finished:\n  {state.unfinished[key].command}"
    if not any(map(observed.is_ours, observed.kubectl_nodes)) and not _to_rebuild(observed):
        return "no admin or control-plane node answers. Bring one back, and run this again."
    if not any(
        observed.is_healthy_voter(name) and observed.is_ours(name) for name in observed.members
    ):
        return fencing.restore_needed(observed, "etcd has no quorum.").one_line
    recorded = {name for name, entry in observed.state.nodes.items() if ETCD in entry.node.roles}
    if observed.etcd and (
        len(observed.etcd.members) != len(observed.members) or recorded - observed.members.keys()
    ):
        return (
            "etcd's members are not those of the record. Bring back a newer record, "
            f"or do what status advises:\n  {runner('status')}"
        )
    return ""
