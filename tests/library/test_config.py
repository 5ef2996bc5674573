import json
import random
import re

import pytest
import yaml

from saltern import config
from saltern.common import images, tree
from saltern.common.errors import InvalidInput
from saltern.config import advice, schema, values
from tests.support.clusters import cluster, lab_pillar, merged

USER = {"email": "a@example.com", "username": "a", "hash": "$2y$10$" + "a" * 53}


def problems(overrides):
    with pytest.raises(InvalidInput) as caught:
        cluster(**overrides)
    return caught.value.problems


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("kubernetes: {pod_cidr: 10.96.0.0/12}", "pod_cidr.*overlaps kubernetes.service_cidr"),
        ("nodes: {w1: {address: 10.244.0.9}}", r"pod_cidr.*w1 \(10.244.0.9\)"),
        ("kubernetes: {pod_cidr: 10.244.0.0/22}", "room for 4 .* 5 nodes"),
        ("kubernetes: {service_cidr: 10.96.0.0/29}", "/12 to /28"),
        ("nodes: {w2: {address: 192.0.2.21}}", "w1 and w2 have the same address"),
        ("nodes: {w2: {address: '2001:db8::1'}}", r"mix IPv4.*IPv6 \(w2\)"),
        ("nodes: {w2: {node_name: w1}}", "w1 and w2 have the same node_name"),
        ("nodes: {Web_1: {address: 192.0.2.40}}", "Web_1.*Set node_name"),
        ("nodes: {admin: {roles: []}}", "no node has the admin role"),
        ("nodes: {w1: {roles: [wroker]}}", "Did you mean 'worker'"),
        ("nodes: {w1: {labels: {power: off}}}", "labels.power.*quotes"),
        ("nodes: {w1: {zone: '$(id)'}}", r"nodes.w1.zone: '\$\(id\)'"),
        ("flannel: {healthz_port: 2379}", "flannel.healthz_port: 2379 is also etcd.client_port"),
        ("api: {port: 10250}", "api.port: 10250 is also the kubelet's"),
        ("kubernetes: {version: 1.30}", "kubernetes.version.*number 1.3.*quotes"),
        ("etcd: {version: 3.5.1}", "corrupt"),
        ("etcd: {version: 3.3.27}", "Use 3.4"),
        ("kubernetes: {version: 1.28.9}", "Use 1.29"),
        ("flannel: {backnd: vxlan}", "flannel.backnd.*Did you mean 'backend'"),
        ("pod_cidr: 10.0.0.0/16", "`pod_cidr` under `kubernetes:`"),
        ("flannel: {subnet_manager: etcd, give_every_node_full_etcd_access: 'no'}", "all of etcd"),
        ("etcd: {extra_args: {--initial_cluster-state: new}}", "initial-cluster-state.*control"),
        ('api: {extra_args: {v: "1\\n2"}}', "api.extra_args.v.*line break"),
        ("name: ../x", "name: '../x'"),
        ("certificates: {renew_days: 365}", "less than certificates.days"),
    ],
)
def test_a_mistake_is_reported_once_and_by_name(overrides, expected):
    (problem,) = problems(yaml.safe_load(overrides))
    assert re.search(expected, problem)


def test_problems_are_reported_together():
    found = problems({"nme": "x", "api": {"port": 2379}, "nodes": {"w1": {"address": "x"}}})
    assert [problem.split(":")[0] for problem in found] == ["nme", "nodes.w1.address", "api.port"]


def test_spellings_and_order_have_one_meaning():
    pillar = merged(
        lab_pillar(),
        {
            "kubernetes": {"version": "v1.33.4"},
            "flannel": {"port": "8472", "backend": "VXLAN", "subnet_manager": "Kubernetes"},
            "nodes": {"w1": {"roles": "kube-minion"}, "m1": {"roles": "etcd, kube-master"}},
            "dex": None,
        },
    )
    pillar["nodes"] = dict(reversed(pillar["nodes"].items()))
    loaded = config.load(dict(reversed(pillar.items())))
    assert loaded == cluster()
    assert list(loaded.nodes) == list(cluster().nodes)
    assert json.dumps(loaded.settings) == json.dumps(cluster().settings)


def test_text_stays_text_and_settings_load_again():
    odd = """"'$(id) {{ x }} %i"""
    loaded = cluster(
        api={"extra_args": {"--a": odd, "b": False, "v": 4}},
        nodes={101: {"address": "192.0.2.40", "labels": {"power": "off"}}},
        dex={"static_users": [USER]},
    )
    assert loaded.settings["api"]["extra_args"] == {"a": odd, "b": "false", "v": "4"}
    assert loaded.nodes["101"].labels == {"power": "off"}
    assert cluster(**json.loads(json.dumps(loaded.settings))).settings == loaded.settings


