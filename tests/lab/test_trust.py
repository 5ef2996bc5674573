"""Who may do what: a person with a token, and a worker with ambitions."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from saltern.common import pki
from saltern_lab.layout import MASTER
from tests.faults import checks, signing

KUBELET = "/etc/saltern/kubelet"


def worker(rig):
    return rig.holders("worker")[0]


@pytest.fixture(scope="module")
def as_person(cluster):
    """kubectl with the runner's kubeconfig, and a token in place of the login plugin."""
    text = cluster.output(MASTER, "salt-run", "saltern.kubeconfig")
    config = yaml.safe_load(text)
    login = dict(it[2:].split("=", 1) for it in config["users"][0]["user"]["exec"]["args"][2:])
    issuer = login["oidc-issuer-url"]

    def curl(url, *options, **form):
        fields = (word for key in form for word in ("--data-urlencode", f"{key}={form[key]}"))
        strict = ("--silent", "--show-error", "--fail", "--cacert", "/etc/saltern/admin/ca.crt")
        return cluster.output(MASTER, "curl", *strict, *options, *fields, url)

    client = {"client_id": login["oidc-client-id"], "redirect_uri": "http://localhost:8000"}
    browser = ("--output", "/dev/null", "--write-out")
    page = curl(
        f"{issuer}/auth",
        *("--get", "--location", *browser, "%{url_effective}"),
        **client,
        response_type="code",
        scope="openid email groups",
    )
    back = curl(page, *browser, "%{redirect_url}", login="admin@lab.test", password="password")
    [code] = parse_qs(urlsplit(back).query)["code"]
    answer = curl(f"{issuer}/token", **client, grant_type="authorization_code", code=code)
    assert "PRIVATE KEY" not in text
    config["users"][0]["user"] = {"token": json.loads(answer)["id_token"]}
    cluster.write(MASTER, "/root/person", yaml.safe_dump(config))

    def kubectl(*arguments):
        return cluster.lab.run(MASTER, ["kubectl", "--kubeconfig=/root/person", *arguments])

    # An API server that started before Dex looks for it again every ten seconds.
    for host in cluster.holders("control-plane"):
        server = (f"--server=https://{cluster.lab.hosts[host]}:6444", "auth", "whoami")
        checks.eventually(
            f"{host} to trust Dex",
            lambda it=server: cluster.output(MASTER, "kubectl", "--kubeconfig=/root/person", *it),
        )
    yield kubectl
    cluster.output(MASTER, "rm", "/root/person")


def test_a_token_has_its_groups_rights_and_no_more(cluster, as_person):
    user = json.loads(as_person("auth", "whoami", "--output=json").stdout)["status"]["userInfo"]
    assert user["username"] == "oidc:admin@lab.test"
    assert user["groups"] == ["oidc:viewers", "system:authenticated"]
    assert "coredns" in as_person("get", "pods", "--namespace=kube-system").stdout
    node = worker(cluster)
    for denied in (("get", "secrets"), ("create", "configmap", "mine"), ("delete", "node", node)):
        assert "forbidden" in as_person(*denied).stderr


def test_each_nodes_kubectl_is_a_user_whose_rights_can_end(cluster):
    for host in cluster.holders("admin", "control-plane"):
        whoami = json.loads(cluster.output(host, "kubectl", "auth", "whoami", "--output=json"))
        user = whoami["status"]["userInfo"]
        assert user["username"] == f"saltern:admin:{host}"
        assert user["groups"] == ["system:authenticated"]
        assert cluster.output(host, "kubectl", "auth", "can-i", "*", "*") == "yes"


def as_kubelet(rig, url, *options):
    credentials = ("--cert", f"{KUBELET}/client.crt", "--key", f"{KUBELET}/client.key")
    curl = ("curl", "--silent", "--show-error", "--max-time", "10", *credentials)
    return rig.lab.run(worker(rig), [*curl, *options, url])


def call_api(rig, path, *options):
    trust = ("--cacert", f"{KUBELET}/ca.crt")
    return json.loads(as_kubelet(rig, f"https://127.0.0.1:6443{path}", *trust, *options).stdout)


