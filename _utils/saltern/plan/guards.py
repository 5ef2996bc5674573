"""Checks that depend on what a plan does, whichever flow has made it."""

from dataclasses import replace

from saltern.checks import clocks, downloads
from saltern.checks import etcd as etcd_checks
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.plan import Plan


def guarded(plan: Plan, observed: ObservedState) -> Plan:
    """The plan with these checks' warnings, or a refusal. Downloads never block a recovery."""
    if plan.done.in_maintenance:
        _require_enough_voters(plan, observed)
    pillar, changes = observed.pillar, list(plan.changes)
    if recipients := {change.node for change in changes if change.issues}:
        clocks.require_agreement(pillar, observed.hosts, recipients)
    fetched = (download for change in changes for download in change.spec.downloads)
    unverified = downloads.unverified(pillar, fetched)
    if not plan.is_rollout:
        found = [downloads.warning(unverified)] if unverified else []
        return replace(plan, warnings=[*plan.warnings, *found])
    if unverified := unverified | downloads.of_record(pillar, plan.done, observed.record.keyring):
        raise downloads.refusal(unverified)
    return plan


def _require_enough_voters(plan: Plan, observed: ObservedState) -> None:
    planned = [pair for step in plan.steps for pair in step.all_actions]
    etcd_checks.require_enough_beside_maintenance(
        observed,
        plan.done.in_maintenance,
        stopping={node for node, action in planned if isinstance(action, actions.StepDown)},
        joining={action.member for _, action in planned if isinstance(action, actions.AddLearner)},
    )
