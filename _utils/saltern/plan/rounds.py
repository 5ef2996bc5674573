"""Send a node one job for consecutive work, wherever no other node has to wait for a part of it."""

from collections.abc import Iterable, Sequence

from saltern import components
from saltern.common.wording import listed
from saltern.components import Stage
from saltern.plan import actions
from saltern.plan.desired import Change
from saltern.plan.steps import Converge, Step, joined

# A proxy serves its own node, and a reload interrupts nothing.
_PROXIES = (Stage.ETCD_PROXY, Stage.ACCESS)


def fewest(steps: Iterable[Step]) -> list[Step]:
    """Join as many of a rollout's steps as possible. Restarts stay separate."""
    rounds: list[list[Step]] = []
    for step in steps:
        if rounds and _may_follow(rounds[-1], step):
            rounds[-1].append(step)
        else:
            rounds.append([step])
    return [joined(_title(each), each) if each[1:] else each[0] for each in rounds]


def labels(changes: Iterable[Change]) -> str:
    return listed({components.label(change.component) for change in changes}, most=9)


def _may_follow(earlier: Sequence[Step], step: Step) -> bool:
    if not all(map(_stops_nothing, (*earlier, step))):
        return False
    if len({node for each in (*earlier, step) for node in each.work}) == 1:
        return True
    if not isinstance(step, Converge):  # the rights need only that node's own API server
        return step.work.keys() <= earlier[-1].work.keys()
    return all(isinstance(it, Converge) and all(map(_is_proxy, it.changes)) for it in earlier)


def _stops_nothing(step: Step) -> bool:
    if type(step) is Converge:
        return not step.recovery and all(_is_proxy(it) or not it.live for it in step.changes)
    return type(step) is Step and step.action == actions.Authorize.key


def _is_proxy(change: Change) -> bool:
    return components.ALL[change.component].stage in _PROXIES


def _title(steps: Sequence[Step]) -> str:
    changes = [it for step in steps if isinstance(step, Converge) for it in step.changes]
    parts = [
        f"{verb} {labels(own)} on {listed({change.node for change in own})}"
        for verb, live in (("start", False), ("reload", True))
        if (own := [change for change in changes if change.live == live])
    ]
    return "; ".join([*parts, *(step.title for step in steps if not isinstance(step, Converge))])
