"""The safety rules, on made-up surveys."""

import itertools
import json
import shlex
from dataclasses import replace

import pytest
import yaml

from saltern.common.errors import NotYet, Refused
from saltern.node.etcd import safety
from saltern.node.etcd.safety import Unsafe
from saltern.node.etcd.survey import Member, Survey

NEW_URL = "https://new:2380"


def up(name, /, **fields):
    urls = (f"https://{name}:2380",), (f"https://{name}:2379",)
    member = Member(name.encode().hex(), name, *urls, False, True, True, "", "3.5.16", 5000)
    return replace(member, **fields)


def dead(name, **fields):
    return up(name, reachable=False, healthy=False, problem="timed out after 2 s", **fields)


def cut_off(name):
    return up(name, healthy=False, problem="answers, but reaches no quorum")


def nameless(name):
    return Member("abc", "", (f"https://{name}:2380",), (), True, problem="has never started")


def led(*members):
    return Survey("c1", members, members[0].id)


def leaderless(*members):
    return Survey("c1", members, None)


def moves(steps):
    return [(step.action, step.member.label, step.via.label) for step in steps]


def every_cluster_with_quorum():
    for size in range(1, 8):
        for alive in itertools.product([True, False], repeat=size):
            members = tuple((up if a else dead)(f"m{n}") for n, a in enumerate(alive))
            if sum(alive) * 2 > size:
                yield from (Survey("c1", members, m.id) for m in members if m.healthy)


def test_exactly_the_allowed_removals_are_planned_and_each_keeps_quorum():
    for seen in every_cluster_with_quorum():
        for target in seen.members:
            stay = [m for m in seen.members if m is not target]
            if target.healthy and not (stay and all(m.healthy for m in stay)):
                with pytest.raises(Refused):
                    safety.plan_absent(seen, target.name)
                continue
            *before, removal = safety.plan_absent(seen, target.name)
            assert (removal.action, removal.member) == ("remove", target)
            assert removal.via in stay
            assert removal.via.healthy
            assert sum(m.healthy for m in stay) * 2 > len(stay)
            handover = [("move_leader", removal.via.name, target.name)]
            assert moves(before) == (handover if target.id == seen.leader else [])


def test_a_healthy_member_is_dispensable_only_if_all_others_are_healthy():
    for seen in every_cluster_with_quorum():
        for member in seen.members:
            if member.healthy and not all(m.healthy for m in seen.members):
                with pytest.raises(Unsafe):
                    safety.plan_dispensable(seen, member.name)
                continue
            steps = safety.plan_dispensable(seen, member.name)
            hands_over = member.id == seen.leader and len(seen.members) > 1
            assert [step.member != member for step in steps] == [True] * hands_over


@pytest.mark.parametrize("reference", ["cp1", "637031", "https://cp1:2380"])
def test_references_match_exactly(reference):
    seen = led(up("cp10"), up("cp1"), up("cp11"))
    assert moves(safety.plan_absent(seen, reference)) == [("remove", "cp1", "cp10")]


@pytest.mark.parametrize("reference", ["cp", "CP1", "6370", "https://cp1", "cp*", ""])
def test_near_misses_match_nothing(reference):
    assert safety.plan_absent(led(up("cp10"), up("cp1"), nameless("x")), reference) == []


@pytest.mark.parametrize("twin", [up("b", name="a"), up("b", id="a")])
def test_ambiguity_is_refused(twin):
    with pytest.raises(Refused, match="a could mean 61 "):
        safety.plan_absent(led(up("a"), twin, up("c")), "a")


def test_refusal_names_the_bad_member_and_its_removal():
    with pytest.raises(Unsafe) as refusal:
        safety.plan_absent(led(up("m1"), up("m2"), dead("m3")), "m1")
    assert str(refusal.value) == (
        "Refused: removing m1 would leave 1 healthy voter of 2, because m3 does not answer "
        "(timed out after 2 s).\n"
        "Nothing was changed. Bring m3 back, or remove it first:\n"
        "  salt-call etcd_member.remove m3"
    )


@pytest.mark.parametrize("name", ["m3", "no", "0123", "1e5", "a b", "x;y", "it's", 'a"b', "a\\b"])
def test_the_advised_command_survives_the_shell_and_yaml(name):
    with pytest.raises(Unsafe) as refusal:
        safety.plan_absent(led(up("m1"), up("m2"), dead(name)), "m1")
    assert [yaml.safe_load(word) for word in shlex.split(refusal.value.command)[2:]] == [name]


def test_a_silent_voter_that_the_quorum_must_include_is_not_treated_as_dead():
    seen = led(up("a"), dead("b"), dead("c"))
    for plan in (safety.plan_absent, safety.plan_dispensable):
        with pytest.raises(Unsafe):
            plan(seen, "b")


