"""A host that the cluster still uses refuses to be cleaned, whatever the master believes."""

import json

from saltern_lab.layout import MASTER


def unused(rig, host, **arguments):
    owner = json.loads(rig.output(MASTER, "cat", "/etc/saltern/owner.json"))
    arguments = {"cluster_id": owner["id"], "timeout": 4, **arguments}
    high = {host: {"saltern_host": ["unused", *({key: value} for key, value in arguments.items())]}}
    done = rig.lab.run(host, ["salt-call", "--out=json", "state.high", json.dumps(high)])
    [state] = json.loads(done.stdout)["local"].values()
    return state["result"], state["comment"]


def test_a_member_keeps_its_data_also_when_it_cannot_ask(cluster):
    member, other, _ = cluster.holders("etcd")
    address = cluster.lab.hosts[other]
    result, comment = unused(cluster, member, etcd_endpoints=[f"https://{address}:2379"])
    assert (result, f"{member} is a member of etcd" in comment) == (False, True), comment
    result, comment = unused(cluster, member, etcd_endpoints=[f"https://{address}:1"])
    assert (result, "No etcd endpoint" in comment) == (False, True), comment


def test_a_registered_node_keeps_its_pods_but_not_for_another_hosts_node(cluster):
    worker, server = cluster.holders("worker")[0], cluster.holders("control-plane")[0]
    hosts = cluster.lab.hosts
    node = {"name": worker, "address": hosts[worker], "servers": [f"https://{hosts[server]}:6444"]}
    result, comment = unused(cluster, worker, node=node)
    assert (result, f"it is registered at {hosts[worker]}" in comment) == (False, True), comment
    assert unused(cluster, worker, node={**node, "address": hosts[server]})[0] is True


def test_another_clusters_host_is_left_alone(cluster):
    result, comment = unused(cluster, cluster.holders("worker")[0], cluster_id="another")
    assert (result, "belongs to another cluster" in comment) == (False, True), comment
