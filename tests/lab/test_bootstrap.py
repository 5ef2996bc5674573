"""The cluster that a bootstrap builds."""

import json
import re

from tests.faults import checks
from tests.support.lab_state import fingerprint


def test_the_operator_sees_the_plan_then_each_step_then_a_summary(bootstrap_output):
    landmarks = (
        r"Cluster lab\. Bootstrap",
        r" 8  check the cluster",
        *(rf"\[{number}/9\] .* \.\.\. done in \d+\.\d s" for number in range(1, 10)),
        r"Cluster lab works",
    )
    positions = [re.search(pattern, bootstrap_output).start() for pattern in landmarks]
    assert positions == sorted(positions)


def test_every_member_votes_and_every_node_is_ready(cluster):
    members, nodes = cluster.holders("etcd"), cluster.holders("control-plane", "worker")
    assert (len(members), len(nodes)) == (3, 5)
    assert cluster.operator.voters(members[1]) == members
    assert cluster.operator.nodes() == dict.fromkeys(nodes, True)


def test_roles_and_zones_are_labels_and_only_the_control_plane_is_tainted(cluster):
    nodes = {node["metadata"]["name"]: node for node in checks.objects(cluster, "nodes")}
    control_plane, worker = cluster.holders("control-plane"), cluster.holders("worker")[0]
    labels = nodes[control_plane[1]]["metadata"]["labels"]
    zone = cluster.pillar()["nodes"][control_plane[1]]["zone"]
    assert labels["topology.kubernetes.io/zone"] == zone
    assert {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/etcd"} <= {*labels}
    assert "node-role.kubernetes.io/worker" in nodes[worker]["metadata"]["labels"]
    assert [name for name, node in nodes.items() if node["spec"].get("taints")] == control_plane


def test_secrets_are_encrypted_in_etcd(cluster):
    cluster.operator.kubectl("create", "secret", "generic", "probe", "--from-literal=word=xyzzy")
    read = "etcdctl get /registry/secrets/default/probe --print-value-only | tr -cd '[:print:]'"
    stored = cluster.output(cluster.holders("etcd")[0], "sh", "-c", read)
    cluster.operator.kubectl("delete", "secret", "probe")
    assert stored.startswith("k8s:enc:secretbox:")
    assert "xyzzy" not in stored


def test_the_api_server_reaches_kubelets_with_verified_tls(cluster):
    path = f"/api/v1/nodes/{cluster.holders('worker')[0]}/proxy/healthz"
    assert cluster.operator.kubectl("get", "--raw", path) == "ok"


def test_packages_are_held_and_the_spare_is_untouched(cluster):
    held = cluster.output(cluster.holders("worker")[0], "apt-mark", "showhold")
    assert held.split() == ["containerd", "haproxy", "runc"]
    assert not cluster.succeeds(cluster.spare(), "test", "-e", "/etc/saltern")


def test_a_second_bootstrap_restarts_nothing_whatever_a_worker_claims(cluster):
    claims = {"roles": ["control-plane", "etcd", "admin"], "saltern": {"roles": ["etcd"]}}
    worker = cluster.holders("worker")[0]
    cluster.output(worker, "salt-call", "grains.setvals", json.dumps(claims))
    before = fingerprint(cluster, record=False)
    assert "Nothing to change." in cluster.finish("bootstrap")
    assert fingerprint(cluster, record=False) == before
    cluster.output(worker, "sh", "-c", "rm /etc/salt/grains && salt-call saltutil.refresh_grains")


def test_a_stray_state_run_changes_nothing(cluster):
    before, member = fingerprint(cluster), cluster.holders("etcd")[0]
    cluster.output(member, "salt-call", "state.apply", "saltern.etcd,saltern.apiserver")
    assert not cluster.succeeds(member, "salt-call", "state.apply", "saltern.absent")
    assert fingerprint(cluster) == before


def test_drift_is_repaired_on_its_node_alone(cluster):
    before, worker = fingerprint(cluster, record=False), cluster.holders("worker")[-1]
    cluster.output(worker, "systemctl", "stop", "kube-proxy")
    cluster.output(worker, "sh", "-c", "echo '# edited' >> /etc/haproxy/haproxy.cfg")
    output = cluster.finish("update")
    assert "/etc/haproxy/haproxy.cfg was changed on the node" in output
    assert "kube-proxy: it is not running" in output
    assert cluster.succeeds(worker, "systemctl", "is-active", "kube-proxy")
    assert "# edited" not in cluster.output(worker, "cat", "/etc/haproxy/haproxy.cfg")
    after = fingerprint(cluster, record=False)
    assert [host for host in before if before[host] != after[host]] == [worker]


def test_other_tools_find_roots_kubeconfig(cluster):
    """As helm does, this kubectl gets no KUBECONFIG from Saltern's wrapper."""
    command = "HOME=/root /opt/saltern/kubernetes/*/kubectl get nodes"
    assert "Ready" in cluster.output("admin", "sh", "-c", command)
