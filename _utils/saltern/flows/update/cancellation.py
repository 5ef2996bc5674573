"""Call off an update that has stopped. What has passed its gate stays, as after a canary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from saltern.checks import pending, unfinished
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.flows.update import dual_stack
from saltern.observe.state import ObservedState
from saltern.plan import convergence, final_check
from saltern.plan.desired import Change, DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Converge, Step
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

KEY = "update"


def plan(observed: ObservedState) -> Plan:
    is_open = _checked(observed)
    flow = Unfinished(KEY, {"cancel": True}, only_check_left=not is_open)
    state = observed.state.with_unfinished(KEY, flow)
    desired = DesiredState(observed, state, topology_of(state))
    nodes = [name for name in sorted(state.nodes) if is_open and observed.is_intact(name)]
    etcd_node, faults = observed.etcd_node(), final_check.Faults.of(desired)

    rollout = Rollout(desired, [change for name in nodes for change in _unstamped(desired, name)])
    steps = [
        *rollout.installs(),
        *rollout.daemons(),
        *rollout.addons(etcd_node, convergence.not_awaited(desired, faults.down)),
        *convergence.lift_cordons(desired, _not_leaving(desired) if is_open else (), wait=False),
    ]
    outcome = "The update is cancelled" if is_open else "No update is unfinished"
    return Plan(
        headline="Cancel the update." if is_open else f"{outcome}.",
        key=KEY,
        begin=state,
        steps=steps,
        done=state,
        check=final_check.step(desired, etcd_node, faults),
        summary=f"{outcome}, and cluster {state.name} works.",
        warnings=faults.warnings,
        notes=_notes(observed),
    )


def marked(desired: DesiredState, steps: Sequence[Step]) -> list[Step]:
    """An update's steps, of which none is `cancellable` from its point of no return on."""
    one_way = unfinished.new_minors(desired.observed, desired.new_settings)
    last = {
        change.component: number
        for number, step in enumerate(steps)
        for change in (step.changes if isinstance(step, Converge) else ())
        if change.component in one_way and change.changes_minor
    }
    points = [*last.values()]
    # These cannot go back once the first instance has changed.
    at_once = {
        "etcd": bool(desired.topology.old_etcd_ports),
        "apiserver": dual_stack.is_asked(desired.observed),
    }
    points += (
        number
        for number, step in enumerate(steps)
        if isinstance(step, Converge) and at_once.get(step.changes[0].component)
    )
    if unfinished.begun_dual_stack(desired.observed):
        points.append(0)
    point = min(points, default=len(steps))
    return [*steps[:point], *(step.past_return() for step in steps[point:])]


def _checked(observed: ObservedState) -> bool:
    """Whether there is an update to cancel; or a refusal."""
    unfinished.require_no_restore_or_reset(observed)
    if (flow := observed.state.unfinished.get(KEY)) is None or flow.only_check_left:
        return False
    if done := unfinished.point_of_no_return(observed, flow):
        command = orchestrate(KEY) if flow.arguments.get("cancel") else flow.command
        raise Refused(f"the update cannot be cancelled: {done}.", "Finish it:", command)
    return True


def _unstamped(desired: DesiredState, node: str) -> Iterator[Change]:
    """Roll back each component that has not passed its gate."""
    observed = desired.observed
    held = observed.record.assignments[node]
    for name, current in held.current.items():
        if observed.hosts[node].has_stamp(name, current):
            continue
        is_new = current.settings_id != observed.state.settings_id
        wanted = held.previous.get(name, current) if is_new else current
        change = desired.compare(node, name, wanted.spec)
        yield replace(change, settings_id=wanted.settings_id)


def _not_leaving(desired: DesiredState) -> list[str]:
    return sorted(desired.state.nodes.keys() - desired.state.leaving)


def _notes(observed: ObservedState) -> list[str]:
    if not (keys := pending.settings(observed)):
        return []
    return [
        f"Not every node has the pillar's {listed(keys, most=6)}. Once the pillar says what you "
        f"want, new or old, `{orchestrate(KEY)}` brings them all to it."
    ]
