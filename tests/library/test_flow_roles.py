"""Take some roles off a node that stays, and bring a removed host back, on stand-in hosts."""

from itertools import combinations

import pytest

from tests.support import advice, cluster_model
from tests.support.outcomes import Killed, assert_settled, kill, played
from tests.support.world import bootstrapped

EVERY = ["admin", "control-plane", "etcd", "worker"]
BUSY = {"m1": {"roles": EVERY}}
SOME = [list(some) for count in (1, 2, 3) for some in combinations(EVERY, count)]


def roles(world):
    return {name: set(entry.node.roles) for name, entry in world.state.nodes.items()}


@pytest.mark.parametrize("how", [{"shrink": True}, {"replacement": "s1"}], ids=str)
@pytest.mark.parametrize("leaving", SOME, ids="+".join)
def test_the_node_keeps_exactly_its_other_roles(tmp_path, leaving, how):
    world = bootstrapped(tmp_path, nodes=BUSY, metrics={"enabled": True})
    before = world.starts()["m1"]
    result = world.run("removal", target="m1", roles=leaving, **how)
    kept = {*EVERY} - {*leaving}
    assert (roles(world)["m1"], roles(world).get("s1")) == (
        kept,
        {*leaving} if "replacement" in how else None,
    )
    assert list(cluster_model.mismatches(world.fleet, roles(world))) == []
    loses_pods = "worker" in leaving or not kept & {"worker", "control-plane"}
    assert bool(played(world, "drain")) == loses_pods
    assert world.starts()["m1"]["etcd"] == before["etcd"]
    assert advice.pillar_edit(result.text)["m1"] == {"roles": sorted(kept)}
    assert_settled(world)
    assert not world.flow("removal", target="m1", roles=leaving, **how).preview().steps


def test_an_edit_of_the_pillar_leads_to_it(tmp_path):
    world = bootstrapped(tmp_path).edit(nodes={"m3": {"roles": ["control-plane"]}})
    [(flow, given)] = advice.commands(world.refusal("update"))
    world.run(flow, **given)
    assert (world.fleet.voters, roles(world)["m3"]) == (["m1", "m2", "s1"], {"control-plane"})
    assert_settled(world)


@pytest.mark.parametrize("pillar_agreed", [False, True])
def test_the_role_can_be_given_back(tmp_path, pillar_agreed):
    world = bootstrapped(tmp_path)
    world.run("removal", target="m3", roles="etcd", shrink=True)
    if pillar_agreed:
        world.edit(nodes={"m3": {"roles": ["control-plane"]}}).run("update")
    world.edit().run("bootstrap", **{} if pillar_agreed else {"target": "m3"})
    assert world.fleet.voters == ["m1", "m2", "m3"]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"roles": "etcd,control-plane"}, "would have no role left"),
        ({"roles": "etcd,worker"}, "and not worker"),
        ({"roles": "ectd"}, "etcd"),
        ({"roles": []}, "roles is empty"),
        ({"roles": ""}, "roles"),
        ({"roles": None}, "roles"),
        ({"roles": "etcd", "decommission": True}, "Leave out decommission"),
        ({"roles": "etcd", "replacement": "m3"}, "Leave out the replacement"),
        ({"roles": "worker", "target": ["w1", "w2"]}, "only one node at a time"),
    ],
)
def test_a_wrong_request_never_removes_the_whole_node(tmp_path, given, reason):
    assert reason in bootstrapped(tmp_path).refusal("removal", **{"target": "m3", **given})


def test_the_commands_in_a_refusal_keep_the_roles(tmp_path):
    world = bootstrapped(tmp_path, nodes={"s1": None})
    commands = advice.commands(world.refusal("removal", target="m3", roles="etcd"))
    assert [given["roles"] for _, given in commands] == [["etcd"], ["etcd"]]


@pytest.mark.parametrize(("after", "can_cancel"), [("stop", True), ("clean", False)])
def test_it_can_be_cancelled_until_the_node_is_cleaned(tmp_path, after, can_cancel):
    world = bootstrapped(tmp_path, nodes=BUSY)
    world.fleet.after["m1", after] = kill
    with pytest.raises(Killed):
        world.attempt("removal", target="m1", roles="control-plane", shrink=True)
    assert "has not finished" in world.refusal("removal", target="m1", roles="etcd")
    if can_cancel:
        world.run("removal", target="m1", cancel=True)
    else:
        [(flow, given)] = advice.commands(world.refusal("removal", target="m1", cancel=True))
        world.run(flow, **given)
    assert ("control-plane" in roles(world)["m1"]) == can_cancel
    assert_settled(world)


def test_a_cleaned_host_that_is_still_in_the_pillar_can_be_a_replacement(tmp_path):
    world = bootstrapped(tmp_path)
    world.run("removal", target="w1")
    world.run("removal", target="m1", replacement="w1")
    assert roles(world)["w1"] == {"control-plane", "etcd"}
    assert_settled(world)


def test_a_removed_host_with_its_old_data_is_cleaned_first(tmp_path):
    world = bootstrapped(tmp_path)
    world.fleet.power_off("w1")
    world.run("removal", target="w1")
    world.fleet.power_on("w1")
    refusal = world.refusal("removal", target="m1", replacement="w1")
    assert advice.commands(refusal) == [("removal", {"target": "w1"})]


@pytest.mark.parametrize("edit", [None, {"roles": ["control-plane"]}, {"address": "192.0.2.99"}])
def test_with_no_spare_the_removal_that_an_edit_calls_for_is_accepted(tmp_path, edit):
    world = bootstrapped(tmp_path).edit(nodes={"s1": None, "m1": edit})
    flow, given = advice.commands(world.refusal("update"))[-1]
    assert (flow, advice.refusal_of(world, flow, given)) == ("removal", "")
