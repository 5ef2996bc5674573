"""Plan a removal: `saltern.removal.plan` decides it, and its steps become work for the nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern import removal
from saltern.checks import etcd as etcd_checks
from saltern.checks import inventory, unfinished
from saltern.checks import record as record_checks
from saltern.errors import Refused
from saltern.flows.removal.execution import Execution
from saltern.flows.removal.records import Records
from saltern.flows.removal.situation import key_of, situation_of
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan
from saltern.wording import listed


def plan(observed: ObservedState, arguments: Mapping[str, Any]) -> Plan:
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    situation = situation_of(observed, arguments)
    _require_no_other_flow(observed, situation, arguments["target"])
    decided = removal.plan(situation, removal.Request(**arguments))
    if decided.target not in observed.state.nodes and not situation.finished:
        raise Refused(
            f"{decided.target} is a spare: nothing runs on it.", "Delete it from the pillar."
        )

    records = Records.of(observed, arguments, situation, decided)
    execution = Execution(observed, situation, decided, records)
    *steps, check = execution.steps()

    handed = f", {decided.replacement} took {listed(decided.roles)}," if decided.roles else ","
    return Plan(
        headline=decided.headline,
        key=key_of(decided.target),
        begin=records.begin,
        steps=steps,
        done=records.done,
        check=check,
        summary=f"{decided.target} has left{handed} and cluster {observed.state.name} works.",
        warnings=[*decided.warnings, *execution.warnings, *_warnings(observed, decided.target)],
        notes=inventory.edits(observed.pillar, records.done),
        deferred=decided.deferred,
    )


def _require_no_other_flow(
    observed: ObservedState, situation: removal.Situation, target: str
) -> None:
    """Refuse to remove a working node while a flow is unfinished, unless it holds that flow up."""
    state, member = observed.state, observed.members.get(target)
    if (
        target not in state.nodes
        or target == observed.admin
        or situation.finished
        or situation.reservation
    ):
        return
    if not (
        member.healthy if member else observed.is_ours(target) and not observed.is_rebuilt(target)
    ):
        return
    alone = replace(state, nodes={target: state.nodes[target]})
    is_obstacle = target not in observed.hosts or any(
        inventory.contradictions(observed.pillar, alone)
    )
    held_up = [
        key
        for key, flow in state.unfinished.items()
        if target in flow.progress.get("newcomers", ())
        or (is_obstacle and flow.flow in ("bootstrap", "update"))
    ]
    unfinished.require_none(state, harmless=[key_of(target), *held_up])


def _warnings(observed: ObservedState, target: str) -> list[str]:
    """Name where the pillar or etcd differs from the record. That must not block a recovery."""
    others = {name: entry for name, entry in observed.state.nodes.items() if name != target}
    differences = [
        *inventory.contradictions(observed.pillar, replace(observed.state, nodes=others)),
        *(etcd_checks.stranger(observed, member) for member in observed.strangers),
    ]
    return [f"The record is followed, although {difference.reason}" for difference in differences]
