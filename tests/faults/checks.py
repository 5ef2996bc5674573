"""Judge the cluster with etcdctl, kubectl and systemctl, and never by what Saltern says."""

import json

import yaml

from saltern.common import tree
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.common.model import https_url
from tests.faults.rig import expect

UNITS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    *("haproxy", "containerd", "kubelet", "kube-proxy"),
    *("saltern-etcd-proxy", "saltern-keepalived"),
)
ELECTION = 20
RECOVERY = 120
_BRIEFLY = ("--dial-timeout=2s", "--command-timeout=2s")


def eventually(what, check, seconds=RECOVERY):
    def attempt():
        try:
            return check()
        except SalternError as error:
            raise NotYet(str(error)) from error

    return until(Deadline(seconds), what, attempt, interval=1)


def status(rig, host):
    answer = rig.operator.etcdctl(host, *_BRIEFLY, "endpoint", "status", "--write-out=json")
    return json.loads(answer)[0]


def leader(rig, host):
    """The leader's name, as the member on `host` knows it."""
    leader_id = status(rig, host)["Status"].get("leader")
    names = [it["name"] for it in rig.operator.members(host) if it["ID"] == leader_id]
    expect(names, f"{host} knows no leader.")
    return names[0]


def make_leader(rig, host):
    def move():
        if (current := leader(rig, host)) != host:
            heir = status(rig, host)["Status"]["header"]["member_id"]
            endpoint = f"--endpoints={status(rig, current)['Endpoint']}"
            rig.operator.etcdctl(current, endpoint, "move-leader", f"{heir:x}")
            expect(leader(rig, host) == host, f"{current} still leads.")

    eventually(f"{host} to lead", move, ELECTION)


def commits(rig, host):
    return rig.succeeds(host, "etcdctl", *_BRIEFLY, "put", "/faults/quorum", host)


def require_quorum(rig):
    """A write commits through one of the pillar's members, allowing time for an election."""
    live = [host for host in rig.holders("etcd") if host not in rig.down]

    def check():
        expect(any(commits(rig, host) for host in live), f"No write commits on any of {live}.")

    eventually("quorum", check, ELECTION)


def api_answers(rig):
    return rig.succeeds(
        rig.operator.kubectl_host, "kubectl", "--request-timeout=3s", "get", "configmaps"
    )


def ask_api_server(rig, host, path, *identity):
    port = rig.pillar().get("api", {}).get("backend_port", 6444)
    server = f"--server={https_url(rig.lab.hosts[host], port)}"
    options = (server, "--tls-server-name=kubernetes", "--request-timeout=5s")
    return rig.operator.kubectl(*options, *identity, "get", "--raw", path)


def objects(rig, *arguments):
    return json.loads(rig.operator.kubectl("get", *arguments, "--output=json"))["items"]


def busybox():
    """The final check's image, which every lab host has."""
    return yaml.safe_load((tree.root() / "pillar/flows.yaml").read_text())["check"]["image"]


def cordoned(rig):
    nodes = objects(rig, "nodes")
    return {it["metadata"]["name"] for it in nodes if it["spec"].get("unschedulable")}


def boot_id(rig, host):
    return rig.output(host, "cat", "/proc/sys/kernel/random/boot_id")


def process_ids(rig, unit, hosts):
    show = ("systemctl", "show", "--value", "--property=MainPID", unit)
    return {host: rig.output(host, *show) for host in hosts}


def await_recovery(rig, staying):
    """In mid-replacement: every voter commits, and the API servers on `staying` are ready."""

    def check():
        for host in rig.operator.voters(staying[0]):
            expect(commits(rig, host), f"etcd on {host} commits no write.")
        for host in staying:
            ask_api_server(rig, host, "/readyz")

    eventually("the healed cluster", check)


def require_health(rig, seconds=RECOVERY):
    """The cluster is the one in the pillar, and works. Nodes that are down need not be Ready."""
    pillar = rig.pillar()["nodes"]
    nodes = {pillar[it].get("node_name", it): it for it in rig.holders("control-plane", "worker")}
    require_cluster(rig, rig.holders("etcd"), rig.holders("control-plane"), nodes, seconds)


def require_cluster(rig, voters, api_servers, node_hosts, seconds=RECOVERY):
    """The cluster has these hosts, and works. `node_hosts` maps each Node's name to its host."""
    expected = sorted(node_hosts)

    def check():
        for host in voters:
            members = rig.operator.members(host)
            names = sorted(it.get("name", "") for it in members)
            expect(names == voters, f"{host} lists the members {names}, not {voters}.")
            expect(not any(it.get("isLearner") for it in members), "A learner is left.")
            expect(commits(rig, host), f"etcd on {host} commits no write.")
        clusters = {status(rig, host)["Status"]["header"]["cluster_id"] for host in voters}
        expect(len(clusters) == 1, f"The members form {len(clusters)} clusters.")
        for host in api_servers:
            ask_api_server(rig, host, "/readyz")
        nodes = rig.operator.nodes()
        expect(sorted(nodes) == expected, f"The Nodes are {sorted(nodes)}, not {expected}.")
        unready = [
            it for it, ready in nodes.items() if not ready and node_hosts[it] not in rig.down
        ]
        expect(not unready, f"Not Ready: {unready}.")

    eventually("a healthy cluster", check, seconds)
    expect(not (left := cordoned(rig)), f"Left cordoned: {sorted(left)}.")


def require_clean(rig, host, spared=()):
    """`spared` are the site's own units, which must still run."""
    running = {unit for unit in UNITS if rig.succeeds(host, "systemctl", "is-active", unit)}
    expect(running.issuperset(spared), f"{host} runs {running}, and not all of {spared}.")
    left = sorted(running.difference(spared))
    paths = ("/etc/saltern", "/var/lib/etcd/member", "/var/lib/kubelet/pki")
    left += [path for path in paths if rig.succeeds(host, "test", "-e", path)]
    expect(not left, f"{host} still has {left}.")
