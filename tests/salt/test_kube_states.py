"""The saltern_kube states, against a real API server and real workload controllers."""

import pytest
import yaml

from saltern.common.deadline import Deadline
from saltern.components import addon_values
from saltern.node.kube import admission, drain, network_check, nodes, pod_cidrs, probe
from tests.support import apiserver
from tests.support.clusters import cluster

# A loaded machine may time out before it gets as far as the failure that a test expects.
GROWING_TIMEOUTS = (2, 6, 18, 54)


@pytest.fixture
def api(request, tmp_path_factory):
    return apiserver.shared(request, tmp_path_factory)


@pytest.fixture
def run(states, api):
    def run(state, name="test", timeout=apiserver.PATIENCE, **arguments):
        paths = {"kubectl": api.kubectl.binary, "kubeconfig": api.kubectl.kubeconfig}
        connection = {} if state == "authorized" else paths
        function = getattr(states.saltern_kube, state)
        return function(name=str(name), timeout=timeout, **connection | arguments)

    return run


@pytest.fixture
def converge(run):
    """Run a state dry, live and once more, and return its changes."""

    def converge(state, **arguments):
        dry, live = run(state, test=True, **arguments), run(state, **arguments)
        assert (dry.result, live.result) == (None, True), (dry.comment, live.comment)
        assert dry.changes == live.changes
        again = run(state, **arguments)
        assert (again.result, again.changes) == (True, {}), again.comment
        return live.changes

    return converge


def write_workload(path, kind, version, **spec):
    template = {
        "metadata": {"labels": {"app": "agent"}},
        "spec": {"containers": [{"name": "agent", "image": f"agent:{version}"}]},
    }
    spec |= {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    metadata = {"name": "agent", "namespace": "default"}
    path.write_text(
        yaml.safe_dump({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
    )
    return path


def images(api):
    return sorted(
        (pod["spec"]["nodeName"], pod["spec"]["containers"][0]["image"])
        for pod in api.pods("default")
    )


def test_registered_changes_only_its_own_labels_and_taints(api, run, converge):
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    api.add_node("w1", labels={"theirs": "x"}, taints=[theirs])
    first = {"labels": {"a": "off", "b": ""}, "taints": ["gpu=yes:NoSchedule", "z:NoExecute"]}
    assert converge("registered", nodes={"w1": first})["w1"]["labels"]["new"] == first["labels"]
    run("registered", nodes={"w1": {"labels": {"a": "off"}, "taints": ["gpu=no:NoSchedule"]}})
    node = api.node("w1")
    assert node["metadata"]["labels"] == {"theirs": "x", "a": "off"}
    assert node["spec"]["taints"] == [theirs, {"key": "gpu", "value": "no", "effect": "NoSchedule"}]


def test_waits_name_the_nodes_at_fault(api, run):
    api.add_node("w1")
    api.add_node("w2", ready=False)
    assert run("ready", nodes=["w1"]).result
    failed = run("ready", nodes=["w1", "w2", "w3"], timeout=0.1)
    assert failed.result is False
    assert failed.comment.endswith(
        "Last seen: w2 is not Ready: Kubelet stopped posting node status.\nw3 is not registered"
    )
    assert "no Node named w3" in run("registered", nodes={"w3": {}}, timeout=0.1).comment
    assert "must be a list" in run("ready", nodes="w1").comment
    assert "no argument named kubeconf." in run("ready", nodes=["w1"], kubeconf="/x").comment
    assert "number of seconds" in run("ready", nodes=["w1"], timeout="soon").comment


def test_node_absent_matches_the_whole_name(api, converge):
    api.add_node("cp1")
    api.add_node("cp10")
    assert converge("node_absent", name="cp1") == {"deleted": "cp1"}
    assert api.node("cp10")


def test_node_absent_spares_another_hosts_node_and_one_that_came_back(api, run, converge):
    api.add_node("cp1")
    api.request(
        "PATCH",
        "/api/v1/nodes/cp1/status",
        {"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.31"}]}},
    )
    other = run("node_absent", name="cp1", address="192.0.2.11")
    assert (other.result, other.changes) == (True, {})
    own = {"name": "cp1", "address": "192.0.2.31", "only_if_dead": True}
    assert "it is Ready now" in run("node_absent", **own).comment
    api.set_node_ready("cp1", False)
    assert converge("node_absent", **own) == {"deleted": "cp1"}