def test_ipv6():
    loaded = cluster(
        nodes={name: {"address": f"2001:DB8:0::{i}"} for i, name in enumerate(cluster().nodes, 1)},
        kubernetes={"pod_cidr": "fd00:1::/56", "node_prefix": 64, "service_cidr": "fd00:2::/112"},
    )
    assert loaded.external_name == "2001:db8::1"


@pytest.mark.parametrize(
    "dex",
    [
        {"connectors": "hunter2"},
        {"connectors": [{"type": "hunter2\nx", "config": {"bindPW": "hunter2"}}]},
        {"clients": [{"id": "hunter2"}, {"id": "hunter2"}]},
        {"static_users": [{**USER, "hash": "hunter2", "hash:hunter2": None}]},
    ],
)
def test_secrets_are_not_echoed(dex):
    assert "hunter2" not in str(problems({"dex": dex}))


def test_any_value_anywhere_is_refused_or_becomes_plain_json():
    junk = [
        None,
        True,
        -1,
        1.5,
        float("nan"),
        10**5000,
        "",
        "\ud800",
        "::",
        b"x",
        {1},
        [None],
        [[]],
    ]
    junk += [{None: 1}, {"a": []}, [{"id": b"x"}], "0.0.0.0/0", "::/0", 31]
    keys = [*schema.READERS, *config.defaults(), "nodes.w1", "nodes.w1.roles", "nodes.w1.labels"]
    chance, refused = random.Random(1), 0
    for _ in range(1000):
        value = chance.choice(junk)
        for part in reversed(chance.choice(keys).split(".")):
            value = {part: value}
        try:
            settings = config.load(merged(lab_pillar(), value)).settings
        except InvalidInput:
            refused += 1
        else:
            assert json.loads(json.dumps(settings)) == settings
    assert 500 < refused < 1000


def test_size_limits():
    def workers(count):
        return {
            f"n{i}": {"address": f"172.16.{i >> 8}.{i & 255}", "roles": "worker"}
            for i in range(count)
        }

    assert len(cluster(nodes=workers(5000), kubernetes={"pod_cidr": "10.128.0.0/9"}).nodes) == 5007
    assert "limit of 10,000" in problems({"nodes": workers(10_000)})[0]
    loop = []
    loop.append(loop)
    assert "32 levels" in problems({"name": loop})[0]
    loop *= 9
    assert "500,000" in problems({"name": loop})[0]


def test_flags():
    assert [values.flag("k", word) for word in ("no", "Off", "false", "yes")] == [0, 0, 0, 1]
    with pytest.raises(InvalidInput, match="k: 'maybe' is unclear"):
        values.flag("k", "maybe")


@pytest.mark.parametrize(
    ("reference", "path"),
    [("ghcr.io/a/b:1", "a/b:1"), ("a/b", "a/b"), ("busybox:1.36", "library/busybox:1.36")],
)
def test_registry(reference, path):
    assert images.to_pull(cluster().settings, reference) == reference
    assert images.to_pull(cluster(registry="r.test/k/").settings, reference) == f"r.test/k/{path}"


def test_fixed_changes():
    new = cluster(flannel={"backend": "host-gw", "healthz_port": 9000}).settings
    (problem,) = config.fixed_changes(cluster().settings, new)
    assert re.match("flannel.backend: .*'vxlan' to 'host-gw'.*migration", problem)


def test_warnings():
    assert config.warnings(cluster()) == []
    small = cluster(nodes={"w1": None, "w2": None, "m3": None}, etcd={"version": "3.4.23"})
    assert re.search("2 etcd members.*worker role.*3.4.29", " ".join(config.warnings(small)))


def test_the_reference_the_defaults_and_the_readers_agree():
    page = (tree.root() / "docs/pillar.md").read_text()
    rows = re.findall(r"^\| `([\w.]+)` \| (`.*?`|required) \| (.*)\|$", page, re.MULTILINE)
    flat = {key: None if v == "required" else yaml.safe_load(v.strip("`")) for key, v, _ in rows}
    assert schema.nested(flat) == config.defaults()
    assert set(flat) == {"nodes", *schema.READERS}
    assert {tuple(key.split(".")) for key, _, note in rows if "Fixed" in note} == set(advice.FIXED)
    example = yaml.safe_load(re.search("```yaml(.*?)```", page, re.DOTALL)[1])
    assert config.load(example["saltern"]).name == "kubernetes"
