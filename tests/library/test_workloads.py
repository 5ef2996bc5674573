"""What a rehearsal foretells, set against what a real API server then does with an eviction."""

import json

import pytest

from saltern.common.deadline import Deadline
from saltern.common.errors import NodeFailed, SalternError, TimedOut
from saltern.node.kube import control_plane, evicted, gates, nodes
from saltern.node.kube.drain import Drain
from saltern.node.kube.workloads import Workloads
from tests.support import apiserver

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def api(request, tmp_path_factory):
    server = apiserver.shared(request, tmp_path_factory)
    for name in ("w1", "w2"):
        server.add_node(name, labels={HOSTNAME: name, "cores": name[1]})
    return server


def patient():
    return Deadline(apiserver.PATIENCE)


def found(api, batches=(["w1"],), leaving=(), joining=()):
    seen = Workloads.read(api.kubectl, patient())
    return [
        (it["kind"], it["pod"], it["cause"]) for it in seen.obstacles(batches, leaving, joining)
    ]


def nodes_with(key, operator, *values):
    rule = {"key": key, "operator": operator, "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}


def add_volume(api, name, **spec):
    size = {"storage": "1Mi"}
    shared = {"accessModes": ["ReadWriteOnce"]}
    volume = {"metadata": {"name": name}, "spec": {"capacity": size, **shared, **spec}}
    api.request("POST", "/api/v1/persistentvolumes", volume)
    claim = {"volumeName": name, "resources": {"requests": size}, **shared}
    path = "/api/v1/namespaces/default/persistentvolumeclaims"
    api.request("POST", path, {"metadata": {"name": name}, "spec": claim})
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


@pytest.mark.parametrize(
    ("budgets", "unready", "kind"),
    [
        ([{"minAvailable": 1}], [], None),
        ([{"minAvailable": 2}], [], "closed-budget"),
        ([{"minAvailable": 1}], ["b"], "spent-budget"),
        ([{"minAvailable": 1}], ["a"], None),
        ([{"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}], ["a"], None),
        ([{"minAvailable": 0}, {"minAvailable": 1}], [], "two-budgets"),
    ],
)
def test_a_budget_is_an_obstacle_exactly_when_the_eviction_fails(api, budgets, unready, kind):
    for name, node in (("a", "w1"), ("b", "w2")):
        api.add_pod(name, node, labels={"app": "db"})
    for name in unready:
        api.set_status(api.get(f"{PODS}/{name}"), {"conditions": []})
    for number, spec in enumerate(budgets):
        api.add_budget(f"keep-{number}", {"app": "db"}, healthy=2 - len(unready), **spec)
    assert [it[0] for it in found(api)] == [kind] * bool(kind)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}}
    request = ("create", f"--raw={PODS}/a/eviction", "--filename=-")
    try:
        api.kubectl.run_once(apiserver.PATIENCE, *request, stdin=json.dumps(eviction))
    except SalternError:
        assert kind
    else:
        assert not kind


def test_pods_that_have_nowhere_to_go_are_named(api):
    apart = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    for name, node in (("web-1", "w1"), ("web-2", "w2")):
        api.add_pod(name, node, {"app": "web"}, affinity={"podAntiAffinity": {REQUIRED: [apart]}})
    for name, operator in (("small", "Lt"), ("large", "Gt")):
        choice = nodes_with("cores", operator, "2" if operator == "Lt" else "1")
        api.add_pod(name, "w1", affinity={"nodeAffinity": {REQUIRED: choice}})
    api.add_pod("pet", "w1", controlled=False)
    api.add_pod("operator", "w1", tolerations=[{"operator": "Exists"}])
    local = {
        "local": {"path": "/srv"},
        "nodeAffinity": {"required": nodes_with(HOSTNAME, "In", "w1")},
    }
    api.add_pod("db", "w1", volumes=add_volume(api, "local", **local))
    api.add_pod("files", "w1", volumes=add_volume(api, "nfs", nfs={"server": "x", "path": "/"}))
    assert found(api) == [
        ("local-volume", "db", "local"),
        ("tolerates-cordon", "operator", ""),
        ("no-controller", "pet", ""),
        ("no-other-node", "small", ""),
        ("no-other-node", "web-1", ""),
    ]
    replacement = nodes.joining("s1", {"labels": {"cores": "1"}, "taints": []})
    assert "no-other-node" not in str(found(api, joining=[replacement]))
    assert ("no-other-node", "large", "") in found(api, leaving=["w1", "w2"])
    assert found(api, batches=[], leaving=["w1"]) == [("local-volume", "db", "local")]


def test_a_drain_waits_for_volumes_and_remembers_what_must_come_back(api):
    csi = {"csi": {"driver": "x", "volumeHandle": "x"}}
    api.add_pod("db-0", "w1", volumes=add_volume(api, "disk", **csi))
    spec = {"attacher": "x", "nodeName": "w1", "source": {"persistentVolumeName": "disk"}}
    attachments = "/apis/storage.k8s.io/v1/volumeattachments"
    api.request("POST", attachments, {"metadata": {"name": "disk"}, "spec": spec})
    for _ in range(2):  # the second time, no Pod is left to tell of it
        with pytest.raises(SalternError, match="PersistentVolume disk is still attached"):
            Drain(api.kubectl, Deadline(0.1 if not api.pods("default") else 10), ["w1"]).run()
    api.request("DELETE", f"{attachments}/disk")
    Drain(api.kubectl, patient(), ["w1"]).run()

    with pytest.raises(TimedOut, match="ConfigMap default/x has 0 of 1 Pods ready"):
        evicted.wait_ready(api.kubectl, Deadline(0.1), api.node("w1"))
    assert nodes.observe(api.kubectl, 60)["w1"]["evicted"]
    api.add_pod("db-0", "w2")
    evicted.wait_ready(api.kubectl, patient(), api.node("w1"))
    assert not nodes.observe(api.kubectl, 60)["w1"]["evicted"]


def test_a_drain_does_not_wait_for_a_pod_that_came_after_the_cordon(api, tmp_path):
    template = {
        "metadata": {"labels": {"app": "operator"}},
        "spec": {
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "a", "image": "a"}],
        },
    }
    spec = {"selector": {"matchLabels": {"app": "operator"}}, "template": template}
    path = "/apis/apps/v1/namespaces/default/deployments"
    api.request("POST", path, {"metadata": {"name": "operator"}, "spec": spec})
    with api.kubelets("default"):
        apiserver.eventually("its Pod", lambda: "Running" in str(api.pods("default")))
        [warning] = Drain(api.kubectl, patient(), ["w1"]).run()
    assert "tolerates the cordon" in warning


