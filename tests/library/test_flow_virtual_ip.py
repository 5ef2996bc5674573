"""`api.virtual_ip`: what is refused, what names it, and when it moves."""

from collections import namedtuple
from socket import AF_INET, AF_INET6, AF_PACKET

import pytest

from saltern.common.errors import InvalidInput
from saltern.components.keepalived import UNIT
from saltern.node.host import network
from tests.support.clusters import cluster
from tests.support.world import World, bootstrapped

ADDRESS = "192.0.2.100"
API = {"virtual_ip": ADDRESS}


@pytest.mark.parametrize(
    ("address", "complaint"),
    [
        ("192.0.2.21", "is the address of w1"),
        ("10.96.0.77", "is in kubernetes.service_cidr"),
        ("2001:db8::100", "is IPv6"),
        ("127.0.0.9", "could not reach"),
        ("192.0.2.100/24", "is not an IP address"),
    ],
)
def test_an_address_that_cannot_work_is_invalid(address, complaint):
    with pytest.raises(InvalidInput, match=f"api.virtual_ip: .*{complaint}"):
        cluster(api={"virtual_ip": address})


@pytest.mark.parametrize("flow", ["bootstrap", "update"])
def test_an_address_in_use_or_on_another_network_is_refused(tmp_path, flow):
    world = bootstrapped(tmp_path) if flow == "update" else World(tmp_path)
    world.fleet.neighbours[ADDRESS] = "02:00:00:00:00:64"
    assert "is in use, by 02:00:00:00:00:64" in world.edit(api=API).refusal(flow)
    world.edit(api={"virtual_ip": "198.51.100.7"})
    assert "m1 is not on the network of api.virtual_ip" in world.refusal(flow)


def test_it_is_added_to_a_running_cluster_and_taken_out_again(tmp_path):
    world = bootstrapped(tmp_path).edit(api=API)
    assert "Leave out `only`" in world.refusal("update", only="m1")
    world.fleet.failing = {("m3", "keepalived")}
    assert not world.attempt("update").ok
    world.fleet.failing, world.fleet.neighbours[ADDRESS] = set(), "our own"
    world.run("update")
    held = world.store.assignments("m2").current
    assert ADDRESS in held["apiserver"].spec.identities["server"].hosts
    assert held["admin"].spec.inputs["api"]["connect_to"] == f"{ADDRESS}:6443"
    assert world.status()["virtual_ip"] == {"address": ADDRESS, "holders": ["m1"]}
    world.edit().run("update")
    assert not any(ADDRESS in host.everything() for host in world.fleet.hosts.values())


@pytest.mark.parametrize(
    ("flow", "given", "stop"),
    [("removal", {"target": "m1"}, "stop"), ("update", {"reboot": True}, "reboot")],
)
def test_it_moves_before_a_planned_stop(tmp_path, flow, given, stop):
    world = bootstrapped(tmp_path, api=API)
    world.run(flow, **given)
    log = world.fleet.log
    assert log.index(("m1", "release-virtual-ip")) < log.index(("m1", stop))
    assert all(world.fleet.hosts[it].runs(UNIT) for it in world.state.holders("control-plane"))


def test_status_says_when_nobody_or_several_hold_it(tmp_path):
    world = bootstrapped(tmp_path, api=API)

    def problems():
        return " ".join(problem["what"] for problem in world.status()["problems"])

    world.fleet.hosts["m2"].facts = {"addresses": {"192.0.2.12": 1500, ADDRESS: 1500}}
    assert f"m1 and m2 each hold {ADDRESS}" in problems()
    for host in world.fleet.hosts.values():
        host.facts = {"addresses": {host.address: 1500}}
    assert "No node holds the virtual address" in problems()


def test_a_host_reports_the_networks_on_which_it_has_neighbours(monkeypatch):
    entries = {
        "lo": [(AF_INET, "127.0.0.1", "255.0.0.0"), (AF_PACKET, "00:00:00:00:00:00", None)],
        "eth0": [(AF_INET, "192.0.2.100", "255.255.255.255")],
        "eth0:1": [(AF_INET, "192.0.2.11", "255.255.255.0")],
        "eth1": [
            (AF_INET6, it, "ffff:ffff:ffff:ffff::") for it in ("2001:db8::11", "fe80::1%eth1")
        ],
    }
    entry = namedtuple("entry", "family address netmask")
    listed = {name: [entry(*it) for it in own] for name, own in entries.items()}
    monkeypatch.setattr(network.psutil, "net_if_addrs", lambda: listed)
    seen = network.gather()
    assert seen["networks"] == {"192.0.2.0/24": "eth0", "2001:db8::/64": "eth1"}
    assert [*seen["addresses"]] == [
        "127.0.0.1",
        "192.0.2.100",
        "192.0.2.11",
        "2001:db8::11",
        "fe80::1",
    ]
