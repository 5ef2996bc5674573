"""A snapshot holds etcd's alarms too, so one that was taken under NOSPACE takes no writes."""

from collections.abc import Sequence
from dataclasses import replace

from saltern.common import paths
from saltern.components import etcd
from saltern.flows.update import quota
from saltern.node.etcd.maintenance import has_room
from saltern.plan import actions
from saltern.plan.desired import DesiredState
from saltern.plan.rollout import step_down
from saltern.plan.steps import Step


def with_larger_quota(desired: DesiredState, members: Sequence[str], size: int) -> DesiredState:
    """For etcd alone: with the pillar's quota, if a database of that size needs it."""
    limit = _quota(desired, members)
    if has_room(size, limit):
        return desired
    recorded = {name: desired.settings_of(name, "etcd") for name in members}
    state, new_settings = quota.with_pillars(desired.observed, desired.state, recorded)
    larger = replace(desired, state=state, new_settings=new_settings)
    return larger if _quota(larger, members) > limit else desired


def steps(desired: DesiredState, members: Sequence[str], size: int) -> list[Step]:
    observed, limit = desired.observed, _quota(desired, members)

    def defragment(name: str) -> Step:
        programs = paths.etcd_programs(desired.context(name, "etcd").settings["etcd"]["version"])
        work = [*step_down(desired, name), actions.Defragment(programs)]
        return Step(f"defragment {name}", {name: work}, observed.timeout("step"))

    title, work = "disarm any NOSPACE alarm that the data holds", [actions.Disarm(limit)]
    return [
        *(() if has_room(size, limit) else map(defragment, members)),
        Step(title, {members[0]: work}, observed.timeout("etcd")),
    ]


def _quota(desired: DesiredState, members: Sequence[str]) -> int:
    return min(etcd.quota(desired.specs(name, ["etcd"])["etcd"]) for name in members)
