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
    decided = removal.plan(situation, removal.Request(**arguments))
    _require_may_start(observed, situation, decided.target)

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


def _require_may_start(observed: ObservedState, situation: removal.Situation, target: str) -> None:
    """Refuse a spare, and a working node while another flow is unfinished."""
    state = observed.state
    if situation.finished or situation.reservation:
        return
    if target not in state.nodes:
        raise Refused(f"{target} is a spare: nothing runs on it.", "Delete it from the pillar.")
    member = observed.members.get(target)
    if member.healthy if member else observed.is_ours(target) and not observed.is_rebuilt(target):
        # Removing a node that will not start is how its bootstrap gets finished.
        adding = [
            key
            for key, flow in state.unfinished.items()
            if target in flow.progress.get("newcomers", ())
        ]
        unfinished.require_none(state, harmless=[key_of(target), *adding])


def _warnings(observed: ObservedState, target: str) -> list[str]:
    """Name where the pillar or etcd differs from the record. That must not block a recovery."""
    others = {name: entry for name, entry in observed.state.nodes.items() if name != target}
    differences = [
        *inventory.contradictions(observed.pillar, replace(observed.state, nodes=others)),
        *(etcd_checks.stranger(observed, member) for member in observed.strangers),
    ]
    return [f"The record is followed, although {difference.reason}" for difference in differences]
