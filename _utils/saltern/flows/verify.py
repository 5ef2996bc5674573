"""Plan the final check alone, with a Pod on every node."""

from collections.abc import Collection

from saltern.checks import etcd as etcd_checks
from saltern.checks import inventory, space, unfinished
from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.observe.state import ObservedState
from saltern.plan import final_check
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

KEY = "verify"


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    unfinished.require_none(observed, ())
    space.require_room(observed)
    # Status reports a failure until a check has passed. It holds up no other flow.
    state = observed.state.with_unfinished(KEY, Unfinished(KEY, arguments, only_check_left=True))
    desired, skipped = DesiredState(observed, state, topology_of(state)), arguments.get("skip", ())
    etcd_node = observed.etcd_node()
    check = final_check.step(desired, etcd_node, _faults(desired, skipped), changed=state.nodes)
    left_out = {*skipped, *state.in_maintenance}
    exception = f", apart from {listed(left_out)}" if left_out else ""
    return Plan(
        headline="Check it from every node.",
        key=KEY,
        begin=state,
        steps=[],
        done=state,
        check=check,
        summary=f"Cluster {state.name} works from every node{exception}.",
    )


def _faults(desired: DesiredState, skipped: Collection[str]) -> final_check.Faults:
    """Other flows excuse what was broken before them. This one excuses only the `skipped`."""
    for name in skipped:
        inventory.named(desired.state, "skip", name)
    if down := {*final_check.Faults.of(desired).down} - {*skipped} - desired.state.in_maintenance:
        raise Refused(
            f"no check can pass on {listed(down)}: silent, reinstalled or not Ready.",
            "Status says which. To check the other nodes:",
            orchestrate(KEY, skip=sorted({*down, *skipped})),
        )
    return final_check.Faults().excusing(desired, skipped)


FLOW = Flow(
    name="verify",
    phases=("check",),
    prepare=from_observation(plan, addons=False),
    arguments={"skip": values.names},
)
