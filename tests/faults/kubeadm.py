"""A cluster that the real kubeadm has built is adopted, and then lives like any other."""

import base64
import json
import re
import secrets

import yaml

from saltern import config
from saltern_lab.kubeadm import ADMIN_CONF, Kubeadm
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters, signing, upgrade, web
from tests.faults.replacement import Replacement
from tests.faults.rig import SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario

MANIFESTS = "/etc/kubernetes/manifests"
STATIC_ETCD = f"{MANIFESTS}/etcd.yaml"
OLD_ADMIN = "/root/old-admin.conf"
ENCRYPTION = "/etc/kubernetes/pki/encryption.yaml"  # in a directory that kubeadm mounts
SYSTEM = ("--namespace", "kube-system")
SECOND_ADDRESS, SITE_DNS = "192.0.2.111", "10.96.0.3"
BACKUP_JOB = (
    *("curl", "--fail", "--cacert", "/etc/kubernetes/pki/etcd/ca.crt"),
    *("--cert", "/etc/kubernetes/pki/etcd/healthcheck-client.crt"),
    *("--key", "/etc/kubernetes/pki/etcd/healthcheck-client.key"),
    "https://127.0.0.1:2379/health",
)
HAPROXY = "/etc/haproxy/haproxy.cfg"


def play(trial):
    rig = trial.rig
    rig.replace_lab(kubeadm=True)
    _build(rig)
    url = web.deploy(rig)
    token = rig.operator.kubectl("create", "token", "default", "--duration=24h").strip()
    before, key = _containers(rig), rig.output("m1", "cat", "/etc/kubernetes/pki/ca.key")

    with trial.case("discovered") as row:
        row.happened = _discover(rig)
    with trial.case("rolled-back") as row, web.calling(rig, url, row):
        row.happened = _fail_the_first_node(rig)
    with trial.case("cancelled") as row, web.calling(rig, url, row):
        rig.finish("adopt", {"cancel": True})
        expect(not rig.has_cluster(), "The admin node still has Saltern's files.")
        expect(_containers(rig) == before, "A workload's container has restarted.")
        row.happened = "exit 0; the load balancer is the site's again, and there is no record"
    with trial.case("killed") as row, web.calling(rig, url, row), rig.start("adopt") as run:
        run.reach(run.find("^take over .*kube-apiserver")[1])
        row.happened = run.kill_by(trial.random("kill").uniform(2, 6))
        expect(row.happened.startswith("killed"), "The adoption ended before it could be killed.")
    with trial.case("adopted") as row, web.calling(rig, url, row):
        rig.finish("adopt")
        _require_adopted(rig, token, key.splitlines()[3])
        expect(_containers(rig) == before, "A workload's container has restarted.")
        row.happened = (
            "exit 0; no workload or flannel container restarted; the flag is kept, and the old "
            "admin.conf and token work"
        )
    afterwards(trial)


def afterwards(trial):
    rig = trial.rig
    with trial.case("replaced") as row:
        replacement = Replacement.of(rig, "m1")
        rig.finish("removal", replacement.arguments)
        replacement.edit_pillar(rig)
        checks.require_clean(rig, "m1", spared=["containerd"])
        expect(not rig.succeeds("m1", "test", "-e", "/etc/kubernetes/pki"), "m1 has the CAs' keys.")
        row.happened = "exit 0; s1 has m1's roles, and m1 none of kubeadm's keys"
    with trial.case("upgraded") as row:
        rig.configure(kubernetes={"version": upgrade.KUBERNETES})
        web.delete(rig)
        rig.finish("update")
        upgrade.require_versions(rig)
        row.happened = f"Kubernetes {upgrade.KUBERNETES}; exit 0"
    with trial.case("restored", loses_writes=True) as row:
        snapshot = disasters.snapshot(rig)
        rig.operator.kubectl("delete", "secret", "before")
        output = rig.finish("restore", {"snapshot": snapshot, "confirm": "lab"})
        expect("Pods and DNS are not checked" not in output, output)
        _require_secret(rig)
        row.happened = "exit 0; the old admin.conf reads the Secret from before the adoption"


