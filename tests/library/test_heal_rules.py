"""Every state of two nodes, against what `saltern.heal` promises."""

from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, product

import pytest

from saltern.flows.heal import rules
from saltern.flows.heal.rules import NodeHealth, Situation

FENCE_AFTER, REPLACE_AFTER = 30, 900
WELL = NodeHealth()


def every_node():
    for answers, alive, is_voter, fenced, away in product(
        (True, False), (True, False, None), *[(False, True)] * 3
    ):
        node = NodeHealth(answers, alive, 0, is_voter, fenced, away)
        is_down = not answers and alive is False
        for seconds, has_spare in product((29, 30, 900), (True, False)) if is_down else [(0, True)]:
            yield replace(node, down_for=seconds, has_spare=has_spare)


def situations():
    """Two nodes in any state, among enough well ones to be on either side of a third."""
    for pair in combinations_with_replacement(every_node(), 2):
        for size, trouble in product((2, 3, 5, 6), ("", "quorum", "api", "flow", "never")):
            nodes = dict(zip("abcdef", [*pair, *[WELL] * (size - 2)], strict=False))
            yield Situation(
                nodes,
                FENCE_AFTER,
                None if trouble == "never" else REPLACE_AFTER,
                has_quorum=trouble != "quorum",
                has_api=trouble != "api",
                unfinished="update" * (trouble == "flow"),
            )


def allowed(situation):
    """What the manual lets it do now, written without the rules' own helpers."""
    watched = {name: it for name, it in situation.nodes.items() if not it.in_maintenance}
    doubtful = {name for name, it in situation.nodes.items() if not it.answers or it.alive is False}
    if len(doubtful & watched.keys()) > len(watched) / 3:
        return
    if situation.unfinished or not (situation.has_quorum and situation.has_api):
        return
    for name, node in watched.items():
        is_down = (node.answers, node.alive) == (False, False)
        if node.fenced and (node.answers or node.alive):
            yield "return", name
        if is_down and not node.fenced and node.down_for >= FENCE_AFTER:
            yield "fence", name
        voters = {other for other, it in situation.nodes.items() if it.is_voter} - {name}
        could_join = not node.is_voter or voters <= watched.keys() - doubtful
        is_due = situation.replace_after and node.down_for >= REPLACE_AFTER
        if is_down and node.fenced and is_due and node.has_spare and could_join:
            yield "replace", name


def check(decide):
    tally = Counter()
    for situation in situations():
        decision, right = decide(situation), set(allowed(situation))
        taken = None if decision.due_in else decision.action
        assert (taken, decision.node) in right if right else not taken, situation
        assert taken != "replace" or {action for action, _ in right} == {"replace"}, situation
        assert decision.why, situation
        tally[taken] += 1
    return tally


def test_it_does_one_thing_that_is_allowed_and_nothing_else():
    tally = check(rules.decide)
    assert sum(tally.values()) == 78_320
    assert tally.keys() == {None, "fence", "replace", "return"}


@pytest.mark.parametrize(
    "blind_to",
    [
        lambda node: replace(node, in_maintenance=False),
        lambda node: replace(node, alive=bool(node.alive)),
        lambda node: replace(node, is_voter=False),
        lambda node: replace(node, has_spare=True),
        lambda node: replace(node, down_for=node.down_for + 1),
    ],
)
def test_the_check_catches_rules_that_overlook_something(blind_to):
    def wrong(situation):
        nodes = {name: blind_to(node) for name, node in situation.nodes.items()}
        return rules.decide(replace(situation, nodes=nodes))

    with pytest.raises(AssertionError):
        check(wrong)
