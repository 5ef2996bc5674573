import json

import pytest
import yaml

from saltern.components import addon_values
from saltern.components.flannel import network as flannel_network
from saltern.node.kube import drain
from tests.support.apiserver import render
from tests.support.clusters import cluster, lab_pillar

ENDPOINTS = ["https://192.0.2.12:2379", "https://192.0.2.11:2379"]
USER = {"email": "user@example.com", "username": "user", "hash": "$2a$10$" + "a" * 53}
LDAP = {"type": "ldap", "id": "ldap", "name": "LDAP", "config": {"bindPW": "pa$word"}}
DEX = {"static_users": [USER], "connectors": [LDAP], "groups": {"viewers": ["view"]}}
IN_ETCD = {"subnet_manager": "etcd", "give_every_node_full_etcd_access": True}


def values(mtu=1500, endpoints=ENDPOINTS, **overrides):
    return addon_values.values(cluster(**overrides), etcd_endpoints=endpoints, mtu=mtu)


def objects(addon, **overrides):
    return [item for item in yaml.safe_load_all(render(addon, values(**overrides)[addon])) if item]


def pod_template(addon, **overrides):
    return objects(addon, **overrides)[-1]["spec"]["template"]


def flannel_arguments(**flannel):
    return pod_template("flannel", flannel=flannel)["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("flannel", "backend"),
    [
        ({}, {"Type": "vxlan", "Port": 8472, "MTU": 1400}),
        ({"port": 4789, "mtu": 1300}, {"Type": "vxlan", "Port": 4789, "MTU": 1300}),
        ({"backend": "host-gw"}, {"Type": "host-gw"}),
        ({"backend": "wireguard"}, {"Type": "wireguard", "ListenPort": 51820, "MTU": 1400}),
    ],
)
def test_flannel_network(flannel, backend):
    network = flannel_network(cluster(flannel=flannel), 1400)
    assert network == {"Network": "10.244.0.0/16", "Backend": backend}


def test_ipv6_alone():
    nodes = {name: {"address": f"2001:db8::{i}"} for i, name in enumerate(lab_pillar()["nodes"], 1)}
    ranges = {"pod_cidr": "fd00:1::/56", "service_cidr": "fd00:2::/112", "node_prefix": 64}
    six = cluster(nodes=nodes, kubernetes=ranges, flannel={"backend": "wireguard"})
    assert flannel_network(six, 1500) == {
        "EnableIPv4": False,
        "EnableIPv6": True,
        "IPv6Network": "fd00:1::/56",
        "Backend": {"Type": "wireguard", "ListenPortV6": 51820, "MTU": 1500},
    }
    assert addon_values.dex_issuer(six) == "https://[2001:db8::1]:32000"
    assert values(nodes=nodes, kubernetes=ranges)["coredns"]["addresses"] == ["fd00:2::a"]


def test_flannel_uses_the_interface_with_the_nodes_address_unless_told():
    assert flannel_arguments() == [
        "--healthz-ip=$(NODE_IP)",
        "--iface=$(NODE_IP)",
        "--healthz-port=8471",
        "--ip-masq",
        "--kube-subnet-mgr",
        "--v=2",
    ]
    assert [a for a in flannel_arguments(interface="eth1") if "iface" in a] == ["--iface=eth1"]


def test_etcd_mode_follows_the_endpoints_and_mounts_its_certificates():
    spec = pod_template("flannel", flannel=IN_ETCD)["spec"]
    (container,) = spec["containers"]
    assert "--etcd-endpoints=https://192.0.2.11:2379,https://192.0.2.12:2379" in container["args"]
    assert "--etcd-keyfile=/etc/saltern/flannel/client.key" in container["args"]
    assert "--kube-subnet-mgr" not in container["args"]
    assert spec["volumes"][-1]["hostPath"]["path"] == "/etc/saltern/flannel"
    assert container["volumeMounts"][-1]["mountPath"] == "/etc/saltern/flannel"


def test_the_kubelet_does_not_expand_a_users_argument():
    assert "--iface-regex=^e$$(POD_NAME)" in flannel_arguments(
        extra_args={"iface-regex": "^e$(POD_NAME)"}
    )


def test_disabled_addons_render_no_objects():
    assert objects("flannel", cni={"plugin": "none"}) == []
    assert objects("dex") == []
    assert [item["metadata"]["name"] for item in objects("access")] == ["saltern:kubelet-api"]


def test_values_are_json_without_secrets_and_do_not_follow_the_nodes():
    text = json.dumps(values(dex=DEX))
    assert "pa$word" not in text
    assert USER["hash"] not in text
    assert json.loads(text) == values(dex=DEX, nodes={"w2": None}, endpoints=ENDPOINTS[:1])


@pytest.mark.parametrize(
    ("change", "rolled"),
    [
        ({"mtu": 1400}, ["flannel"]),
        ({"kubernetes": {"dns_domain": "example.test"}}, ["coredns"]),
        ({"coredns": {"replicas": 3}}, []),
        ({"registry": "mirror.example.test"}, ["flannel", "coredns", "dex"]),
    ],
)
def test_a_change_rolls_only_the_pods_that_it_concerns(change, rolled):
    assert rolled == [
        addon
        for addon in ("flannel", "coredns", "dex")
        if pod_template(addon, dex=DEX) != pod_template(addon, dex=DEX, **change)
    ]


@pytest.mark.parametrize("addon", ["flannel", "coredns", "dex"])
def test_every_container_is_mirrored_and_unprivileged(addon):
    spec = pod_template(addon, dex=DEX, registry="mirror.example.test")["spec"]
    for container in spec["containers"] + spec.get("initContainers", []):
        assert container["image"].startswith("mirror.example.test/")
        assert not container.get("securityContext", {}).get("privileged")


def test_coredns_does_not_block_the_drain_of_the_last_node():
    assert drain.STAYS_ON_LAST_NODE in pod_template("coredns")["metadata"]["labels"]


def test_dex_config():
    config = addon_values.dex_config(cluster(dex=DEX, api={"external_fqdn": "k8s.example.test"}))
    assert config["issuer"] == "https://k8s.example.test:32000"
    assert config["connectors"] == [LDAP]
    assert config["staticClients"] == [{"id": "kubernetes", "name": "kubectl", "public": True}]
    assert config["enablePasswordDB"]
    assert config["staticPasswords"][0].items() > USER.items()
    (container,) = pod_template("dex", dex=DEX)["spec"]["containers"]
    assert {"name": "DEX_EXPAND_ENV", "value": "false"} in container["env"]
    assert config["web"]["https"] == f":{container['ports'][0]['containerPort']}"
