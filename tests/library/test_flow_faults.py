"""A host loses power at a turning point of a replacement, and the same command is run again."""

import pytest

from tests.support.world import bootstrapped

REPLACE = {"target": "m1", "replacement": "s1"}
POINTS = [
    ("m2", "etcd-add-learner"),
    ("s1", "etcd"),
    ("m2", "etcd-promote"),
    ("s1", "apiserver"),
    ("admin", "haproxy"),
    ("admin", "drain"),
    ("m2", "etcd-remove"),
    ("m1", "clean"),
]


def struck(directory, point, blow):
    world = bootstrapped(directory, nodes={"w2": None})
    world.fleet.after[point] = lambda: blow(world.fleet)
    world.attempt("removal", **REPLACE)
    assert world.fleet.after == {}
    return world


def assert_replaced(world):
    fleet = world.fleet
    assert (fleet.voters, fleet.learners) == (["m2", "m3", "s1"], [])
    assert sorted(fleet.nodes) == ["m2", "m3", "s1", "w1"]
    assert not any(node["unschedulable"] for node in fleet.nodes.values())
    assert fleet.outages == []
    assert world.flow("bootstrap").preview().steps == []


@pytest.mark.parametrize("victim", ["m1", "s1", "m2"])
@pytest.mark.parametrize("point", POINTS, ids="-".join)
def test_a_host_goes_down_and_comes_back(tmp_path, point, victim):
    world = struck(tmp_path, point, lambda fleet: fleet.power_off(victim))
    world.fleet.power_on(victim)
    world.run("removal", **REPLACE)
    assert_replaced(world)
    assert world.fleet.hosts["m1"].files == {}


@pytest.mark.parametrize("point", POINTS, ids="-".join)
def test_the_target_dies_for_good(tmp_path, point):
    world = struck(tmp_path, point, lambda fleet: fleet.power_off("m1"))
    world.run("removal", **REPLACE)
    assert_replaced(world)


@pytest.mark.parametrize("point", POINTS[:-2], ids="-".join)
def test_the_replacement_is_reinstalled(tmp_path, point):
    world = struck(tmp_path, point, lambda fleet: fleet.wipe("s1"))
    world.run("removal", **REPLACE)
    assert_replaced(world)
