"""Plan a defragmentation: one member at a time, the leader last, and then disarm NOSPACE."""

from dataclasses import replace

from saltern.checks import etcd as etcd_checks
from saltern.checks import inventory, space, unfinished
from saltern.checks import record as record_checks
from saltern.common import paths
from saltern.common.wording import counted, size
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.observe.state import ObservedState
from saltern.plan import actions, convergence, final_check
from saltern.plan.desired import DesiredState
from saltern.plan.membership import Membership
from saltern.plan.plan import Plan
from saltern.plan.rollout import step_down
from saltern.plan.steps import Step
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

KEY = "defrag"
_TWO_VOTERS = "etcd has fewer than three voters, so it pauses while one is defragmented."


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    voters = _checked(observed, arguments)
    # Stopped anywhere, it leaves every member running, and so endangers no other flow.
    state = observed.state.with_unfinished(KEY, Unfinished(KEY, arguments, only_check_left=True))
    everyone = sorted({*voters, *state.in_maintenance & observed.members.keys()})
    members = tuple(state.nodes[name].node for name in everyone)
    desired = DesiredState(observed, state, replace(topology_of(state), etcd_members=members))

    faults = final_check.Faults.of(desired)
    steps = [
        *(_defragment(desired, name) for name in voters),
        *Membership(desired).disarm(voters[0], space.quota(observed)),
        *convergence.delete_departed(desired),
        *_register_latecomers(desired),
    ]
    return Plan(
        headline=f"Defragment etcd: {space.described(observed, space.quota(observed))}.",
        key=KEY,
        begin=state,
        steps=steps,
        done=state,
        check=final_check.step(desired, voters[0], faults, everyone),
        summary=f"Cluster {state.name} works, with {counted(len(voters), 'member')} defragmented.",
        warnings=[*faults.warnings, *([_TWO_VOTERS] if len(voters) < 3 else [])],
    )


def _checked(observed: ObservedState, arguments: Arguments) -> list[str]:
    """The voters, with the leader last; or a refusal."""
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    # A flow that has stopped may have done so for lack of space.
    if observed.is_out_of_space:
        unfinished.require_no_restore_or_reset(observed)
    else:
        unfinished.require_none(observed, ())
    changing = [*observed.state.reserved, *observed.state.leaving]
    if observed.state.is_unfinished("bootstrap"):
        members = observed.members
        changing += (it for it in observed.state.nodes if it not in members or members[it].learner)
    etcd_checks.require_healthy(observed, joining=changing, repaired=())
    voters = [name for name in observed.members if observed.is_healthy_voter(name)]
    needed = {name: observed.state.nodes[name].node for name in voters}
    inventory.require_answers(observed, needed, KEY, arguments)
    return sorted(voters, key=lambda name: (name == observed.leader, name))


def _defragment(desired: DesiredState, node: str) -> Step:
    observed = desired.observed
    member = observed.members[node]
    title = f"defragment {node}, which uses {size(member.db_size_in_use)} of {size(member.db_size)}"
    programs = paths.etcd_programs(str(observed.record.assigned(node)["etcd"].spec.version))
    work = [*step_down(desired, node), actions.Defragment(programs)]
    return Step(title, {node: work}, observed.timeout("step"))


def _register_latecomers(desired: DesiredState) -> list[Step]:
    """A replacement that joined under the alarm has no Node yet."""
    observed = desired.observed
    if not (observed.is_out_of_space and observed.api):
        return []
    running = [
        name
        for name, entry in sorted(desired.state.nodes.items())
        if name in observed.hosts
        and "kubelet" in observed.hosts[name].running
        and not observed.kube_node(entry.node)
    ]
    return convergence.register(desired, running)


FLOW = Flow(
    name="defrag", phases=("defragment", "check"), prepare=from_observation(plan, addons=False)
)
