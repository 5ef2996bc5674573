"""Renew certificates and change nothing else. Each component keeps its recorded spec."""

from dataclasses import replace
from datetime import timedelta

from saltern.checks import etcd as etcd_checks
from saltern.checks import record as record_checks
from saltern.checks import unfinished
from saltern.common import pki
from saltern.common.commands import ca_rotation
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.observe.state import ObservedState
from saltern.plan import final_check
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

KEY = "certificate renewal"


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    """For a schedule: it does not succeed while any certificate is near its end."""
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    unfinished.require_no_restore_or_reset(observed)
    if not _members(observed):
        raise Refused("no minion answers on any etcd member.", "Bring one of them back first.")
    renewal = _renewal(observed, Unfinished("renew", arguments), renew_all=False)
    if not renewal.steps:
        outcome = "No certificate can be renewed yet"
        summary = f"{outcome}, and cluster {observed.state.name} works."
        renewal = replace(renewal, headline=f"{outcome}.", summary=summary)
    return replace(renewal, deferred=_left_due(observed))


def instead_of_update(
    observed: ObservedState, arguments: Arguments, obstacle: Refused
) -> Plan | None:
    """Renew certificates when an update is blocked. None if no certificate is due."""
    if not _members(observed):
        return None
    renew_all = arguments.get("renew_certificates", False)
    renewal = _renewal(observed, Unfinished("update", arguments), renew_all=renew_all)
    if not renewal.steps:
        return None
    if arguments.keys() == {"renew_certificates"}:
        rest = f"Nothing else is updated: {obstacle.one_line}"
        return replace(renewal, warnings=[rest, *renewal.warnings])
    return replace(renewal, deferred=f"Only certificates are renewed, because {obstacle.one_line}")


def _renewal(observed: ObservedState, flow: Unfinished, *, renew_all: bool) -> Plan:
    # A renewal that stops halfway endangers no other flow.
    state = observed.state.with_unfinished(KEY, replace(flow, only_check_left=True))
    desired = DesiredState(observed, state, topology_of(state), renew=renew_all)
    earlier = observed.state.unfinished.get(KEY)
    changes = [
        replace(change, settings_id=assignment.settings_id)
        for node in sorted(state.nodes)
        if observed.is_intact(node)
        for name, assignment in observed.record.assigned(node).items()
        if (change := desired.compare(node, name, assignment.spec)).renew
        # A run that was killed may have recorded a certificate that the node never got.
        or (
            earlier
            and assignment.certificates
            and not change.stamped
            and not state.is_unfinished("update")
        )
    ]
    faults = final_check.Faults.of(desired)
    silent = [node for node in state.nodes if node not in observed.hosts]
    return Plan(
        headline="Renew certificates, and change nothing else.",
        key=KEY,
        begin=state,
        steps=Rollout(desired, changes).daemons(),
        done=state,
        check=final_check.step(
            desired, _members(observed)[0], replace(faults, members=[*faults.members, *silent])
        ),
        summary=f"The certificates are renewed, and cluster {state.name} works.",
        warnings=faults.warnings,
    )


def _members(observed: ObservedState) -> list[str]:
    nodes = filter(observed.is_ours, sorted(observed.state.nodes))
    return [name for name in nodes if "etcd" in observed.record.assigned(name)]


def _left_due(observed: ObservedState) -> str:
    """The certificates and CAs that expire soon, and that this flow cannot renew."""
    record, days = observed.record, observed.pillar.options["certificates"]["renew_days"]
    limit = observed.now + timedelta(days=days)
    cas = [ca.certificate for ca in record.keyring.authorities.values()]
    command = ca_rotation(record.state.name)
    if min(map(pki.expiry, cas)) < limit:
        return f"the CAs end within {days} days, and no certificate outlasts them:\n  {command}"
    if (start := max(map(pki.valid_from, cas))) > observed.now:
        return (
            f"the CAs are not valid before {start:%Y-%m-%d}. If the master's clock is right, "
            f"replace them:\n  {command}"
        )
    missed = {
        node
        for node in record.state.nodes
        if not observed.is_intact(node)
        for assignment in record.assigned(node).values()
        for certificate in assignment.certificates.values()
        if pki.expiry(certificate) < limit or pki.valid_from(certificate) > observed.now
    }
    return f"the certificates of {listed(missed)} are due, but cannot be reached." if missed else ""


FLOW = Flow(name="renew", phases=("renew", "check"), prepare=from_observation(plan, addons=False))
