"""See to it that the node on which a plan runs kubectl has it."""

from dataclasses import replace

from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.components import HOST, KUBECTL
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import row_beside
from saltern.record.rendering import topology_of


def with_kubectl(plan: Plan, observed: ObservedState) -> Plan:
    """A control-plane node from an earlier release has none, and recovery needs no update first."""
    users = {
        node for node, action in plan.check.all_actions if isinstance(action, actions.VerifyApi)
    }
    users -= {
        node
        for step in plan.steps
        for node, action in step.all_actions
        if isinstance(action, actions.Configure) and action.component == KUBECTL
    }
    if users - observed.hosts.keys() or not all(map(observed.is_ours, users)):
        raise Refused(
            f"kubectl can run on none of {listed(observed.kubectl_nodes)}.",
            "Bring an admin or control-plane node back.",
        )
    lacking = [node for node in sorted(users) if not _has_kubectl(observed, node)]
    desired = DesiredState(observed, plan.begin, topology_of(plan.begin))
    changes = [
        each
        for node in lacking
        for each in desired.changes(node, [*desired.component_names(node), KUBECTL])
        if each.component in (HOST, KUBECTL)
    ]
    if not changes:
        return plan
    rollout = Rollout(desired, changes)
    # A restore may start with no API, and gives the rights itself once there is one.
    can_write = not (plan.done.is_unfinished("restore") or observed.is_out_of_space)
    steps = [*rollout.installs(), *rollout.control_plane(authorizes=can_write)]
    row = row_beside(
        plan.all_steps[0], f"give {listed(lacking)} kubectl", steps, "no admin node can run it"
    )
    return replace(plan, steps=[row, *plan.steps])


def _has_kubectl(observed: ObservedState, node: str) -> bool:
    assignment = observed.record.assigned(node).get(KUBECTL)
    return assignment is not None and observed.hosts[node].has_stamp(KUBECTL, assignment)
