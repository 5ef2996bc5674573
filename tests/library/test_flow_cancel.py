"""Calling off a removal or an update, and the ways in which a flow is told to stop."""

import errno
import os
import signal

import pytest

from saltern.common import atomic, interrupts
from tests.support import advice
from tests.support.fleet import StandInFleet
from tests.support.outcomes import Killed, assert_settled, holding, kill
from tests.support.world import bootstrapped

REPLACE = {"target": "m1", "replacement": "s1"}
CANCEL = {"target": "m1", "cancel": True}
VERBOSE = {"extra_args": {"v": 7}}
PATCH = {"apply": ["os.patches"], "reboot": True}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def stopped(world, failing, flow, **given):
    """The commands that the failure offers."""
    world.fleet.failing = {failing}
    outcome = world.attempt(flow, **given)
    world.fleet.failing = set()
    assert not outcome.ok
    return advice.commands(outcome.text.partition("finishes the job")[2])


def assert_as_before(world):
    fleet = world.fleet
    assert (fleet.voters, fleet.learners) == (["m1", "m2", "m3"], [])
    assert sorted(fleet.nodes) == ["m1", "m2", "m3", "w1", "w2"]
    assert holding(world, fleet.hosts["s1"].address) == []
    assert (fleet.hosts["s1"].files, fleet.hosts["s1"].etcd_data) == ({}, None)
    assert "s1" not in {*world.state.nodes, *world.state.removed}
    assert_settled(world)


@pytest.mark.parametrize(
    "failing",
    [
        ("s1", "host"),
        ("s1", "etcd"),
        ("s1", "kubelet"),
        ("m3", "etcd_proxy"),
        ("admin", "drain"),
        ("m1", "stop"),
    ],
    ids="-".join,
)
def test_a_replacement_is_cancelled_up_to_its_point_of_no_return(lab, failing):
    assert stopped(lab, failing, "removal", **REPLACE) == [
        ("removal", REPLACE),
        ("removal", CANCEL),
    ]
    assert ("removal", CANCEL) in advice.commands(lab.refusal("update"))
    lab.run("removal", **CANCEL)
    assert_as_before(lab)
    assert "No removal of m1 is unfinished" in lab.run("removal", **CANCEL).text


def test_a_target_that_was_stopped_starts_again(lab):
    lab.fleet.after["m1", "stop"] = kill
    with pytest.raises(Killed):
        lab.attempt("removal", **REPLACE)
    lab.run("removal", **CANCEL)
    assert lab.fleet.hosts["m1"].running == lab.fleet.hosts["m2"].running
    assert_as_before(lab)


@pytest.mark.parametrize("failing", [("m2", "etcd-remove"), ("m1", "clean")], ids="-".join)
def test_past_it_only_finishing_is_offered(lab, failing):
    assert stopped(lab, failing, "removal", **REPLACE) == [("removal", REPLACE)]
    assert advice.commands(lab.refusal("update")) == [("removal", REPLACE)]
    text = lab.refusal("removal", **CANCEL)
    assert "cannot be cancelled: m1" in text
    assert advice.commands(text) == [("removal", REPLACE)]
    lab.run("removal", **REPLACE)
    assert "has left the cluster" in lab.refusal("removal", **CANCEL)


@pytest.mark.parametrize("then", [CANCEL, REPLACE])
@pytest.mark.parametrize("failing", [("m3", "etcd_proxy"), ("s1", "clean")], ids="-".join)
def test_a_cancel_that_stopped_can_go_either_way(lab, failing, then):
    stopped(lab, ("admin", "drain"), "removal", **REPLACE)
    assert stopped(lab, failing, "removal", **CANCEL) == [("removal", CANCEL)]
    assert advice.commands(lab.refusal("bootstrap")) == [("removal", CANCEL)]
    lab.run("removal", **then)
    assert lab.fleet.voters == (["m1", "m2", "m3"] if then is CANCEL else ["m2", "m3", "s1"])
    assert_settled(lab)