def test_a_pod_that_runs_once_is_not_awaited_elsewhere(api):
    api.add_pod("task", "w1", restartPolicy="Never")
    Drain(api.kubectl, patient(), ["w1"]).run()
    assert (api.pods("default"), evicted.Evicted.of(api.node("w1")).workloads) == ([], {})


def test_a_bare_pod_that_runs_once_may_end_by_itself(api):
    api.add_pod("build", "w1", controlled=False, restartPolicy="Never")
    assert found(api) == [("runs-once", "build", "")]
    with pytest.raises(SalternError, match="has no controller, and has not ended"):
        Drain(api.kubectl, Deadline(1), ["w1"]).run()
    api.set_status(api.get(f"{PODS}/build"), {"phase": "Succeeded"})
    Drain(api.kubectl, patient(), ["w1"]).run()


def test_a_pod_may_move_within_a_zone_that_only_it_has_taken(api):
    apart = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
    for name, zone in (("a1", "a"), ("a2", "a"), ("b1", "b")):
        api.add_node(name, labels={"zone": zone, "pool": "db"})
    for node in ("a1", "b1"):
        affinity = {"podAntiAffinity": {REQUIRED: [apart]}}
        api.add_pod(
            f"db-{node}", node, {"app": "db"}, affinity=affinity, nodeSelector={"pool": "db"}
        )
    assert found(api, [["a1"], ["b1"]]) == [("no-other-node", "db-b1", "")]


def test_bare_pods_are_evicted_only_if_allowed(api):
    api.add_pod("pet", "w1", controlled=False)
    with pytest.raises(SalternError, match="Pod default/pet on w1 has no controller"):
        Drain(api.kubectl, patient(), ["w1"]).run()
    Drain(api.kubectl, patient(), ["w1"], evict_bare_pods=True).run()
    assert api.pods("default") == []


def test_a_cordon_that_the_operator_has_set_anew_is_theirs(api):
    nodes.cordon(api.kubectl, patient(), "w1")
    assert nodes.observe(api.kubectl, 60)["w1"]["cordoned_by_saltern"]
    for verb in ("uncordon", "cordon"):
        api.kubectl.run(patient(), verb, "w1")
    assert not nodes.observe(api.kubectl, 60)["w1"]["cordoned_by_saltern"]
    nodes.cordon(api.kubectl, patient(), "w1")
    nodes.uncordon(api.kubectl, patient(), "w1")
    assert api.node("w1")["spec"]["unschedulable"]


def test_a_kubelet_that_starts_pods_but_has_lost_one_fails_its_gate(api):
    api.add_pod("web", "w1")
    api.add_pod("scaled-away", "w1")
    before = gates.baseline(api.kubectl, patient(), ["w1"])
    api.remove(api.get(f"{PODS}/scaled-away"))
    api.set_status(api.get(f"{PODS}/web"), {"phase": "Failed", "reason": "Evicted"})
    with api.kubelets("kube-system"), pytest.raises(SalternError) as failure:
        gates.kubelets_work(api.kubectl, patient(), "busybox", before)
    assert str(failure.value) == "w1 has lost Pods.\nPod default/web on w1: Evicted"
    assert failure.value.node_name == "w1"
    assert api.pods("kube-system") == []


def test_a_gate_names_the_node_that_is_not_ready(api):
    before = gates.baseline(api.kubectl, patient(), ["w1"])
    with pytest.raises(NodeFailed, match="gone is not registered") as failure:
        gates.kubelets_work(api.kubectl, Deadline(2), "busybox", {**before, "gone": before["w1"]})
    assert failure.value.node_name == "gone"


def test_a_lease_that_is_not_renewed_has_no_current_leader(api):
    spec = {"holderIdentity": "m_1_uuid", "leaseDurationSeconds": 15}
    lease = {
        "metadata": {"name": "old"},
        "spec": {**spec, "renewTime": "2020-01-01T00:00:00.000000Z"},
    }
    api.request("POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", lease)
    assert control_plane.leaders(api.kubectl, patient())["old"] == {"host": "m_1", "current": False}
