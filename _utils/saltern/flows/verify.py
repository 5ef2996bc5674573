"""Plan the final check alone, with a Pod on every node."""

from collections.abc import Collection
from dataclasses import replace

from saltern.checks import etcd as etcd_checks
from saltern.checks import record as record_checks
from saltern.checks import space, unfinished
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
    check = final_check.step(desired, etcd_node, _faults(desired, skipped), from_every_node=True)
    exception = f", apart from {listed(skipped)}" if skipped else ""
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
    observed, nodes = desired.observed, desired.state.nodes
    for name in skipped:
        if name not in nodes:
            advice = values.suggestion(name, nodes)
            raise Refused(f"skip names {values.show(name)}, which is no node.", advice)
    before = final_check.Faults.of(desired)
    if down := {*before.down} - {*skipped}:
        raise Refused(
            f"no check can pass on {listed(down)}: silent, reinstalled or not Ready.",
            "Status says which. To check the other nodes:",
            orchestrate(KEY, skip=sorted({*down, *skipped})),
        )
    excused = {observed.members[name].id for name in skipped if name in observed.members}
    members = [member for member in before.members if member in excused]
    return replace(before, members=members, dex_ok=True, issuer_ok=True)


FLOW = Flow(
    name="verify",
    phases=("check",),
    prepare=from_observation(plan, addons=False),
    arguments={"skip": values.names},
)