def test_drain_and_uncordon_keep_an_operators_cordon(api, converge):
    api.add_node("w1")
    api.add_node("w2", unschedulable=True)
    api.add_pod("web", "w1")
    names = ["w1", "w2", "gone"]
    changes = converge("drained", nodes=names)
    assert changes == {"w1": {"cordoned": True, "evicted": ["Pod default/web"]}}
    assert api.pods("default") == []
    assert converge("uncordoned", nodes=names) == {"w1": {"cordoned": False}}
    assert [api.node(name)["spec"].get("unschedulable") for name in names[:2]] == [None, True]


def test_out_of_service_spares_a_ready_node_and_is_lifted_with_the_cordon(api, run, converge):
    theirs = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    api.add_node("w1")
    api.add_node("w2", ready=False)
    api.add_node("w3", ready=False, taints=[theirs])

    def tainted():
        nodes = ("w1", "w2", "w3")
        return [name for name in nodes if "out-of-service" in str(api.node(name)["spec"])]

    assert run("out_of_service", name="w1").changes == {}
    assert converge("out_of_service", name="w2") == {"w2": {"out_of_service": True}}
    assert tainted() == ["w2", "w3"]
    assert converge("uncordoned", nodes=["w2", "w3"]) == {"w2": {"out_of_service": False}}
    assert tainted() == ["w3"]


def test_a_budget_stops_a_drain_but_not_that_of_a_dead_node(api, run):
    api.add_node("w1")
    api.add_pod("db", "w1", labels={"app": "db"})
    api.add_budget("keep", {"app": "db"}, minAvailable=1)
    failed = run("drained", nodes=["w1"], timeout=1)
    assert failed.result is False
    assert "Pod default/db on w1 is held by PodDisruptionBudget default/keep" in failed.comment
    assert not api.node("w1")["spec"].get("unschedulable")

    api.set_node_ready("w1", False)
    assert run("drained", nodes=["w1"]).changes == {"w1": {"cordoned": True}}
    assert images(api) == [("w1", "main")]


def test_a_pod_with_no_controller_stops_a_drain_before_it_starts(api, run):
    api.add_node("w1")
    api.add_pod("web", "w1")
    api.add_pod("pet", "w1", controlled=False)
    failed = run("drained", nodes=["w1"])
    assert failed.result is False
    assert "Pod default/pet on w1 has no controller" in failed.comment
    assert len(api.pods("default")) == 2
    assert not api.node("w1")["spec"].get("unschedulable")


