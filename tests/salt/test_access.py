"""Rights that end with a removal, against a real API server that authenticates as a node's does."""

import json
from datetime import datetime, timezone

import pytest

from saltern.common import pki
from saltern.common.deadline import Deadline
from saltern.common.errors import NotYet
from saltern.common.model import Node
from saltern.components import access as kubectl
from saltern.components import pod_host
from saltern.node.kube.kubectl import Kubectl, KubectlFailed
from tests.support import apiserver

# As on Kubernetes 1.29.
WITHOUT_POLICIES = (
    "--disable-admission-plugins=ValidatingAdmissionPolicy",
    "--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false,"
    "admissionregistration.k8s.io/v1/validatingadmissionpolicybindings=false",
)
M1, M2 = "saltern:admin:m1", "saltern:admin:m2"


class Cluster:
    def __init__(self, directory, flags):
        self._directory, self._now = directory, datetime.now(timezone.utc)
        self._cas = {name: pki.CA.create(name, self._now, 1) for name in pki.CAS}
        for name, ca in self._cas.items():
            (directory / f"{name}.crt").write_text(ca.certificate)
        self.api = apiserver.ApiServer(directory)
        self.flags = (
            "--authorization-mode=Node",
            "--enable-admission-plugins=NodeRestriction",
            f"--client-ca-file={directory}/kubernetes.crt",
            f"--requestheader-client-ca-file={directory}/front-proxy.crt",
            "--requestheader-allowed-names=front-proxy-client",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            *flags,
        )

    def issue(self, identity):
        key, stem = pki.new_private_key(), self._directory / str(abs(hash(identity)))
        certificate = self._cas[identity.authority].issue(
            identity, pki.public_key_of(key), self._now, 1
        )
        stem.with_suffix(".crt").write_text(certificate)
        stem.with_suffix(".key").write_text(key)
        return f"{stem}.crt", f"{stem}.key"

    def kubectl(self, identity):
        cert, key = self.issue(identity)
        config = json.loads((self._directory / self.api.kubectl.kubeconfig).read_text())
        config["users"][0]["user"] = {"client-certificate": cert, "client-key": key}
        (path := self._directory / f"{cert}.json").write_text(json.dumps(config))
        return Kubectl(self.api.kubectl.binary, str(path))

    def admin(self, name):
        node = Node(name, "192.0.2.1", name)
        return self.kubectl(pki.Identity("kubernetes", kubectl.admin_user(node)))

    def kubelet(self, name, node_name=None, is_released=False):
        node = Node(name, "192.0.2.1", node_name or name)
        groups = () if is_released else (pod_host.host_group(node),)
        user = pod_host.kubelet_user(node)
        return self.kubectl(pki.Identity("kubernetes", user, "system:nodes", more_groups=groups))


@pytest.fixture(scope="module", params=[(), WITHOUT_POLICIES], ids=["policy", "webhook"])
def cluster(request, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("access"), request.param)
    try:
        cluster.api.start(*cluster.flags, controllers=False)
        yield cluster
    finally:
        cluster.api.stop()


@pytest.fixture
def authorize(states, cluster):
    cert, key = cluster.issue(pki.Identity("front-proxy", "front-proxy-client"))
    cluster.api.request("DELETE", "/api/v1/nodes")

    def authorize(admins=(M1,), removed=None, **more):
        result = states.saltern_kube.authorized(
            name=f"https://127.0.0.1:{cluster.api.port}",
            admins=list(admins),
            removed=removed or {},
            ca=cluster.api.ca,
            cert=cert,
            key=key,
            **more,
        )
        assert result.result is not False, result.comment
        assert "warnings" not in result.raw
        return result

    return authorize


def complaint(kubectl, *arguments, stdin=""):
    """Empty if the call succeeds."""
    try:
        kubectl.run_once(apiserver.PATIENCE, *arguments, stdin=stdin)
    except (KubectlFailed, NotYet) as error:
        return str(error)
    return ""


def register(kubelet, name):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
    return complaint(kubelet, "create", "--validate=false", "-f-", stdin=json.dumps(node))


def test_a_nodes_kubectl_has_every_right_while_it_is_named_and_then_none(cluster, authorize):
    m1, m2 = cluster.admin("m1"), cluster.admin("m2")
    authorize([M1, M2])
    apiserver.eventually("its rights", lambda: not complaint(m1, "get", "secrets"))
    authorize([M2])
    apiserver.eventually("their end", lambda: "forbidden" in complaint(m1, "get", "secrets"))
    assert "forbidden" in complaint(m1, "delete", "clusterrolebinding", "saltern:node-admins")
    assert not complaint(m2, "get", "secrets")


@pytest.mark.parametrize("is_released", [False, True])
def test_a_removed_kubelet_registers_only_once_it_is_let_in(cluster, authorize, is_released):
    w1 = cluster.kubelet("w1", is_released=is_released)
    authorize(removed={"system:node:w1": ""})
    assert "saltern-removed-hosts" in register(w1, "w1")
    assert not register(cluster.kubelet("w2"), "w2")
    authorize()
    apiserver.eventually("its Node", lambda: not register(w1, "w1"))


def test_kubectl_waits_for_a_host_to_be_let_in_again(cluster, authorize):
    authorize(removed={"system:node:w1": ""})
    create = ("create", "--validate=false", "-f-")
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w1"}}
    w1 = cluster.kubelet("w1")
    with pytest.raises(NotYet, match="saltern-removed-hosts"):
        w1.run_once(apiserver.PATIENCE, *create, stdin=json.dumps(node))
    authorize()
    assert "created" in w1.run(Deadline(apiserver.PATIENCE), *create, stdin=json.dumps(node))


def test_of_two_hosts_with_one_node_name_only_the_successor_writes(cluster, authorize):
    authorize(removed={"system:node:w3": "saltern:host:s1"})
    old, new = cluster.kubelet("w3"), cluster.kubelet("s1", "w3")
    assert not register(new, "w3")
    report = ("replace", "--raw=/api/v1/nodes/w3/status", "--validate=false", "-f-")
    node = json.dumps(cluster.api.node("w3"))
    assert "saltern-removed-hosts" in complaint(old, *report, stdin=node)
    assert not complaint(new, *report, stdin=node)


def test_many_removed_hosts_fit_and_a_second_run_changes_nothing(cluster, authorize):
    removed = {f"system:node:{'n' * 240}-{number}": "" for number in range(450)}
    authorize()
    assert authorize(removed=removed, test=True).result is None
    assert authorize(removed=removed).changes
    assert not authorize(removed=removed).changes
    assert not register(cluster.kubelet("w4"), "w4")