def test_a_workers_grains_earn_it_no_role_or_secret(cluster):
    member = cluster.holders("etcd")[0]
    claims = {"roles": ["control-plane", "etcd"], "id": member, "host": member}
    served = cluster.output(
        worker(cluster),
        *(
            "sh",
            "-c",
            'salt-call grains.setvals "$1" >/dev/null && salt-call --out=json pillar.raw',
        ),
        *("-", json.dumps(claims)),
    )
    forget = "rm /etc/salt/grains && salt-call saltutil.refresh_grains"
    cluster.output(worker(cluster), "sh", "-c", forget)
    pillar = json.loads(served)["local"]
    assert "saltern" not in pillar
    components = pillar["saltern_node"]["components"]
    assert sorted(components) == ["containerd", "haproxy", "host", "kube_proxy", "kubelet"]
    assert not [it for each in components.values() for it in each["files"].values() if it["secret"]]
    assert "PRIVATE KEY" not in served


def test_a_kubelet_cannot_give_its_node_a_role(cluster):
    patch = json.dumps({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})
    kind = "Content-Type: application/merge-patch+json"
    path = f"/api/v1/nodes/{worker(cluster)}"
    answer = call_api(cluster, path, "-XPATCH", "-H", kind, "--data", patch)
    assert answer["code"] == 403


def test_a_kubelets_certificate_means_nothing_to_etcd(cluster):
    address = cluster.lab.hosts[cluster.holders("etcd")[1]]
    done = as_kubelet(cluster, f"https://{address}:2379/health", "--insecure")
    assert done.returncode != 0
    assert "alert" in done.stderr or "reset" in done.stderr


def test_of_the_cas_keys_nodes_hold_only_the_signers_and_only_control_planes_do(cluster):
    record = json.loads(cluster.output(MASTER, "cat", "/var/lib/saltern/lab/keyring.json"))["data"]
    lines = {name: it["key"].splitlines()[2] for name, it in record["authorities"].items()}
    signer = ["grep", "-rlsF", f"--regexp={lines.pop(pki.SIGNER)}"]
    others = ["grep", "-rlsF", *(f"--regexp={line}" for line in lines.values())]
    # A snapshot is meant to hold the record.
    holders = cluster.output(MASTER, *others, "--exclude-dir=snapshots", "/var/lib/saltern")
    assert holders == "/var/lib/saltern/lab/keyring.json"
    for host in cluster.lab.hosts:
        assert cluster.lab.run(host, [*others, "/etc", "/var/cache/salt"]).stdout == ""
        found = cluster.lab.run(host, [*signer, "/etc", "/var/cache/salt"]).stdout.split()
        is_due = host in cluster.holders("control-plane")
        assert found == ["/etc/saltern/controller_manager/signer-ca.key"] * is_due


def test_an_approved_signing_request_is_issued_and_opens_only_the_api(cluster):
    certificate, key = (it.partition("=")[2] for it in signing.require_issued(cluster))
    etcd = f"https://{cluster.lab.hosts[cluster.holders('etcd')[0]]}:2379/health"
    asked = cluster.lab.run(
        MASTER, ["curl", "--insecure", "--cert", certificate, "--key", key, etcd]
    )
    assert "health" not in asked.stdout
    assert asked.returncode not in (0, 7)  # it has connected


def test_a_kubelets_own_request_is_not_approved_even_with_kubeadms_binding(cluster):
    kubectl = cluster.operator.kubectl
    role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"
    kubectl(
        "create", "clusterrolebinding", "renew", f"--clusterrole={role}", "--group=system:nodes"
    )
    user, signer = f"system:node:{worker(cluster)}", "kube-apiserver-client-kubelet"
    text = signing.request("own", pki.new_private_key(), signer, user, "system:nodes")
    kubectl("create", f"--as={user}", "--as-group=system:nodes", "--filename=-", input=text)
    signing.issue(cluster, "later")
    status = kubectl("get", "csr", "own", "--output=jsonpath={.status}")
    kubectl("delete", "clusterrolebinding/renew", "csr/own")
    assert status == "{}"