def test_no_voter_is_given_up_beside_a_dead_one(lab):
    stopped(lab, ("admin", "drain"), "removal", **REPLACE)
    lab.fleet.power_off("m3")
    assert "s1 cannot leave etcd again" in lab.refusal("removal", **CANCEL)


def test_a_node_that_took_only_etcd_keeps_its_own_role(tmp_path):
    world = bootstrapped(tmp_path, nodes={"s1": None}, etcd={"on_workers": True})
    stopped(world, ("admin", "drain"), "removal", target="m1")
    assert len(world.fleet.voters) == 4
    world.run("removal", **CANCEL)
    assert world.fleet.voters == ["m1", "m2", "m3"]
    assert sorted(world.fleet.nodes) == ["m1", "m2", "m3", "w1", "w2"]
    assert_settled(world)


def test_a_cancelled_update_keeps_what_passed_and_takes_back_what_did_not(lab):
    lab.fleet.after["m2", "kubelet"] = kill
    with pytest.raises(Killed):
        lab.edit(kubelet=VERBOSE).attempt("update")
    assert "kubelet.extra_args.v" in lab.run("update", cancel=True).text
    assert holding(lab, "--v=7") == ["m1"]
    assert lab.state.unfinished == {}
    lab.edit().run("update")
    assert holding(lab, "--v=7") == []


def test_a_patch_run_is_finished_or_cancelled_and_never_dropped(lab):
    ways = [("update", PATCH), ("update", {"cancel": True})]
    assert stopped(lab, ("w2", "apply os.patches"), "update", **PATCH) == ways
    for other in ({}, {**PATCH, "only": ["w1"]}, {"reboot": True}):
        text = lab.refusal("update", **other)
        assert "patched only m1, m2, m3 and w1" in text
        assert advice.commands(text) == ways
    assert lab.fleet.nodes["w2"]["unschedulable"]
    lab.run("update", cancel=True)
    assert_settled(lab)


@pytest.mark.parametrize(
    ("edit", "failing", "reason"),
    [
        ({"kubernetes": {"version": "1.34.3"}}, ("m2", "apiserver"), ""),
        ({"kubernetes": {"version": "1.34.3"}}, ("w1", "kubelet"), "every kube-apiserver"),
        (
            {"etcd": {"client_port": 12379}, "api": {"extra_args": {"v": 3}}},
            ("m2", "apiserver"),
            "client port",
        ),
    ],
)
def test_an_update_says_what_must_be_finished(lab, edit, failing, reason):
    lab.fleet.after[failing] = lambda: lab.fleet.failing.add(("admin", "gate-apiserver"))
    failing = ("admin", "gate-kubelets") if failing[1] == "kubelet" else None
    offered = stopped(lab.edit(**edit), failing, "update")
    assert (("update", {"cancel": True}) in offered) == (not reason)
    if reason:
        assert reason in lab.refusal("update", cancel=True)
    else:
        lab.run("update", cancel=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_with_its_name_and_both_ways_on(lab, monkeypatch, number):
    call = StandInFleet.call
    monkeypatch.setattr(StandInFleet, "call", lambda *it: interrupts.check() or call(*it))
    lab.fleet.after["s1", "etcd"] = lambda: os.kill(os.getpid(), number)
    before = signal.getsignal(number)
    with interrupts.deferred():
        text = lab.attempt("removal", **REPLACE).text
        assert "Nothing was changed" in lab.attempt("update").text
    assert signal.getsignal(number) == before
    assert number.name in text
    assert advice.commands(text) == [("removal", REPLACE), ("removal", CANCEL)]


@pytest.mark.parametrize("writes", [0, 1, 2, 5, 9, 12])
def test_a_full_disk_ends_with_the_cause_and_the_command(lab, monkeypatch, writes):
    write, left = atomic.write, iter(range(writes))

    def filling(path, data):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "write", filling)
        outcome = lab.attempt("removal", **REPLACE)
    assert not outcome.ok
    assert str(lab.store.directory) in outcome.text
    assert "No space left on device" in outcome.text
    assert advice.commands(outcome.text)[0] == ("removal", REPLACE)
    lab.run("removal", **REPLACE)
