"""Remove several workers. Each has a removal of its own, and they are drained in batches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from saltern.checks import inventory
from saltern.common.commands import orchestrate, revocation
from saltern.common.errors import Refused
from saltern.common.model import WORKER
from saltern.common.wording import listed
from saltern.engine.flow import Arguments
from saltern.flows.removal import node
from saltern.observe.state import ObservedState
from saltern.plan import actions, kubernetes
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.rollout import batches
from saltern.plan.steps import Group, Step, in_phases
from saltern.record import uncleaned
from saltern.record.rendering import topology_of
from saltern.record.state import State


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    state = observed.state
    # Those that an earlier run has removed come first: they may have something left to clean.
    targets = sorted(arguments["target"], key=lambda name: name in state.nodes)
    _require_plain_workers(state, targets, arguments)
    plans = _each_after_the_last(observed, targets, arguments)

    present = [name for name in targets if name in state.nodes]
    turns = [[name] for name in targets if name not in present]
    turns += map(list, batches(DesiredState(observed, state, topology_of(state)), present))
    steps: list[Step] = []
    for batch in turns:
        is_last = batch is turns[-1]
        steps += _drain(observed, {name: plans[name] for name in batch}, arguments, is_last)
        for name in batch:
            later = [plans[other] for other in targets[targets.index(name) + 1 :]]
            own = _retire(plans[name], later)
            # What is left of an earlier run must not take the flow past the first drain's phase.
            steps += own if name in present else in_phases({"join": own})

    last = plans[targets[-1]]
    holders = uncleaned.still_valid(replace(observed.record, state=last.done)).keys() & {*targets}
    return replace(
        last,
        headline=f"Remove the workers {listed(targets, most=8)} with no replacement.",
        begin=_with_unfinished(state, list(plans.values())),
        steps=steps,
        summary=f"{listed(targets, most=8)} have left, and cluster {state.name} works.",
        warnings=list(dict.fromkeys(text for each in plans.values() for text in each.warnings)),
        notes=[
            *inventory.edits(observed.pillar, last.done),
            *([revocation(observed.state.name, holders)] if holders else []),
        ],
        cancel=orchestrate("removal", target=arguments["target"], cancel=True),
    )


def _require_plain_workers(state: State, targets: list[str], arguments: Arguments) -> None:
    if "replacement" in arguments:
        raise Refused("a replacement takes the roles of one node.", "Name one target with it.")
    for name in targets:
        if name in state.nodes and (roles := state.nodes[name].node.roles) - {WORKER}:
            raise Refused(
                f"only workers are removed together, and {name} runs as {listed(roles)}.",
                "Leave it out of the list, and remove it by itself.",
            )
    for replacement, flow in state.reserved.items():
        if (name := flow.arguments["target"]) in targets:
            reason = f"{name} is being replaced by {replacement}."
            raise Refused(reason, "Leave it out of the list, or finish that first:", flow.command)


def _each_after_the_last(
    observed: ObservedState, targets: list[str], arguments: Arguments
) -> dict[str, Plan]:
    """Plan each as if the earlier ones had left, so the planner notices the last worker."""
    plans = {}
    for name in targets:
        one = plans[name] = node.plan(
            observed, {**arguments, "target": name, "shrink": True}, targets
        )
        record = replace(observed.record, state=one.done.awaiting_check(one.key))
        observed = replace(observed, record=record)
    return plans


def _drain(
    observed: ObservedState, plans: Mapping[str, Plan], arguments: Arguments, is_last: bool
) -> list[Step]:
    drains = {name: step for name, one in plans.items() for step in one.steps if _drains(step)}
    if not drains:
        return []
    nodes = [observed.state.removed.get(name) or observed.state.nodes[name].node for name in drains]
    parts = [kubernetes.drain(observed, nodes, "evict_bare_pods" in arguments)]
    if not is_last:
        parts.append(kubernetes.await_workloads(observed, nodes))
    shown = next(iter(drains.values())).columns
    return [Group(parts[0].title, steps=parts, shown=shown, kind="drain", phase="drain")]


def _retire(one: Plan, later: Sequence[Plan]) -> list[Step]:
    steps = [step for step in one.steps if not _drains(step)]
    done = _with_unfinished(one.done.awaiting_check(one.key), later)
    return [*steps[:-1], *(step.recording(done) for step in steps[-1:])]


def _drains(step: Step) -> bool:
    return any(isinstance(action, actions.Drain) for _, action in step.all_actions)


def _with_unfinished(state: State, plans: Sequence[Plan]) -> State:
    flows = {one.key: one.begin.unfinished[one.key] for one in plans}
    return replace(state, unfinished={**state.unfinished, **flows})