def encrypted(trial):
    """And behind a load balancer that stays the site's, so that m1 is the admin node."""
    rig, key = trial.rig, base64.b64encode(secrets.token_bytes(32)).decode()
    rig.replace_lab(kubeadm=True)
    provider = {"aescbc": {"keys": [{"name": "site", "secret": key}]}}
    document = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [provider]}],
    }
    for host in rig.holders("control-plane"):
        rig.write(host, ENCRYPTION, yaml.safe_dump(document))
    _build(rig, {"encryption-provider-config": ENCRYPTION})
    balancer = f"{rig.output(MASTER, 'cat', HAPROXY)}\n\nfrontend other\n    bind 127.0.0.1:8080\n"
    rig.write(MASTER, HAPROXY, balancer)

    with trial.case("encrypted") as row:
        printed = disasters.runner(rig, "discover", "m1").stdout
        expect(key not in printed, "The encryption key was printed.")
        found = yaml.safe_load(printed)["saltern"]
        rig.write_pillar({**found, "downloads": rig.pillar()["downloads"]})
        expect(rig.holders("admin") == ["m1"], printed)
        rig.finish("adopt")
        _require_secret(rig)
        _require_keys_and_secrets_safe(rig)
        expect(rig.lab.path(MASTER, HAPROXY).read_text() == balancer, "haproxy.cfg has changed.")
        disasters.require_healthy_status(rig)
        row.happened = (
            "exit 0; a Secret under the site's aescbc key is rewritten; m1 is the admin node, "
            "and the site's load balancer is untouched"
        )


def dual_stack(trial):
    """With DNS where Kubespray puts it, and a second address in the API's certificate."""
    rig = trial.rig
    rig.replace_lab(kubeadm=True, dual_stack=True)
    rig.output("m1", "ip", "address", "add", f"{SECOND_ADDRESS}/24", "dev", "eth0")
    _build(rig, names=[SECOND_ADDRESS])
    _move_dns(rig)
    url, before = web.deploy(rig), _containers(rig)
    with trial.case("dual-stack") as row, web.calling(rig, url, row):
        printed = disasters.runner(rig, "discover", "m1").stdout
        (rig.logs / "discovered-dual-stack.sls").write_text(printed)
        found = yaml.safe_load(printed)["saltern"]
        expect(found["coredns"] == {"managed": False}, printed)
        rig.write_pillar({**found, "downloads": rig.pillar()["downloads"]})
        rig.finish("adopt")
        expect(_containers(rig) == before, "A workload's container has restarted.")
        _require_keys_and_secrets_safe(rig)
        signing.require_issued(rig)
        for host in rig.holders("etcd"):
            rig.output(host, *BACKUP_JOB)
        for address in (SECOND_ADDRESS, "[2001:db8::11]"):
            server = f"--server=https://{address}:6443"
            rig.operator.kubectl(f"--kubeconfig={OLD_ADMIN}", server, "get", "nodes")
        disasters.require_healthy_status(rig)
        row.happened = (
            "exit 0; a signing request is issued; etcd answers kubeadm's certificate on loopback, "
            "and the API at m1's other addresses; the site's DNS stays"
        )


def _move_dns(rig):
    service = json.loads(rig.operator.kubectl("get", "service/kube-dns", *SYSTEM, "--output=json"))
    spec = {key: service["spec"][key] for key in ("ports", "selector")} | {"clusterIP": SITE_DNS}
    moved = {**service, "metadata": {"name": "coredns"}, "spec": spec}
    rig.operator.kubectl("create", *SYSTEM, "--filename=-", input=json.dumps(moved))
    rig.operator.kubectl("delete", "service/kube-dns", *SYSTEM)
    for host in rig.holders("control-plane", "worker"):
        rig.output(host, "sed", "-i", f"s/10.96.0.10/{SITE_DNS}/", "/var/lib/kubelet/config.yaml")
        rig.output(host, "systemctl", "restart", "kubelet")


def _require_keys_and_secrets_safe(rig):
    for host in rig.holders("control-plane"):
        left = rig.output(host, "find", "/etc/kubernetes", "-name", "*ca.key")
        expect(not left, f"{host} still has {left}.")
    stored = "etcdctl get /registry/secrets/default/before | grep -aq k8s:enc:secretbox"
    expect(rig.succeeds("m1", "sh", "-c", stored), "An older Secret is stored as it was.")


def quorum_lost(trial):
    """Halfway through, with one node taken over, and the survivor still kubeadm's."""
    rig = trial.rig
    rig.replace_lab(kubeadm=True)
    _build(rig)
    with trial.case("quorum-lost") as row:
        with rig.start("adopt") as run:
            run.reach(run.find("^take kube-proxy's Pod off")[0])
            run.kill_by(0)
        left = next(it for it in rig.holders("etcd") if rig.succeeds(it, "test", "-e", STATIC_ETCD))
        gone = sorted(set(rig.holders("etcd")) - {left})
        for host in gone:
            rig.power_off(host)
        [command] = re.findall(r"(?m)^ *(salt-run .*survivor.*)$", rig.attempt("adopt").output)
        disasters.paste(rig, command)
        rig.finish("adopt")
        _require_secret(rig)
        row.happened = f"two members powered off; the printed restore from {left}, and then exit 0"
    for host in gone:
        rig.delete_from_pillar(host)