def test_dns_stays_until_another_node_could_take_it(api, run):
    api.add_node("m1")
    api.add_node("gpu", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    api.add_pod("web", "m1")
    api.add_pod("dns", "m1", labels={drain.STAYS_ON_LAST_NODE: "true"})
    assert run("drained", nodes=["m1"]).changes["m1"]["evicted"] == ["Pod default/web"]
    api.add_node("w1")
    assert run("drained", nodes=["m1"]).changes == {"m1": {"evicted": ["Pod default/dns"]}}


def test_a_dead_node_neither_fails_nor_stalls_a_rolling_update(api, run, converge, tmp_path):
    for name in ("w1", "w2", "w3"):
        api.add_node(name)
    path = write_workload(tmp_path / "agent.yaml", "DaemonSet", 1)
    with api.kubelets("default", dead=["w2"]):
        changes = converge("applied", name=path, ignore_nodes=["w2"])
        assert changes == {"added": ["DaemonSet default/agent"]}
        updated = run("applied", write_workload(path, "DaemonSet", 2), ignore_nodes=["w2"])
        assert updated.result, updated.comment
        assert {("w1", "agent:2"), ("w3", "agent:2")} < set(images(api))
        assert "on w2: it has not stopped" in run("applied", path, timeout=0.1).comment


def test_a_pod_hashed_by_an_older_kubernetes_is_still_current(api, run, tmp_path):
    api.add_node("w1")
    path = write_workload(tmp_path / "agent.yaml", "DaemonSet", 1)
    with api.kubelets("default"):
        assert run("applied", path).result
        [name] = (pod["metadata"]["name"] for pod in api.pods("default"))
        older = {"metadata": {"labels": {"controller-revision-hash": "older"}}}
        api.request("PATCH", f"/api/v1/namespaces/default/pods/{name}", older)
        again = run("applied", path)
    assert (again.result, again.changes) == (True, {}), again.comment
    assert [pod["metadata"]["name"] for pod in api.pods("default")] == [name]


def test_a_deployment_is_rolled_out_or_its_bad_pod_is_named(api, run, tmp_path):
    def status(pod):
        if pod["spec"]["containers"][0]["image"] != "agent:3":
            return apiserver.running()
        return apiserver.container_status(pod, "Running", 4, waiting={"reason": "CrashLoopBackOff"})

    api.add_node("w1")
    path = tmp_path / "agent.yaml"
    with api.kubelets("default", status):
        assert run("applied", write_workload(path, "Deployment", 1)).result
        assert run("applied", write_workload(path, "Deployment", 2)).result
        assert ("w1", "agent:2") in images(api)
        first = run("applied", write_workload(path, "Deployment", 3), timeout=0.1)
        apiserver.eventually("the crash", lambda: "CrashLoopBackOff" in str(api.pods("default")))
        failed = run("applied", path, timeout=0.1)
    assert (first.result, first.changes) == (False, {"changed": ["Deployment default/agent"]})
    assert "on w1: container agent: CrashLoopBackOff (restarts: 4)" in failed.comment
    assert "The log of Pod default/agent-" in failed.comment


def test_pods_restarted_replaces_one_nodes_pod(api, run, tmp_path):
    def by_node():
        return {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in api.pods("default")}

    api.add_node("m1")
    api.add_node("m2")
    chosen = {"namespace": "default", "selector": "app=agent", "node": "m1"}
    assert run("pods_restarted", **chosen).changes == {}
    with api.kubelets("default"):
        assert run("applied", write_workload(tmp_path / "agent.yaml", "DaemonSet", 1)).result
        before = by_node()
        assert run("pods_restarted", test=True, **chosen).result is None
        restarted = run("pods_restarted", **chosen)
    assert (restarted.result, restarted.changes) == (
        True,
        {"deleted": [f"Pod default/{before['m1']}"]},
    )
    assert [by_node()[node] == before[node] for node in ("m1", "m2")] == [False, True]


@pytest.mark.parametrize("registered", [False, True])
def test_a_pod_left_by_an_earlier_node_of_that_name_needs_no_successor(api, run, registered):
    if registered:
        api.add_node("m1")
    api.add_pod("left", "m1", labels={"app": "agent"}, nodeSelector={"role": "control-plane"})
    done = run("pods_restarted", namespace="default", selector="app=agent", node="m1", timeout=10)
    assert (done.result, done.changes) == (True, {"deleted": ["Pod default/left"]}), done.comment
    assert "expects no new ones" in done.comment
    assert api.pods("default") == []


def test_a_missing_kubeconfig_fails_a_restart_unless_it_is_expected(api, run, tmp_path):
    chosen = {"namespace": "default", "selector": "app=agent", "node": "m1", "timeout": 5}
    chosen["kubeconfig"] = str(tmp_path / "missing")
    assert run("pods_restarted", **chosen).result is False
    assert run("pods_restarted", **chosen, skip_without_kubeconfig=True).result is True


def test_a_pod_that_belongs_on_its_node_must_get_a_successor(api, run):
    api.add_node("m1", labels={"role": "control-plane"})
    api.add_pod("only", "m1", labels={"app": "agent"}, nodeSelector={"role": "control-plane"})
    failed = run("pods_restarted", namespace="default", selector="app=agent", node="m1", timeout=1)
    assert failed.result is False
    assert "a successor to Pod default/only" in failed.comment


@pytest.mark.parametrize(
    ("outcomes", "comment"),
    [
        ([network_check.DNS_LINK, 0], "work from w2 to w1"),
        ([network_check.POD_LINK], "w2 and w1 is broken: a Pod on w2 cannot reach 10.244.0.5."),
        (["ErrImagePull"], "on w2: container client: ErrImagePull"),
    ],
)
def test_the_pod_check_retries_names_the_link_and_cleans_up(api, run, outcomes, comment):
    left = list(outcomes)

    def status(pod):
        if pod["spec"]["containers"][0]["name"] == "server":
            return apiserver.running()
        outcome = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(outcome, str):
            return apiserver.container_status(pod, "Pending", waiting={"reason": outcome})
        phase = "Failed" if outcome else "Succeeded"
        ended = {"exitCode": outcome, "message": "Terminated\nat 10.244.0.5 no answer\n"}
        return apiserver.container_status(pod, phase, terminated=ended)

    namespace = f"/api/v1/namespaces/{probe.NAMESPACE}"
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.request("PATCH", namespace, {"metadata": {"labels": restricted}})
    leftover = {"name": "leftover", "labels": {probe.LABEL: "killed"}}
    api.request(
        "POST", f"{namespace}/services", {"metadata": leftover, "spec": {"ports": [{"port": 1}]}}
    )
    api.add_node("w1")
    api.add_node("w2", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    arguments = {"nodes": ["w1", "w2"], "image": "busybox", "dns_domain": "cluster.local"}
    works = outcomes[-1] == 0
    with api.kubelets(probe.NAMESPACE, status):
        for timeout in [apiserver.PATIENCE] if works else GROWING_TIMEOUTS:
            checked = run("pod_network_works", timeout=timeout, **arguments)
            if comment in checked.comment:
                break
    assert (checked.result, checked.changes) == (works, {}), checked.comment
    assert comment in checked.comment
    apiserver.eventually("the Pods to go", lambda: api.pods(probe.NAMESPACE) == [])
    assert api.get(f"{namespace}/services?labelSelector={probe.LABEL}")["items"] == []


def test_salts_jinja_renders_the_same_objects(modules, tmp_path):
    dex = {
        "connectors": [{"type": "ldap", "id": "ldap", "name": "LDAP", "config": {}}],
        "groups": {"{{ <é'\"> }}": ["view"]},
    }
    flannel = {"subnet_manager": "etcd", "give_every_node_full_etcd_access": True}
    everything = addon_values.values(
        cluster(dex=dex, flannel=flannel), etcd_endpoints=["https://192.0.2.11:2379"], mtu=1500
    )
    for addon, values in everything.items():
        source = (apiserver.TEMPLATES / f"{addon}.yaml.j2").read_text()
        text = modules.file.apply_template_on_contents(
            source, "jinja", {"values": values}, {}, "base"
        )
        assert text.rstrip() == apiserver.render(addon, values).rstrip()


def test_a_node_may_leave_only_with_consent_to_what_it_has(api, run):
    def add_volume(name, key, value, is_claimed=True, **source):
        rule = {"key": key, "operator": "In", "values": [value]}
        spec = {
            "capacity": {"storage": "1Mi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": "default", "name": name} if is_claimed else None,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
            **source,
        }
        api.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})

    def leave(node, **consent):
        return run("may_leave", node, address="192.0.2.21", **consent)

    host, zone = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
    for name in ("has-pod", "has-disk", "has-data", "has-nothing"):
        api.add_node(name, ready=False, labels={host: name, zone: name})
    api.add_pod("db-0", "has-pod")
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db"}
    owners = {"ownerReferences": [{**owner, "controller": True}]}
    api.request("PATCH", "/api/v1/namespaces/default/pods/db-0", {"metadata": owners})
    attached = {"volumesAttached": [{"name": "kubernetes.io/csi/x^1", "devicePath": ""}]}
    api.request("PATCH", "/api/v1/nodes/has-disk/status", {"status": attached})
    add_volume("unused-now", host, "has-data", local={"path": "/srv"})
    add_volume("by-a-driver", host, "has-data", csi={"driver": "lvm", "volumeHandle": "1"})
    api.add_pod("web", "has-nothing")
    add_volume("empty", host, "has-nothing", is_claimed=False, local={"path": "/srv"})
    add_volume("zonal", zone, "has-nothing", csi={"driver": "cloud", "volumeHandle": "2"})

    assert leave("has-nothing").result
    for node, thing in (("has-pod", "Pod default/db-0"), ("has-disk", "kubernetes.io/csi/x^1")):
        refused = leave(node, abandon_volumes=True)
        assert (refused.result, thing in refused.comment) == (False, True)
        assert leave(node, may_be_running=False).result
    refused = leave("has-data", may_be_running=False)
    assert not refused.result
    assert "volume by-a-driver and volume unused-now" in refused.comment
    assert leave("has-data", abandon_volumes=True).result