def test_a_silent_voter_that_leads_is_not_treated_as_dead():
    for plan in (safety.plan_absent, safety.plan_dispensable):
        with pytest.raises(Unsafe, match="no leader answers"):
            plan(led(dead("a"), up("b"), up("c")), "a")


@pytest.mark.parametrize("reference", ["a", "b", "unlisted"])
def test_nothing_is_concluded_without_quorum(reference):
    with pytest.raises(Unsafe, match="no quorum"):
        safety.plan_absent(leaderless(cut_off("a"), dead("b")), reference)


def test_without_quorum_only_a_silent_member_is_dispensable():
    seen = leaderless(cut_off("a"), cut_off("b"), dead("c"))
    assert safety.plan_dispensable(seen, "c") == []
    with pytest.raises(Unsafe):
        safety.plan_dispensable(seen, "a")


def test_a_learner_leaves_beside_a_dead_voter():
    seen = led(up("a"), up("b"), dead("c"), up("new", learner=True))
    assert moves(safety.plan_absent(seen, "new")) == [("remove", "new", "a")]


def test_a_newcomer_is_added_as_a_learner_and_promoted_only_later():
    add, promote = safety.plan_present(led(up("a")), "new", NEW_URL, learner=False)
    assert (add.action, add.initial_cluster) == ("add", f"a=https://a:2380,new={NEW_URL}")
    assert (promote.action, promote.waits_for) == ("promote", "new has never started")


@pytest.mark.parametrize("member", [nameless("new"), up("new", learner=True), up("new")])
def test_any_member_at_the_peer_url_will_do_as_a_learner(member):
    assert safety.plan_present(led(up("a"), member), "new", NEW_URL, learner=True) == []


@pytest.mark.parametrize(
    ("learner", "waits_for"),
    [
        (up("new", learner=True), ""),
        (up("new", learner=True, raft_index=10), "new is 4990 entries behind the leader"),
        (dead("new", learner=True), "new does not answer (timed out after 2 s)"),
        (nameless("new"), "new has never started"),
    ],
)
def test_promotion_waits_for_a_live_and_current_learner(learner, waits_for):
    (step,) = safety.plan_present(led(up("a"), learner), "new", NEW_URL, learner=False)
    assert (step.action, step.waits_for) == ("promote", waits_for)


@pytest.mark.parametrize("joined", [(), (up("new", learner=True),)])
def test_nobody_joins_while_a_voter_is_down(joined):
    with pytest.raises(Unsafe, match="while c does not answer"):
        safety.plan_present(led(up("a"), up("b"), dead("c"), *joined), "new", NEW_URL, False)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (nameless("x"), r"(?s)while abc \(https://x:2380\) is a learner.*remove .*abc"),
        (up("x", name="new"), "clashes with the member new at https://x:2380"),
        (up("new", name="x"), "clashes with the member x at https://new:2380"),
        (up("x", version="3.3.25"), "x runs etcd 3.3.25, which has no learners"),
    ],
)
def test_what_waiting_cannot_mend_is_refused_outright(other, message):
    with pytest.raises(Refused, match=message) as refusal:
        safety.plan_present(led(up("a"), other), "new", NEW_URL, learner=True)
    assert not isinstance(refusal.value, NotYet)


def test_only_a_healthy_voter_is_made_leader():
    seen = led(up("a"), up("b"), dead("c"), up("d", learner=True))
    assert safety.plan_leader(seen, "a") == []
    assert moves(safety.plan_leader(seen, "b")) == [("move_leader", "b", "a")]
    for name, message in {"c": "not answer", "d": "learner", "e": "not a member"}.items():
        with pytest.raises(Refused, match=message):
            safety.plan_leader(seen, name)


def test_health_counts_voters_only():
    seen = led(up("a"), up("b"), dead("c"), nameless("d"))
    safety.require_health(seen, ["c", "b", "a"], ignore=["c"])
    with pytest.raises(NotYet, match="c does not answer"):
        safety.require_health(seen, None, ignore=["b"])
    with pytest.raises(NotYet, match="the voters are a, b, c, not a, b"):
        safety.require_health(seen, ["a", "b"], ignore=["c"])
    with pytest.raises(NotYet, match="no quorum"):
        safety.require_health(leaderless(cut_off("a")), None, ignore=["a"])


def test_a_survey_survives_json():
    seen = replace(led(up("a"), dead("b"), nameless("c")), alarms=("NOSPACE",))
    assert json.loads(json.dumps(seen.to_dict())) == seen.to_dict()
    assert Survey.from_dict(seen.to_dict()) == seen
