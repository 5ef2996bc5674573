"""Replay every plan for 1 to 7 voters on an independent model. docs/testing.md has the method."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product

import pytest

from saltern.common.errors import Refused
from saltern.common.model import Node
from saltern.removal import Member, Request, Situation, plan
from tests.support.quorum_model import DEFERRED, DONE, REFUSED, Etcd, Violation, outcome

ITSELF = "the target"
UNFIT = "no one: the request is refused"


@dataclass(frozen=True)
class Kind:
    """Which hosts there are, what is asked for, and who the rules say should take etcd."""

    successor: str | None
    named: str | None = None
    shrink: bool = False
    silent: frozenset = frozenset()
    stays: bool = False  # the target is a worker too, and only etcd leaves it


SPARES = frozenset({"s1", "s2"})
KINDS = {
    "named spare": Kind("s2", named="s2"),
    "chosen spare": Kind("s1"),
    "chosen control-plane node": Kind("c1", silent=SPARES),
    "chosen worker": Kind("w1", silent=SPARES | {"c1"}),
    "none to be had": Kind(None, silent=SPARES | {"c1", "w1"}),
    "shrink": Kind(None, shrink=True),
    "itself": Kind(ITSELF, named=ITSELF),
    "named but silent": Kind(UNFIT, named="s1", silent=SPARES),
    "the role alone, to a spare": Kind("s1", stays=True),
    "the role alone, to nobody": Kind(None, shrink=True, stays=True),
}
# How many cases end refused, deferred and done, for each number of voters.
TALLY = {
    1: (15, 0, 5),
    2: (128, 0, 32),
    3: (567, 0, 153),
    4: (2288, 0, 272),
    5: (6675, 600, 725),
    6: (20808, 1080, 1152),
    7: (52626, 6174, 3920),
}


@cache
def hosts(size):
    roles = {"admin": {"admin"}, "c1": {"control-plane"}, "w1": {"worker"}, "s1": (), "s2": ()}
    roles |= {f"e{number}": {"etcd"} for number in range(1, size + 1)}
    return {name: Node(name, "192.0.2.1", name, frozenset(held)) for name, held in roles.items()}


def every_etcd(size):
    voters = frozenset(f"e{number}" for number in range(1, size + 1))
    for failures, leader in product(range(size + 1), sorted(voters)):
        for dead in combinations(sorted(voters), failures):
            yield Etcd(voters, frozenset(dead), leader)


def member_id(etcd, node):
    return f"new-{node}" if node in etcd.added else f"old-{node}"


@cache
def members(etcd):
    return tuple(
        Member(member_id(etcd, node), node, node in etcd.learners, node not in etcd.dead)
        for node in sorted(etcd.voters | etcd.learners)
    )


def observe(start, etcd, **changes):
    return replace(start, members=members(etcd), leader=etcd.leader, **changes)


def begin(etcd, target, kind):
    named, successor = (target if n == ITSELF else n for n in (kind.named, kind.successor))
    rebuilt = etcd.dead & {target} & {named}
    silent = kind.silent | etcd.dead - rebuilt
    situation = Situation(hosts(len(etcd.voters)), members(etcd), etcd.leader, silent, rebuilt)
    situation = replace(situation, etcd_on_workers=True)
    if kind.stays:
        worker = replace(situation.nodes[target], roles=frozenset({"etcd", "worker"}))
        nodes = {**situation.nodes, target: worker}
        situation = replace(situation, nodes=nodes, silent=silent - {target})
    roles = frozenset({"etcd"} if kind.stays else ())
    return situation, Request(target, named, kind.shrink, roles=roles), successor


def attempt(situation, request):
    try:
        planned = plan(situation, request)
    except Refused:
        return REFUSED, None
    return (DEFERRED if planned.deferred else DONE), planned


def replay(etcd, steps):
    """Every distinct state on the way, the first and last included."""
    states = [etcd]
    for step in steps:
        if step.action == "etcd-remove":
            assert step.member == member_id(etcd, step.node)
        etcd = etcd.after(step.action, step.node)
        assert (step.voters, step.can_lose) == (len(etcd.voters), etcd.can_lose())
        if step.action.startswith("etcd-"):
            states.append(replace(etcd, snapshot_on=None))
    return states


def assert_finished(start, end, target, successor):
    assert end.voters == start.voters - {target} | {successor} - {None}
    assert end.added == {successor} - {None}
    assert not end.learners


def check(etcd, target, kind):
    situation, request, successor = begin(etcd, target, kind)
    result, planned = attempt(situation, request)
    assert result == (REFUSED if successor == UNFIT else outcome(etcd, target, successor))
    if result == REFUSED:
        return result
    assert planned.replacement == successor
    states = replay(etcd, planned.steps)
    harmful = {"drain", "stop", "delete-node", "clean"} if kind.stays else set()
    assert harmful.isdisjoint(step.action for step in planned.steps)

    # The spares come back meanwhile, so that choosing afresh would choose differently.
    resumed = replace(situation, reservation=planned.reservation, silent=situation.silent - SPARES)
    for state in states:
        rebuilt = frozenset() if target in state.added else resumed.rebuilt
        again = plan(observe(resumed, state, rebuilt=rebuilt), request)
        assert again.reservation == planned.reservation
        assert replay(state, again.steps)[-1] == states[-1]

    end = states[-1]
    if result == DEFERRED:
        assert end.voters == etcd.voters - {target}
        healed = replace(end, dead=frozenset())
        later = plan(observe(resumed, healed, silent=resumed.silent & {target}), request)
        end = replay(healed, later.steps)[-1]
    assert_finished(etcd, end, target, successor)
    return result


@pytest.mark.parametrize("size", TALLY)
def test_every_removal_is_safe_allowed_and_resumable(size):
    tally = Counter()
    for etcd in every_etcd(size):
        for target, (name, kind) in product(sorted(etcd.voters), KINDS.items()):
            try:
                tally[check(etcd, target, kind)] += 1
            except (AssertionError, Refused) as error:
                raise AssertionError(f"removing {target} ({name}) from {etcd}") from error
    assert (tally[REFUSED], tally[DEFERRED], tally[DONE]) == TALLY[size]


def half_done_replacements(size):
    """Each state on the way to replacing a voter, healthy or dead, with s1."""
    for etcd in every_etcd(size):
        for target in sorted(etcd.voters):
            if etcd.dead <= {target} and outcome(etcd, target, "s1") == DONE:
                situation, request, _ = begin(etcd, target, KINDS["chosen spare"])
                planned = plan(situation, request)
                resumed = replace(situation, reservation=planned.reservation)
                for state in replay(etcd, planned.steps):
                    yield etcd, target, resumed, state


@pytest.mark.parametrize("size", TALLY)
@pytest.mark.parametrize("s1_dies", [False, True])
@pytest.mark.parametrize("successor", ["s2", None])
def test_the_replacement_can_be_changed_at_any_point(size, s1_dies, successor):
    lost = frozenset({"s1"} if s1_dies else ())
    for etcd, target, resumed, reached in half_done_replacements(size):
        state = replace(reached, dead=reached.dead | lost & reached.added)
        situation = observe(resumed, state, silent=resumed.silent | lost)
        request = Request(target, successor, shrink=successor is None)
        result, planned = attempt(situation, request)

        no_quorum = 2 * len(state.voters - state.dead) <= len(state.voters)
        none_would_stay = state.voters == {"s1"} or (size == 1 and successor is None)
        assert result == (REFUSED if no_quorum or none_would_stay else DONE), state
        if planned:
            assert planned.abandoned == "s1"
            assert_finished(etcd, replay(state, planned.steps)[-1], target, successor)


@pytest.mark.parametrize("size", range(3, 8))
def test_a_bystander_that_dies_midway_can_be_removed_and_both_removals_finish(size):
    for etcd, target, resumed, reached in half_done_replacements(size):
        bystander = min(etcd.voters - {target})
        state = replace(reached, dead=reached.dead | {bystander})
        if 2 * len(state.voters - state.dead) <= len(state.voters):
            continue
        first = replace(resumed, silent=resumed.silent | {bystander})
        _, early = attempt(observe(first, state), Request(target))
        replay(state, early.steps if early else ())

        second = replace(first, reservation=None, reserved=frozenset({"s1"}))
        planned = plan(observe(second, state), Request(bystander))
        state = replay(state, planned.steps)[-1]
        assert bystander not in state.voters

        state = replay(state, plan(observe(first, state), Request(target)).steps)[-1]
        second = replace(second, reservation=planned.reservation)
        state = replay(state, plan(observe(second, state), Request(bystander)).steps)[-1]
        assert state.voters == etcd.voters - {target, bystander} | SPARES


@pytest.mark.parametrize(
    ("voters", "dead", "moved", "before", "objection"),
    [
        (1, "", "etcd-remove", "etcd-add-learner", "quorum was lost"),
        (3, "", "etcd-promote", "etcd-start", "only a running learner"),
        (3, "", "etcd-remove", "etcd-move-leader", "without handing over"),
        (3, "", "etcd-add-learner", "snapshot", "no snapshot"),
        (3, "e1", "etcd-add-learner", "etcd-remove", "added while a voter is down"),
    ],
)
def test_the_check_catches_a_wrong_order(monkeypatch, voters, dead, moved, before, objection):
    right = plan

    def wrong(situation, request):
        planned = right(situation, request)
        steps, actions = list(planned.steps), [step.action for step in planned.steps]
        steps.insert(actions.index(before), steps.pop(actions.index(moved)))
        return replace(planned, steps=steps)

    etcd = replace(next(every_etcd(voters)), dead=frozenset(dead.split()))
    assert check(etcd, "e1", KINDS["chosen spare"]) == DONE
    monkeypatch.setitem(globals(), "plan", wrong)
    with pytest.raises(Violation, match=objection):
        check(etcd, "e1", KINDS["chosen spare"])


def test_the_model_objects_to_the_removal_that_etcd_would_accept():
    etcd = Etcd(frozenset({"e1", "e2", "e3"}), frozenset({"e3"}), "e2").after("snapshot", "e2")
    with pytest.raises(Violation, match="quorum was lost"):
        etcd.after("etcd-remove", "e1")
