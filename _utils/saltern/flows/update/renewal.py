"""Renew certificates and change nothing else, when a whole update is not possible."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern.errors import Refused
from saltern.observe.state import ObservedState
from saltern.plan import final_check
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

KEY = "certificate renewal"


def plan(observed: ObservedState, arguments: Mapping[str, Any], obstacle: Refused) -> Plan | None:
    """None when no certificate is due. Each component keeps the very spec that it has."""
    # A renewal that stops halfway endangers no other flow.
    state = observed.state.with_unfinished(
        KEY, Unfinished("update", arguments, only_check_left=True)
    )
    desired = DesiredState(
        observed, state, topology_of(state), renew=arguments.get("renew_certificates", False)
    )
    changes = [
        replace(change, settings_id=assignment.settings_id)
        for node in sorted(state.nodes)
        if observed.is_ours(node) and not observed.is_rebuilt(node)
        for name, assignment in observed.record.assigned(node).items()
        if (change := desired.compare(node, name, assignment.spec)).renew
    ]
    members = [
        n
        for n in sorted(state.nodes)
        if "etcd" in observed.record.assigned(n) and observed.is_ours(n)
    ]
    if not changes or not members or observed.admin not in observed.hosts:
        return None
    rollout, faults = Rollout(desired, changes), final_check.Faults.of(desired)
    planned = [
        *rollout.etcd_starts(),
        *rollout.etcd_restarts(),
        *rollout.control_plane(),
        *rollout.pod_hosts(),
    ]
    silent = [node for node in state.nodes if node not in observed.hosts]
    check = final_check.step(
        desired, members[0], replace(faults, members=[*faults.members, *silent])
    )
    asked_for_more = arguments.keys() != {"renew_certificates"}
    rest = " ".join(filter(None, (obstacle.reason, obstacle.advice, obstacle.command)))
    return Plan(
        headline="Renew certificates, and change nothing else.",
        key=KEY,
        begin=state,
        steps=planned,
        done=state,
        check=check,
        summary=f"The certificates are renewed, and cluster {state.name} works.",
        warnings=faults.warnings if asked_for_more else [f"Nothing else is updated: {rest}"],
        deferred=f"Only certificates are renewed, because {rest}" if asked_for_more else "",
    )
