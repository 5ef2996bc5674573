"""`metrics.enabled` on stand-in hosts. In the fault group `metrics`, Prometheus scrapes them."""

import pytest
import yaml

from saltern.common import paths
from saltern.common.errors import InvalidInput
from tests.support.clusters import cluster
from tests.support.outcomes import assert_settled, holding
from tests.support.world import bootstrapped

ON = {"metrics": {"enabled": True}}


def targets(world):
    text = world.fleet.hosts["admin"].text("addon_metrics", paths.manifest("addon_metrics"))
    slices = (it for it in yaml.safe_load_all(text) if it["kind"] == "EndpointSlice")
    return {it["metadata"]["name"]: [each["nodeName"] for each in it["endpoints"]] for it in slices}


def test_nothing_is_open_by_default_or_once_it_is_turned_off(tmp_path):
    world = bootstrapped(tmp_path)
    for settings in ({}, ON, {}):
        world.edit(**settings).run("update")
        assert bool(targets(world)) == bool(settings)
        for text in ("192.0.2.11:2381", "192.0.2.11:8405", "192.0.2.11:10249"):
            assert holding(world, text) == ["m1"] * bool(settings)
        assert_settled(world)


@pytest.mark.parametrize("target", ["m1", "w1", ["w1", "w3"]], ids=str)
def test_the_services_follow_the_nodes(tmp_path, target):
    nodes = {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}
    world = bootstrapped(tmp_path, **ON).edit(**ON, nodes=nodes)
    world.run("bootstrap")
    assert "w3" in targets(world)["saltern-kube-proxy-0"]
    world.run("removal", target=target)
    assert targets(world)["saltern-haproxy-0"] == sorted(world.state.nodes)
    assert targets(world)["saltern-etcd-0"] == world.fleet.voters
    assert_settled(world)


def test_its_ports_are_taken_only_when_it_is_on():
    assert cluster(etcd={"peer_port": 2381}).settings["etcd"]["peer_port"] == 2381
    with pytest.raises(InvalidInput, match="etcd's metrics port"):
        cluster(etcd={"peer_port": 2381}, **ON)


def test_haproxys_probes_are_not_audited(tmp_path):
    world = bootstrapped(tmp_path, api={"audit_policy": {"rules": [{"level": "Metadata"}]}})
    text = world.fleet.hosts["m1"].text("apiserver", "/etc/saltern/apiserver/audit-policy.yaml")
    assert yaml.safe_load(text)["rules"] == [
        {"level": "None", "users": ["system:anonymous"], "nonResourceURLs": ["/readyz"]},
        {"level": "Metadata"},
    ]
