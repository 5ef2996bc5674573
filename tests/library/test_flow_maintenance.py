"""A node's planned absence, and the flows that go round it, on stand-in hosts."""

import pytest

from tests.support import advice
from tests.support.outcomes import Killed, assert_settled, holding, kill, played
from tests.support.world import bootstrapped

FIVE = {
    "w1": {"roles": ["worker", "etcd"]},
    "e5": {"address": "192.0.2.15", "roles": ["etcd"]},
}
VERBOSE = {"kubelet": {"extra_args": {"v": "7"}}}
SLOW_ETCD = {"etcd": {"extra_args": {"snapshot-count": "5000"}}}
VIRTUAL = {"api": {"virtual_ip": "192.0.2.100"}}


def with_m3_off(directory, **settings):
    world = bootstrapped(directory, **settings)
    world.run("maintenance", target="m3")
    world.fleet.power_off("m3")
    return world


def leader_and_holders(world):
    status = world.status()
    return status["etcd"]["leader"], status["virtual_ip"]["holders"]


def end(world, name="m3"):
    world.fleet.power_on(name)
    return world.run("maintenance", target=name, end=True)


def test_it_moves_pods_leadership_and_the_address_away_between_the_hooks(tmp_path):
    hooks = {name: [f"site.{name}"] for name in ("before_drain", "after_drain", "after_return")}
    world = bootstrapped(tmp_path, **VIRTUAL).edit(**VIRTUAL, hooks=hooks)
    assert leader_and_holders(world) == ("m1", ["m1"])
    world.run("maintenance", target="m1")
    assert [action for _, action in world.fleet.log][:5] == [
        "site.before_drain for m1",
        "drain",
        "site.after_drain for m1",
        "release-virtual-ip",
        "etcd-step-down",
    ]
    assert leader_and_holders(world) == ("m2", ["m2"])
    world.run("update")
    assert world.fleet.nodes["m1"]["unschedulable"]
    assert not played(world, "site.after_return for m1")
    end(world, "m1")
    assert played(world, "site.after_return for m1") == ["m1"]
    assert_settled(world)


def test_status_shows_it_as_planned(tmp_path):
    status = with_m3_off(tmp_path).status()
    assert (status["healthy"], status["etcd"]["can_lose"]) == (True, 0)
    assert status["nodes"]["m3"]["maintenance"]
    [command] = [it["command"] for it in status["problems"] if "m3" in it["what"]]
    assert advice.commands(command) == [("maintenance", {"target": "m3", "end": True})]


def test_it_returns_with_the_update_that_it_missed_and_not_with_a_pending_one(tmp_path):
    world = with_m3_off(tmp_path).edit(**VERBOSE)
    world.run("update")
    assert holding(world, "--v=7") == ["m1", "m2", "w1", "w2"]
    world.edit(kubelet={"extra_args": {"v": "8"}})
    end(world)
    assert (holding(world, "--v=7"), holding(world, "--v=8")) == (
        ["m1", "m2", "m3", "w1", "w2"],
        [],
    )
    assert_settled(world.edit(**VERBOSE))


def test_a_canary_keeps_its_settings(tmp_path):
    world = bootstrapped(tmp_path).edit(**VERBOSE)
    world.run("update", only="w2")
    world.run("maintenance", target="w2")
    end(world, "w2")
    assert holding(world, "--v=7") == ["w2"]


def test_an_unchanged_node_passes_the_gates_with_no_restart(tmp_path):
    world = with_m3_off(tmp_path)
    starts = world.starts()
    end(world)
    assert played(world, "gate-etcd", "gate-apiserver", "gate-kube-proxies")
    assert world.starts() == starts


def test_a_node_that_fails_a_gate_stays_in_maintenance(tmp_path):
    world = with_m3_off(tmp_path)
    world.fleet.power_on("m3")
    world.fleet.failing = {("m3", "gate-etcd")}
    assert not world.attempt("maintenance", target="m3", end=True).ok
    assert world.fleet.nodes["m3"]["unschedulable"]
    assert world.state.in_maintenance == {"m3"}


@pytest.mark.parametrize("given", [{}, {"end": True}])
def test_the_same_command_finishes_one_that_was_killed(tmp_path, given):
    world = with_m3_off(tmp_path) if given else bootstrapped(tmp_path)
    world.fleet.power_on("m3")
    world.fleet.after["admin", "uncordon" if given else "drain"] = kill
    with pytest.raises(Killed):
        world.attempt("maintenance", target="m3", **given)
    world.run("maintenance", target="m3", **given)
    assert (world.state.unfinished, bool(world.state.in_maintenance)) == ({}, not given)


