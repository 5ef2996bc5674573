"""Both IP families: the pillar, what nodes are given, and turning a running cluster to it."""

import re

import pytest

from saltern import config
from saltern.common import pki
from saltern.common.errors import InvalidInput, SalternError
from saltern.components import addon_values
from saltern.components.flannel import network as flannel_network
from saltern.node.kube import pod_cidrs
from saltern_lab import layout
from saltern_lab.images.standins.flannel.settings import parse_config
from tests.support.clusters import cluster, merged
from tests.support.world import World, bootstrapped

DUAL, IPV6_FIRST = (
    layout.cluster(layout.IPV4, layout.IPV6),
    layout.cluster(layout.IPV6, layout.IPV4),
)


def test_a_list_and_kubeadms_commas_mean_the_same():
    ranges = {key: " , ".join(DUAL["kubernetes"][key]) for key in ("pod_cidr", "service_cidr")}
    typed = {"kubernetes": ranges, "nodes": {"w1": {"address": "192.0.2.21, 2001:DB8:0::21"}}}
    assert cluster(**merged(DUAL, typed)) == cluster(**DUAL)
    assert cluster(kubernetes={"pod_cidr": ["10.244.0.0/16"], "node_prefix": [24]}) == cluster()


@pytest.mark.parametrize(
    ("pillar", "given", "prefixes"),
    [
        (DUAL, None, [24, 64]),
        (DUAL, 25, [25, 64]),
        (DUAL, [25, 66], [25, 66]),
        (IPV6_FIRST, None, [64, 24]),
    ],
)
def test_each_range_has_a_prefix(pillar, given, prefixes):
    settings = cluster(**merged(pillar, {"kubernetes": {"node_prefix": given}})).settings
    assert settings["kubernetes"]["node_prefix"] == prefixes


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"kubernetes": {"pod_cidr": ["10.244.0.0/16", "10.245.0.0/16"]}}, "one of IPv4 and one"),
        ({"kubernetes": {"pod_cidr": []}}, "takes one value"),
        ({"kubernetes": {"pod_cidr": "10.244.0.0/16"}}, "pod_cidr: has one range"),
        ({"kubernetes": {"pod_cidr": None}}, "flannel needs a range"),
        ({"kubernetes": IPV6_FIRST["kubernetes"]}, "Put the IPv4 range first"),
        ({"kubernetes": layout.cluster()["kubernetes"]}, "a second address, as on admin"),
        ({"kubernetes": {"node_prefix": [24, 80]}}, "80 does not suit fd00:10:244::/56"),
        ({"kubernetes": {"node_prefix": [24, 64, 64]}}, "more numbers"),
        ({"kubernetes": {"service_cidr": ["10.96.0.0/16", "fd00:10:244::/112"]}}, "overlaps"),
        ({"kubernetes": {"service_cidr": ["10.96.0.0/16", "fd00:2::/64"]}}, "/108 to /124"),
        ({"nodes": {"w1": {"address": "192.0.2.21"}}}, "give w1 an address in each family"),
        ({"nodes": {"w1": IPV6_FIRST["nodes"]["w1"]}}, "put the same one first"),
        ({"nodes": {"w1": {"address": ["192.0.2.21", "2001:db8::22"]}}}, "the same address"),
        ({"nodes": {"w1": {"address": ["192.0.2.21", "fd00:10:244::5"]}}}, "holds the address"),
    ],
)
def test_a_mistake_is_named(change, said):
    with pytest.raises(InvalidInput, match=said):
        cluster(**merged(DUAL, change))


@pytest.mark.parametrize("pillar", [DUAL, IPV6_FIRST], ids=["IPv4 first", "IPv6 first"])
def test_every_daemon_has_both_families_in_the_pillars_order(tmp_path, pillar):
    world = bootstrapped(tmp_path, **pillar)
    m1, addresses = world.fleet.hosts["m1"], pillar["nodes"]["m1"]["address"]
    pods, services = (",".join(pillar["kubernetes"][key]) for key in ("pod_cidr", "service_cidr"))

    assert m1.flag("kubelet", "node-ip") == ",".join(addresses)
    assert m1.flag("apiserver", "service-cluster-ip-range") == services
    assert m1.flag("kube_proxy", "cluster-cidr") == m1.flag("controller_manager", "cluster-cidr")
    assert m1.flag("kube_proxy", "cluster-cidr") == pods
    assert re.findall(r"--node-cidr-mask-size([^\"]*)", m1.everything()) == ["-ipv4=24", "-ipv6=64"]
    assert {*addresses} < {*pki.host_names(m1.text("kubelet", "/etc/saltern/kubelet/server.crt"))}
    assert m1.sysctls["net.ipv6.conf.all.forwarding"] == m1.sysctls["net.ipv4.ip_forward"] == "1"
    admin = world.fleet.hosts["admin"].everything()
    assert all(f"bind {it}:6443" in admin for it in ("192.0.2.10", "[2001:db8::10]"))
    flannel = addon_values.values(world.pillar, etcd_endpoints=[], mtu=1500)["flannel"]
    network = parse_config(flannel["network"])
    assert (sorted(network.networks), network.mtu) == ([4, 6], 1480)
    second = "--iface" if pillar is IPV6_FIRST else "--public-ipv6"
    assert f"{second}=$${{NODE_IPS#*,}}" in flannel["command"][2]


def test_wireguards_primary_family_keeps_its_port():
    pillar = cluster(**merged(IPV6_FIRST, {"flannel": {"backend": "wireguard"}}))
    backend = flannel_network(pillar, 1500)["Backend"]
    assert (backend["ListenPortV6"], backend["ListenPort"]) == (51820, 51821)


