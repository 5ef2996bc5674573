"""The site's add-ons, against a real API server."""

import json

import pytest
import yaml

from saltern.common import tree
from saltern.common.deadline import Deadline
from saltern.node.kube import site_addons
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
    return site_addons.compare(api.kubectl, Deadline(apiserver.PATIENCE), text)[0]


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