@pytest.mark.parametrize(
    ("edit", "flow", "given"),
    [
        (VERBOSE, "update", {"only": "w2", "skip": "m3"}),
        (
            {"api": {"extra_args": {"v": "3"}}, "scheduler": {"extra_args": {"v": "3"}}},
            "update",
            {},
        ),
        ({"nodes": {"s1": {"roles": ["worker"]}}}, "bootstrap", {}),
        ({"nodes": {"s1": {"roles": ["control-plane"]}}}, "bootstrap", {}),
        ({}, "removal", {"target": "w2"}),
        ({}, "verify", {}),
        ({}, "renew", {}),
    ],
)
def test_other_flows_go_round_it(tmp_path, edit, flow, given):
    world = with_m3_off(tmp_path).edit(**edit)
    world.run(flow, **given)
    end(world)
    if "only" not in given:
        assert_settled(world)


@pytest.mark.parametrize(
    ("edit", "flow", "given", "reason"),
    [
        (SLOW_ETCD, "update", {}, "would lose its quorum if m1 stopped while m3 is off"),
        ({}, "defrag", {}, "would lose its quorum if m1 stopped while m3 is off"),
        ({"nodes": {"s1": {"roles": ["etcd"]}}}, "bootstrap", {}, "s1 cannot join etcd while m3"),
        (VIRTUAL, "update", {}, "End the maintenance of m3"),
        ({"kubernetes": {"version": "1.34.3"}}, "update", {}, "m3"),
        ({}, "update", {"only": "m3"}, "m3 is in maintenance"),
        ({}, "rotate", {"what": "encryption-key"}, "m3 is in maintenance"),
        ({}, "removal", {"target": "m1"}, "m3 does not answer"),
        ({}, "maintenance", {"target": "m1"}, "etcd would have no quorum without m1"),
        ({}, "maintenance", {"target": "m3", "end": True}, "Bring m3 back"),
        ({}, "maintenance", {"target": "w1", "end": True}, "w1 is not in maintenance"),
    ],
)
def test_what_cannot_go_round_it_is_refused(tmp_path, edit, flow, given, reason):
    assert reason in with_m3_off(tmp_path).edit(**edit).refusal(flow, **given)


@pytest.mark.parametrize("flow", ["update", "defrag"])
def test_with_five_voters_the_other_members_can_restart(tmp_path, flow):
    world = with_m3_off(tmp_path, nodes=FIVE).edit(nodes=FIVE, **SLOW_ETCD)
    before = world.starts()
    world.run(flow)
    assert world.starts()["m1"]["etcd"] == before["m1"]["etcd"] + 1


def test_it_is_refused_if_etcd_could_not_spare_the_node(tmp_path):
    world = bootstrapped(tmp_path / "dead")
    world.fleet.power_off("m1")
    assert "etcd on m1 is not healthy" in world.refusal("maintenance", target="m3")
    world.run("maintenance", target="m1")  # one that is off already changes nothing for etcd

    single = {"m2": None, "m3": None}
    world = bootstrapped(tmp_path / "single", nodes=single)
    assert "no quorum without m1" in world.refusal("maintenance", target="m1")


def test_a_node_that_never_comes_back_is_replaced_as_usual(tmp_path):
    world = with_m3_off(tmp_path)
    world.run("removal", target="m3")
    assert (world.fleet.voters, world.state.in_maintenance) == (["m1", "m2", "s1"], set())
    assert_settled(world)


def test_a_node_that_was_reinstalled_meanwhile_replaces_itself(tmp_path):
    world = with_m3_off(tmp_path)
    world.fleet.wipe("m3")
    [(flow, given)] = advice.commands(world.refusal("maintenance", target="m3", end=True))
    world.run(flow, **given)
    assert not world.state.in_maintenance
    assert_settled(world)


def test_the_admin_node_can_be_out_too(tmp_path):
    world = bootstrapped(tmp_path)
    assert "Users reach the API through admin" in world.run("maintenance", target="admin").text
    world.fleet.power_off("admin")
    world.edit(coredns={"replicas": 3}).run("update")
    assert world.status()["healthy"]
    end(world, "admin")
    assert_settled(world)
