"""Tell the rules what was observed."""

from collections.abc import Mapping
from datetime import datetime

from saltern.checks import unfinished
from saltern.checks.situation import spare_for
from saltern.common.model import ETCD
from saltern.flows.heal.rules import NodeHealth, Situation
from saltern.observe.state import ObservedState
from saltern.record.state import State


def situation_of(observed: ObservedState, silent_since: Mapping[str, datetime]) -> Situation:
    state, options = observed.state, observed.pillar.options["heal"]
    return Situation(
        nodes={
            name: health_of(observed, name, silent_since.get(name, observed.now))
            for name, entry in state.nodes.items()
            if entry.node.roles
        },
        fence_after=options["fence_after"],
        replace_after=options["replace_after"],
        has_quorum=observed.has_quorum,
        has_api=observed.api is not None,
        unfinished=next(iter(held_up_by(state)), ""),
    )


def held_up_by(state: State) -> list[str]:
    """The flows that wait for a person. That includes a repair which failed only its check."""
    repairs = [key for key, it in state.unfinished.items() if it.flow in ("heal", "removal")]
    return [*unfinished.blocking(state, ()), *repairs]


def health_of(observed: ObservedState, name: str, silent_since: datetime) -> NodeHealth:
    entry = observed.state.nodes[name]
    seen, alive = observed.kube_node(entry.node), _is_alive(observed, name)
    answers = name not in observed.seen.silent
    since = datetime.fromtimestamp(seen["ready_changed"], observed.now.tzinfo) if seen else None
    is_down = alive is False and not answers
    return NodeHealth(
        answers=answers,
        alive=alive,
        down_for=(observed.now - max(silent_since, since or silent_since)).total_seconds(),
        is_voter=ETCD in entry.node.roles,
        fenced=seen["fenced"] or (entry.fenced and not is_down) if seen else entry.fenced,
        in_maintenance=bool(entry.maintenance),
        has_spare=is_down and spare_for(observed, name) is not None,
    )


def _is_alive(observed: ObservedState, name: str) -> bool | None:
    """A host whose member answers is alive, whatever its kubelet does."""
    node, member = observed.state.nodes[name].node, observed.members.get(name)
    if member and member.reachable:
        return True
    if node.runs_kubelet:
        return seen["ready"] if (seen := observed.kube_node(node)) else None
    return False if member and not member.misdirected else None
