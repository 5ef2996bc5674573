"""The site's add-ons, against a real API server."""

import json
import threading

import pytest
import yaml

from saltern.common import tree
from saltern.common.deadline import Deadline
from saltern.node.addons import live, manifest
from tests.support import apiserver

WIDGETS = (tree.root() / "tests/faults/manifests/widgets.yaml").read_text()


@pytest.fixture
def api(request, tmp_path_factory):
    return apiserver.shared(request, tmp_path_factory)


@pytest.fixture
def apply(states, api, tmp_path):
    def apply(*texts, timeout=apiserver.PATIENCE):
        files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        return states.saltern_kube.addons_applied(
            name="add-ons",
            manifests=list(map(str, files)),
            timeout=timeout,
            kubectl=api.kubectl.binary,
            kubeconfig=api.kubectl.kubeconfig,
        )

    yield apply
    assert apply().result is True


def config_map(name, value="1", **metadata):
    item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}
    return yaml.safe_dump({**item, "data": {"a": value}}, explicit_start=True)


def names(api):
    items = api.get("/api/v1/namespaces/default/configmaps")["items"]
    return {it["metadata"]["name"] for it in items} - {"kube-root-ca.crt"}


def drift(api, text):
    deadline = Deadline(apiserver.PATIENCE)
    return live.drift(api.kubectl, deadline, manifest.objects(api.kubectl, deadline, text))[0]


def test_any_kind_is_applied_in_any_order_and_what_holds_data_is_not_pruned(api, apply):
    assert "Widget widgets/first" in drift(api, WIDGETS)
    first = apply(WIDGETS)
    assert first.result is True, first.comment
    assert len(first.changes["added"]) == 3
    assert (apply(WIDGETS).changes, drift(api, WIDGETS)) == ({}, [])
    assert drift(api, WIDGETS.replace("size: 1", "size: 2")) == ["Widget widgets/first"]
    pruned = apply()
    assert pruned.changes == {"removed": ["Widget widgets/first"]}
    assert len(pruned.full_return["warnings"]) == 2
    assert api.get("/api/v1/namespaces/widgets")["status"]["phase"] == "Active"


def test_only_what_saltern_created_is_pruned_and_not_while_another_manifest_has_it(api, apply):
    theirs = yaml.safe_load(config_map("theirs", "0"))
    api.kubectl.run(Deadline(30), "create", "--filename=-", stdin=json.dumps(theirs))
    first = apply(config_map("theirs") + config_map("moves") + config_map("goes"))
    assert first.changes["changed"] == ["ConfigMap default/theirs"]
    moved = apply(config_map("new"), config_map("moves", namespace="default"))
    assert moved.changes == {
        "added": ["ConfigMap default/new"],
        "removed": ["ConfigMap default/goes"],
    }
    apply()
    assert names(api) == {"theirs"}
    api.kubectl.delete(Deadline(30), theirs)


def test_an_addon_that_is_not_ready_holds_back_the_next(api, apply):
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
    spec = {"template": {"spec": {**pod, "schedulerName": "none"}}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "first"}, "spec": spec}
    stopped = apply(json.dumps(job), config_map("second"), timeout=3)
    assert stopped.result is False
    assert "Job default/first to be ready" in stopped.comment
    assert names(api) == set()


def test_a_manifest_that_fails_halfway_loses_track_of_nothing(api, apply):
    failed = apply(config_map("made") + config_map("typo").replace("data:\n  a", "dat:\n  a"))
    assert (failed.result, names(api)) == (False, {"made"})
    apply()
    assert names(api) == set()


def test_a_missing_manifest_is_named(states, tmp_path):
    outcome = states.saltern_kube.addons_applied(
        name="add-ons", manifests=[str(tmp_path / "a.yaml")]
    )
    assert outcome.result is False
    assert outcome.comment.endswith("a.yaml: No such file or directory.")


JOBS = "/apis/batch/v1/namespaces/default/jobs"


def job(name, image="a", hook=None, weight="0"):
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]}
    annotations = {"helm.sh/hook": hook, "helm.sh/hook-weight": weight} if hook else {}
    item = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    item["metadata"]["annotations"] = annotations
    item["spec"] = {"backoffLimit": 0, "template": {"spec": pod}}
    return yaml.safe_dump(item, explicit_start=True)