def test_a_node_made_anew_keeps_all_that_it_had_and_whose_cordon_it_has(api, run, converge):
    for number, name in enumerate(["w1", "w2"]):
        taints = [{"key": "gpu", "effect": "NoSchedule"}]
        api.add_node(name, labels={"site": "own"}, podCIDRs=[f"10.0.{number}.0/24"], taints=taints)
    api.request("PATCH", "/api/v1/nodes/w2", {"spec": {"unschedulable": True}})
    assert run("drained", nodes=["w1", "w2"]).result
    prefixes = [["10.0.0.0/16", 24], ["fd00::/56", 64]]

    added = converge("pod_cidrs_added", nodes=["w1", "w2"], prefixes=prefixes)

    assert added == {"w1": "fd00::/64", "w2": "fd00:0:0:1::/64"}
    assert run("uncordoned", nodes=["w1", "w2"]).result
    w1, w2 = (api.get(f"/api/v1/nodes/{name}") for name in added)
    assert (w1["spec"].get("unschedulable"), w2["spec"]["unschedulable"]) == (None, True)
    assert w1["spec"]["podCIDRs"] == ["10.0.0.0/24", "fd00::/64"]
    assert (w1["metadata"]["labels"], w1["spec"]["taints"][0]) == ({"site": "own"}, taints[0])


