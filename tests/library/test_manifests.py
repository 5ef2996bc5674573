"""The add-on manifests against a real API server."""

import itertools

import pytest

from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput
from saltern.components import addon_values
from saltern.node.kube import manifests
from saltern.node.kube.kubectl import KubectlFailed
from tests.support import apiserver
from tests.support.clusters import cluster

CONNECTORS = [{"type": "ldap", "id": "ldap", "name": "LDAP", "config": {}}]
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


@pytest.fixture
def api(request, tmp_path_factory):
    return apiserver.shared(request, tmp_path_factory)


def write(directory, addon, **overrides):
    values = addon_values.values(
        cluster(**overrides), etcd_endpoints=["https://192.0.2.11:2379"], mtu=1500
    )
    path = directory / addon / "manifest.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(apiserver.render(addon, values[addon]))
    return path


def apply(api, path):
    manifest = manifests.load(path)
    difference = manifests.compare(api.kubectl, Deadline(60), manifest)
    manifests.apply(api.kubectl, Deadline(60), manifest, difference)
    return difference.summary()


def differs(api, path):
    return bool(manifests.compare(api.kubectl, Deadline(60), manifests.load(path)).summary())


def test_every_addon_is_accepted_and_then_matches(api, tmp_path):
    dex = {"connectors": CONNECTORS, "groups": {"viewers": ["view"]}}
    files = [write(tmp_path, addon, dex=dex) for addon in ("access", "flannel", "coredns", "dex")]
    assert [list(apply(api, path)) for path in files] == [["added"]] * 4
    slices = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices"
    apiserver.eventually("the Service's own EndpointSlice", lambda: api.get(slices)["items"])
    assert [differs(api, path) for path in files] == [False] * 4

    scale = "/apis/apps/v1/namespaces/kube-system/deployments/coredns/scale"
    api.request("PATCH", scale, {"spec": {"replicas": 5}})
    assert apply(api, files[2]) == {"changed": ["Deployment kube-system/coredns"]}
    assert api.get(scale)["spec"]["replicas"] == 2

    assert "DaemonSet dex/dex" in apply(api, write(tmp_path, "dex"))["removed"]
    assert api.get("/apis/apps/v1/namespaces/dex/daemonsets/dex") is None
    assert not differs(api, files[3])


@pytest.mark.parametrize(
    ("backend", "manager"),
    list(itertools.product(["vxlan", "host-gw", "wireguard"], ["kubernetes", "etcd"])),
)
def test_every_kind_of_flannel_is_accepted(api, tmp_path, backend, manager):
    flannel = {"backend": backend, "subnet_manager": manager}
    flannel["give_every_node_full_etcd_access"] = manager == "etcd"
    manifest = manifests.load(write(tmp_path, "flannel", flannel=flannel))
    *_, config, daemon_set = api.kubectl.apply(Deadline(60), manifest.objects)
    assert backend in config["data"]["net-conf.json"]
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    assert ("--kube-subnet-mgr" in container["args"]) == (manager == "kubernetes")


def test_group_names_stay_text_and_a_dropped_binding_is_pruned(api, tmp_path):
    names = ['a"b: [c] #d', "{{ 7 * 7 }} $(id) %s \\ <&'>", "off", "équipe 🧂"]
    dex = {"connectors": CONNECTORS, "groups": {name: ["edit"] for name in names}}
    apply(api, write(tmp_path, "access", dex=dex))
    subjects = api.get(f"{BINDINGS}/saltern:oidc:edit")["subjects"]
    assert [subject["name"] for subject in subjects] == sorted(f"oidc:{name}" for name in names)

    changes = apply(api, write(tmp_path, "access"))
    assert changes == {"removed": ["ClusterRoleBinding saltern:oidc:edit"]}
    assert api.get(f"{BINDINGS}/saltern:oidc:edit") is None


def test_a_binding_is_replaced_when_its_role_changes(api, tmp_path):
    path = write(tmp_path, "access")
    apply(api, path)
    path.write_text(path.read_text().replace("system:kubelet-api-admin", "view"))
    assert apply(api, path) == {"replaced": ["ClusterRoleBinding saltern:kubelet-api"]}
    assert api.get(f"{BINDINGS}/saltern:kubelet-api")["roleRef"]["name"] == "view"
    api.request("DELETE", f"{BINDINGS}/saltern:kubelet-api")


def test_an_unknown_field_is_refused(api, tmp_path):
    path = write(tmp_path, "access")
    path.write_text(path.read_text().replace("subjects:", "subjcts:"))
    with pytest.raises(KubectlFailed, match="subjcts"):
        apply(api, path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("a: [", "Cannot read"),
        ("words", "object 1 has no metadata"),
        ("{kind: Job, metadata: {name: a}}", "could not be pruned"),
        ("{kind: Service, metadata: {name: a}}", "needs a namespace"),
    ],
)
def test_a_bad_file_is_not_taken_for_an_empty_manifest(tmp_path, text, message):
    if text:
        (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        manifests.load(tmp_path / "bad.yaml")