def test_a_host_must_have_both_addresses_on_one_interface(tmp_path):
    world = World(tmp_path, cluster(**DUAL))
    world.fleet.hosts["w1"].facts = {"addresses": {"192.0.2.21": 1500}}
    world.fleet.hosts["w2"].facts = {"networks": {"192.0.2.0/24": "a", "2001:db8::/64": "b"}}
    said = world.refusal("bootstrap")
    assert "w1 does not have the address 2001:db8::21" in said
    assert "w2 has its addresses on a and b" in said


def test_a_spare_with_one_address_replaces_nothing_and_a_second_address_is_fixed(tmp_path):
    world = bootstrapped(tmp_path, **DUAL)
    world.edit(**merged(DUAL, {"nodes": {"s1": {"address": "192.0.2.31"}}}))
    assert "s1 has one address" in world.refusal("removal", target="m1", replacement="s1")
    world.edit(**merged(DUAL, {"nodes": {"w1": {"address": ["192.0.2.21", "2001:db8::99"]}}}))
    assert "from 2001:db8::21 to 2001:db8::99" in world.refusal("update")


def families(world):
    return {node["families"] for node in world.fleet.nodes.values()}


def test_a_running_cluster_turns_to_dual_stack_behind_drains(tmp_path):
    world = bootstrapped(tmp_path).edit(**DUAL)
    assert families(world) == {1}

    world.run("update")

    shown = ("drain", "add-pod-cidrs", "kubelet", "addon_flannel", "replace-pods", "uncordon")
    assert [action for _, action in world.fleet.log if action in shown] == [
        *["drain", "add-pod-cidrs", "kubelet", "uncordon"] * 5,
        "addon_flannel",
        *["drain", "replace-pods", "uncordon"] * 5,
    ]
    assert (families(world), world.fleet.outages) == ({2}, [])
    assert world.flow("update").preview().steps == []
    assert "service_cidr: changing" in world.edit().refusal("update")


@pytest.mark.parametrize(
    "failing",
    [("m2", "apiserver"), ("m3", "kubelet"), ("admin", "addon_flannel"), ("admin", "replace-pods")],
)
def test_once_begun_it_only_goes_forward(tmp_path, failing):
    world = bootstrapped(tmp_path).edit(**DUAL)
    world.fleet.failing = {failing}
    assert not world.attempt("update").ok
    world.fleet.failing = set()

    assert "has turned to dual stack" in world.refusal("update", cancel=True)
    assert "Set it back to '10.96.0.0/16,fd00:10:96::/112'" in world.edit().refusal("update")
    world.edit(**DUAL).run("update")
    assert families(world) == {2}


def test_a_node_that_dies_meanwhile_is_replaced_and_a_stopped_kubelet_follows(tmp_path):
    world = bootstrapped(tmp_path).edit(**DUAL)
    world.fleet.failing = {("m2", "kubelet")}
    assert not world.attempt("update").ok
    world.fleet.failing = set()
    world.fleet.power_off("m3")
    world.fleet.hosts["w1"].running.discard("kubelet")

    world.run("removal", target="m3", replacement="s1")
    world.run("update")

    assert families(world) == {2}


def test_every_node_must_follow_and_the_primary_family_stays(tmp_path):
    world = bootstrapped(tmp_path).edit(**DUAL)
    assert "Leave out `only`" in world.refusal("update", only="w1")
    assert "Bring w1 back" in world.refusal("update", skip="w1")
    world.edit(**merged(DUAL, {"kubernetes": {"pod_cidr": ["10.9.0.0/16", "fd00:1::/56"]}}))
    assert "pod_cidr: changing '10.244.0.0/16' to '10.9.0.0/16'" in world.refusal("update")


def test_a_snapshot_from_before_is_restored_with_both_families(tmp_path):
    world = bootstrapped(tmp_path)
    snapshot = world.snapshot().path
    world.edit(**DUAL).run("update")

    result = world.run("restore", snapshot=str(snapshot), confirm="lab")

    assert families(world) == {2}
    assert "from before dual stack" in result.text


def nodes_with(**subnets):
    return [
        {"metadata": {"name": name}, "spec": {"podCIDRs": own}} for name, own in subnets.items()
    ]


def test_a_second_subnet_has_the_firsts_place_unless_that_is_taken():
    live = nodes_with(
        a=["10.0.2.0/24"],
        b=["10.0.1.0/24"],
        c=["10.0.5.0/24", "fd00:0:0:1::/64"],
        d=[],
        e=["10.0.6.0/24"],
    )
    prefixes = [("10.0.0.0/16", 24), ("fd00::/62", 64)]
    assert pod_cidrs.missing(live, "abcdex", prefixes) == {
        "a": "fd00:0:0:2::/64",
        "b": "fd00::/64",
        "e": "fd00:0:0:3::/64",
    }
    with pytest.raises(SalternError, match="no subnet left for b"):
        pod_cidrs.missing(live, "ab", [prefixes[0], ("fd00::/63", 64)])


def test_with_a_network_of_your_own_there_need_be_no_pod_range(tmp_path):
    own = {"cni": {"plugin": "none"}, "kubernetes": {"pod_cidr": None}}
    assert config.obstacles(cluster(**own)) == []
    m1 = bootstrapped(tmp_path, **own).fleet.hosts["m1"]
    assert "cluster-cidr" not in m1.everything()
    assert m1.flag("controller_manager", "allocate-node-cidrs") == "false"