@pytest.mark.parametrize("cordon", ["ours", "theirs"])
@pytest.mark.parametrize("meanwhile", ["never deleted", "gone", "registered again"])
def test_a_run_that_dies_while_it_makes_a_node_anew_loses_nothing(
    api, run, converge, monkeypatch, meanwhile, cordon
):
    taint = {"key": "gpu", "effect": "NoSchedule"}
    api.add_node("w1", labels={"site": "own"}, podCIDRs=["10.0.0.0/24"], taints=[taint])
    edit = {"metadata": {"annotations": {"site/note": "x" * 200_000}}}
    edit |= {"spec": {"unschedulable": True}} if cordon == "theirs" else {}
    api.request("PATCH", "/api/v1/nodes/w1", edit)
    assert run("drained", nodes=["w1"]).result

    def die(*_):
        if meanwhile != "never deleted":
            api.request("DELETE", "/api/v1/nodes/w1")
        raise SystemExit

    with monkeypatch.context() as patched:
        patched.setattr(nodes, "delete", die)
        with pytest.raises(SystemExit):
            pod_cidrs.add(api.kubectl, Deadline(30), "w1", "fd00::/64")
    if meanwhile == "registered again":
        api.add_node("w1", labels={"new": "own"}, podCIDRs=["10.0.0.0/24", "fd00::/64"])

    converge("pod_cidrs_added", nodes=["w1"], prefixes=[["10.0.0.0/16", 24], ["fd00::/56", 64]])

    if meanwhile == "never deleted":  # only then does the flow see a cordon to lift
        assert run("uncordoned", nodes=["w1"]).result
    node = api.get("/api/v1/nodes/w1")
    assert node["spec"]["podCIDRs"] == ["10.0.0.0/24", "fd00::/64"]
    assert node["metadata"]["labels"]["site"] == "own"
    assert ("new" in node["metadata"]["labels"]) == (meanwhile == "registered again")
    assert node["metadata"]["annotations"]["site/note"] == "x" * 200_000
    assert taint in node["spec"]["taints"]
    assert node["spec"].get("unschedulable", False) == (cordon == "theirs")
    assert not nodes.has_our_cordon(node)
    assert not pod_cidrs.copies(api.kubectl, Deadline(30))


def test_a_node_that_admission_would_not_take_back_is_not_deleted(api, run):
    api.add_node("w1", podCIDRs=["10.0.0.0/24"])
    uid = api.get("/api/v1/nodes/w1")["metadata"]["uid"]
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"]}
    webhook = {
        "name": "nodes.site.test",
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
        "rules": [{**rule, "operations": ["CREATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    api.request("POST", webhooks, {"metadata": {"name": "nodes"}, "webhooks": [webhook]})
    other = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}
    try:
        apiserver.eventually(
            "the webhook", lambda: admission.complaint(api.kubectl, Deadline(20), [other])
        )
        prefixes = [["10.0.0.0/16", 24], ["fd00::/56", 64]]
        refused = run("pod_cidrs_added", nodes=["w1"], prefixes=prefixes)
    finally:
        api.request("DELETE", f"{webhooks}/nodes")
        apiserver.eventually(
            "its end", lambda: not admission.complaint(api.kubectl, Deadline(20), [other])
        )
    assert (refused.result, "so it stays" in refused.comment) == (False, True)
    assert api.get("/api/v1/nodes/w1")["metadata"]["uid"] == uid
