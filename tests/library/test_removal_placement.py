import pytest

from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import Node
from saltern.removal import Member, Request, Situation, pick_etcd_members, plan

ROLES = {"a": {"admin"}, "c": {"control-plane"}, "m": {"control-plane", "etcd"}, "w": {"worker"}}


def nodes(text):
    """`c1:x w1` is a control-plane node in zone x and a worker in none. `s1` is a spare."""
    hosts = (entry.partition(":") for entry in text.split())
    return {
        name: Node(name, "192.0.2.1", name, frozenset(ROLES.get(name[0], ())), zone or None)
        for name, _, zone in hosts
    }


def running(hosts, **faults):
    members = tuple(Member(name, name) for name in hosts if "etcd" in hosts[name].roles)
    return Situation(hosts, members, leader=None, **faults)


@pytest.mark.parametrize(
    ("hosts", "count", "picked"),
    [
        ("admin c1 w1 s1 s2", None, "c1"),
        ("admin w2 w1 c1", None, "c1 w1 w2"),
        ("c4 c3 c2 c1 w1:x", None, "c1 c2 c3"),
        ("c1:x c2:x c3 c4:y c5:z", None, "c1 c4 c5"),
        ("c1:x c2:x w1:x w2:y", None, "c1 c2 w2"),
        ("c1:x c2:x c3:x c4:x c5:y c6:y", 5, "c1 c2 c3 c5 c6"),
        ("c1 c2 c3", 1, "c1"),
    ],
)
def test_bootstrap_picks_control_plane_nodes_then_zones_then_names(hosts, count, picked):
    assert pick_etcd_members(nodes(hosts), count, on_workers=True) == picked.split()


@pytest.mark.parametrize(
    ("count", "message"),
    [(0, "positive odd"), (2, "positive odd"), (3, "3 members cannot be placed on 2 ")],
)
def test_a_count_that_cannot_be_met_is_an_error(count, message):
    with pytest.raises(InvalidInput, match=message):
        pick_etcd_members(nodes("admin c1 w1 s1"), count, on_workers=True)


@pytest.mark.parametrize(
    ("others", "replacement"),
    [
        ("s1:y s2:x", "s2"),  # the target's own zone is free again
        ("s2:x s1:q", "s1"),
        ("s1 s2:x", "s2"),
        ("s1:y c1:x", "s1"),
        ("c1:y c2:x w1:x", "c2"),
        ("w1:y w2:x", "w2"),
    ],
)
def test_the_replacement_of_a_voter(others, replacement):
    situation = running(nodes(f"admin m1:x m2:y m3:z {others}"), etcd_on_workers=True)
    assert plan(situation, Request("m1")).replacement == replacement


@pytest.mark.parametrize(
    ("hosts", "picked"),
    [("c1 w1 w2", "c1"), ("c1 c2 w1 w2", "c1"), ("c1 c2 c3 w1:x", "c1 c2 c3")],
)
def test_unasked_bootstrap_picks_no_worker(hosts, picked):
    assert pick_etcd_members(nodes(hosts), None, on_workers=False) == picked.split()


def test_a_count_that_only_workers_could_meet_is_refused():
    with pytest.raises(Refused, match="only workers are left for 2"):
        pick_etcd_members(nodes("c1 w1 w2"), 3, on_workers=False)


def test_a_control_plane_node_that_takes_pods_is_no_worker_here():
    hosts = nodes("admin m1 m2 m3 w1")
    hosts["c1"] = Node("c1", "192.0.2.1", "c1", frozenset({"control-plane", "worker"}))
    assert plan(running(hosts), Request("m1")).replacement == "c1"


def test_the_admin_node_never_takes_etcd():
    hosts = nodes("m1 m2 m3")
    hosts["admin"] = Node("admin", "192.0.2.1", "admin", frozenset({"admin", "worker"}))
    assert plan(running(hosts), Request("m1")).replacement is None


def test_a_warning_about_thousands_of_nodes_stays_short():
    workers = [f"w{number:04}" for number in range(5000)]
    situation = running(nodes(f"admin m1 m2 m3 s1 {' '.join(workers)}"), silent=frozenset(workers))
    assert plan(situation, Request("m1")).warnings == (
        "w0000, w0001, w0002 and 4997 more are down, so their changes stay pending.",
    )