def _build(rig, api_flags=None, names=()):
    rig.spend()
    Kubeadm(rig.lab, api_flags, names).build()
    # A Node is Ready once it has flannel's CNI config, which is before flanneld runs.
    rig.operator.kubectl("rollout", "status", "ds/flannel", "-n", "kube-flannel", "--timeout=90s")
    rig.write(MASTER, OLD_ADMIN, rig.output("m1", "cat", ADMIN_CONF))
    disasters.write_secret(rig, "before")


def _discover(rig):
    """The lab's own pillar for this cluster was written without it."""
    done, written = disasters.runner(rig, "discover", "m2"), rig.pillar()
    (rig.logs / "discovered.sls").write_text(done.stdout + done.stderr)
    expect(
        not done.returncode and "cannot be adopted" not in done.stdout, done.stdout + done.stderr
    )
    found = yaml.safe_load(done.stdout)["saltern"]
    found["nodes"]["s1"], found["downloads"] = written["nodes"]["s1"], written["downloads"]
    expect(config.load(found) == config.load(written), f"It printed:\n{done.stdout}")
    rig.write_pillar(found)
    rig.configure(timeouts=SHORT_TIMEOUTS)
    preview = rig.attempt("adopt", test=True)
    expect(
        "--profiling (unset) -> false" in preview.output and not rig.has_cluster(), preview.output
    )
    return "its pillar is the cluster's, and the preview shows the flags that will differ"


def _fail_the_first_node(rig):
    """At its last gate, so that all of it has to go back."""
    pillar = rig.pillar()
    rig.configure(kubelet={"extra_args": {"no-such-flag": "1"}})
    output = rig.attempt("adopt").output
    rig.write_pillar(pillar)
    back = [host for host in rig.holders("etcd") if f"Rolled back: {host}." in output]
    expect(back, output[-2500:])
    for host in rig.holders("etcd"):
        expect(len(rig.output(host, "ls", MANIFESTS).split()) == 4, f"{host} lacks a static Pod.")
        expect(not rig.succeeds(host, "systemctl", "is-active", "etcd"), f"{host} runs a unit.")
        checks.eventually(
            "kubeadm's API", lambda it=host: checks.ask_api_server(rig, it, "/readyz")
        )
    return f"a kubelet flag that does not exist: exit 1; {back[0]} is back on its static Pods"


def _require_adopted(rig, token, key):
    checks.require_health(rig)
    _require_secret(rig)
    as_pod = (
        "--kubeconfig=/dev/null",
        f"--token={token}",
        f"--server=https://{rig.lab.hosts[MASTER]}:6443",
    )
    whoami = rig.operator.kubectl(*as_pod, "--insecure-skip-tls-verify", "auth", "whoami")
    expect("serviceaccount:default" in whoami, whoami)
    for host in rig.holders("control-plane"):
        expect(not rig.output(host, "ls", MANIFESTS), f"{host} still has a static Pod.")
        unit = rig.output(host, "systemctl", "show", "--property=ExecStart", "kube-apiserver")
        expect("--event-ttl=2h" in unit, f"The site's flag is gone on {host}.")
    system = checks.objects(rig, "secrets,daemonsets", "--namespace=kube-system")
    expect(not system, f"Left in kube-system: {[it['metadata']['name'] for it in system]}")
    _require_keys_and_secrets_safe(rig)
    found = rig.lab.run(MASTER, ["grep", "-rlF", "--", key, "/var/cache/salt", "/var/log"])
    expect(found.returncode == 1, f"The CA's key is in {found.stdout}")
    disasters.require_healthy_status(rig)
    expect(not rig.attempt("update", test=True).output.count("restart"), "An update has work.")


def _require_secret(rig):
    read = ("get", "secret", "before", "--output=jsonpath={.data.*}")
    value = base64.b64decode(rig.operator.kubectl(f"--kubeconfig={OLD_ADMIN}", *read))
    expect(value == b"before", f"The Secret is {value}.")


def _containers(rig):
    pods = checks.objects(rig, "pods", "--all-namespaces")
    return {
        status["containerID"]
        for pod in pods
        if pod["metadata"]["namespace"] != "kube-system"
        for status in pod["status"]["containerStatuses"]
    }


CASES = [
    *("discovered", "rolled-back", "cancelled", "killed", "adopted"),
    *("replaced", "upgraded", "restored"),
]
SCENARIOS = [
    Scenario("kubeadm", CASES, play, fresh=True, spends_lab=True),
    Scenario("kubeadm", ["encrypted"], encrypted, fresh=True, spends_lab=True),
    Scenario("kubeadm", ["dual-stack"], dual_stack, fresh=True, own_lab=True),
    Scenario("kubeadm", ["quorum-lost"], quorum_lost, own_lab=True, loses_writes=True),
]