@pytest.fixture
def ran(api):
    """The Jobs' Pods, in the order in which they run. One with an image in `failing` fails."""

    class Ran(list):
        failing = ()

    def status_for(pod):
        [container] = pod["spec"]["containers"]
        found.append(f"{pod['metadata']['labels']['job-name']}:{container['image']}")
        return {"phase": "Failed" if container["image"] in found.failing else "Succeeded"}

    found = Ran()
    api.add_node("w1")
    with api.kubelets("default", status_for):
        yield found


def test_hooks_run_in_their_order_and_only_on_their_occasion(api, apply, ran):
    def release(image):
        hooks = {
            "post": ("post-install, post-upgrade", "0"),
            "second": ("pre-install", "5"),
            "first": ("pre-install,pre-upgrade", "-5"),
            "migrate": ("pre-upgrade", "0"),
            "uninstall": ("pre-delete", "0"),
            "smoke": ("test", "0"),
        }
        return config_map("main") + "".join(job(name, image, *it) for name, it in hooks.items())

    assert apply(release("1")).result is True
    assert (apply(release("1")).changes, drift(api, release("1"))) == ({}, [])
    assert apply(release("2")).result is True
    assert ran == ["first:1", "second:1", "post:1", "first:2", "migrate:2", "post:2"]


def test_each_version_of_a_job_runs_until_it_has_passed_once(api, apply, ran):
    ran.failing = ["2"]
    assert apply(job("once", "1")).result is True
    api.request("DELETE", f"{JOBS}/once")  # as its ttlSecondsAfterFinished would
    assert apply(job("once", "1")).changes == {}
    assert "Job default/once has failed" in apply(job("once", "2")).comment
    assert apply(job("once", "1")).result is True  # a rollback
    ran.failing = []
    assert apply(job("once", "2")).result is True
    assert ran == ["once:1", "once:2", "once:2"]


def test_a_kind_that_its_operator_registers_late_is_waited_for(api, apply):
    text = "apiVersion: late.test/v1\nkind: AllowList\nmetadata: {name: a}\n"
    assert 'no matches for kind "AllowList"' in apply(text, timeout=1).comment
    crd = {"metadata": {"name": "allowlists.late.test"}}
    crd["spec"] = apiserver.definition("AllowList", "late.test")
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    threading.Timer(3, api.request, ("POST", path, crd)).start()
    assert apply(text).changes == {"added": ["AllowList default/a"]}
    assert drift(api, text) == []


def test_an_aggregated_role_keeps_its_rules_and_has_no_drift(api, apply):
    selector = {"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": []}
    role |= {"metadata": {"name": "sum"}, "aggregationRule": {"clusterRoleSelectors": [selector]}}
    apply(text := json.dumps(role))
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/sum"
    apiserver.eventually("its rules", lambda: api.get(path)["rules"])
    assert (drift(api, text), apply(text).changes) == ([], {})


def test_a_crd_is_compared_without_the_server_unless_it_differs(api, apply, monkeypatch):
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    crd["metadata"] = {"name": "bigs.big.test", "creationTimestamp": None}
    crd["spec"] = apiserver.definition("Big", "big.test", description="one", nullable=False)
    apply(text := json.dumps({**crd, "status": {"storedVersions": []}}))
    assert drift(api, text.replace("one", "two")) == ["CustomResourceDefinition bigs.big.test"]
    monkeypatch.delattr(type(api.kubectl), "apply")
    assert drift(api, text) == []
    monkeypatch.undo()


def test_what_an_earlier_release_has_listed_is_pruned(api, apply):
    api.kubectl.apply(Deadline(30), [yaml.safe_load(config_map("old"))])
    data = {"format": "1", "created": json.dumps([["v1", "ConfigMap", "", "old"]])}
    inventory = {"metadata": {"name": "saltern-addons"}, "data": data}
    api.request("POST", "/api/v1/namespaces/kube-system/configmaps", inventory)
    assert apply().changes == {"removed": ["ConfigMap default/old"]}
