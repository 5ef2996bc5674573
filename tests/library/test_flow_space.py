"""Defragmentation, and the flows under a NOSPACE alarm."""

import pytest

from saltern.reports.status import screen
from tests.support import advice
from tests.support.outcomes import assert_settled, played
from tests.support.world import bootstrapped

GIB = 2**30
LARGER = {"etcd": {"extra_args": {"quota-backend-bytes": 4 * GIB}}}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def fill(world, in_use=2 * GIB):
    fleet = world.fleet
    fleet.alarms, fleet.db_size, fleet.db_size_in_use = ["NOSPACE"], 2 * GIB, in_use
    return world


def test_members_are_defragmented_in_turn_and_the_alarm_goes_last(lab):
    fill(lab, in_use=GIB // 2)
    for flow, given in (("update", {}), ("bootstrap", {}), ("removal", {"target": "w1"})):
        assert advice.commands(lab.refusal(flow, **given)) == [("defrag", {})]
    lab.run("defrag")
    assert played(lab, "etcd-defragment") == played(lab, "etcd-step-down") == ["m2", "m3", "m1"]
    assert lab.fleet.alarms == []
    assert_settled(lab)


def test_with_no_room_the_alarm_stays_until_the_quota_is_raised(lab):
    assert not fill(lab).attempt("defrag").ok
    assert lab.fleet.alarms == ["NOSPACE"]
    assert "takes no writes" in lab.edit(**LARGER).refusal("update", only=["m1"])
    lab.run("update")
    assert lab.fleet.alarms == []
    assert_settled(lab)


def test_no_member_is_defragmented_beside_a_dead_one(lab):
    lab.fleet.power_off("m3")
    assert advice.commands(lab.refusal("defrag")) == [("removal", {"target": "m3"})]


def test_a_quota_below_the_database_is_refused(lab):
    small = {"extra_args": {"quota-backend-bytes": 1000}}
    assert "would take no writes" in lab.edit(etcd=small).refusal("update")


def test_a_dead_voter_is_replaced_under_an_alarm_that_has_outlived_its_cause(lab):
    lab.fleet.alarms = ["NOSPACE"]
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert (lab.fleet.voters, lab.fleet.alarms) == (["m2", "m3", "s1"], [])


@pytest.mark.parametrize("cure", ["defrag", "update"])
def test_a_dead_voter_is_replaced_while_etcd_is_full(lab, cure):
    fill(lab, in_use=GIB).fleet.power_off("m1")
    outcome = lab.attempt("removal", target="m1")
    assert (outcome.ok, lab.fleet.voters) == (False, ["m2", "m3", "s1"])
    assert advice.commands(outcome.text) == [("defrag", {})]
    lab.edit(**(LARGER if cure == "update" else {})).run(cure)
    lab.run("removal", target="m1")
    assert sorted(lab.fleet.nodes) == ["m2", "m3", "s1", "w1", "w2"]
    assert_settled(lab)


def test_an_unfinished_removal_keeps_no_cure_out(lab):
    lab.fleet.after["s1", "kubelet"] = lambda: fill(lab)
    assert not lab.attempt("removal", target="m1").ok
    assert "takes no writes" in lab.refusal("removal", target="m1")
    lab.flow("defrag").preview()
    assert "Only etcd's quota is raised" in lab.edit(**LARGER).attempt("update").text
    assert lab.fleet.alarms == []
    lab.run("removal", target="m1")
    lab.run("update")
    assert_settled(lab)


def test_status_warns_well_before_the_quota(lab):
    lab.snapshot()
    lab.fleet.db_size = 3 * GIB // 2
    report = lab.status()
    [problem] = report["problems"]
    assert (report["healthy"], report["etcd"]["quota"]) == (True, 2 * GIB)
    assert problem["what"].startswith("etcd is 75% full")
    assert advice.commands(problem["command"]) == [("defrag", {})]


def test_without_a_quota_no_share_of_one_is_shown(lab):
    lab.edit(etcd={"extra_args": {"quota-backend-bytes": -1}}).run("update")
    assert lab.flow("defrag").preview().headline.endswith("and it has no quota.")
    assert ", no quota;" in screen.render(lab.status())


def test_raising_only_the_quota_says_what_its_check_leaves_out(lab):
    lab.fleet.hosts["w1"].running.discard("kubelet")
    lab.fleet.power_off("w2")
    plan = fill(lab).edit(**LARGER).flow("update").preview()
    assert plan.deferred.startswith("Only etcd's quota is raised")
    assert "Not Ready before this flow, so not checked: w1." in plan.warnings


def test_a_silent_member_is_not_something_to_skip(lab):
    lab.fleet.after["s1", "kubelet"] = lambda: fill(lab)
    assert not lab.attempt("removal", target="m1").ok
    lab.fleet.hosts["s1"].minion_up = False
    assert advice.commands(lab.refusal("defrag")) == [("removal", {"target": "s1"})]


def test_defrag_runs_beside_a_bootstrap_whose_member_has_not_joined(tmp_path):
    lab = bootstrapped(tmp_path).edit(nodes={"s1": {"roles": ["etcd"]}})
    lab.fleet.failing = {("s1", "host")}
    assert not lab.attempt("bootstrap").ok
    lab.fleet.failing, lab.fleet.alarms = set(), ["NOSPACE"]
    lab.run("defrag")
    lab.run("bootstrap")
    assert lab.fleet.voters == ["m1", "m2", "m3", "s1"]
