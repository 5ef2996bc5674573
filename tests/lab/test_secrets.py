"""After the flows so far, the real secrets are in no pillar, cache, event, log or file root."""

import json
from importlib import metadata

import pytest

from saltern_lab.layout import MASTER
from tests.faults import disasters

# Salt 3008 keeps the pillar that it compiles for the master itself, with what the operator wrote.
MASTERS_OWN_PILLAR = f"/var/cache/salt/master/pillar/{MASTER}_master"


@pytest.fixture(scope="module")
def keys(cluster_without_founder):
    """One line of each, since a leak may have broken or escaped its lines."""
    # Whatever else ran, a bootstrap, a replacement and a snapshot have each handled them.
    cluster = cluster_without_founder
    disasters.snapshot(cluster)
    keyring = json.loads(cluster.output(MASTER, "cat", "/var/lib/saltern/lab/keyring.json"))["data"]
    keys = [keyring["service_account_key"], *(it["key"] for it in keyring["authorities"].values())]
    for host in cluster.holders("admin", "control-plane", "etcd"):
        found = cluster.output(host, "find", "/etc/saltern", "-name", "*.key").split()
        keys += [cluster.lab.path(host, path).read_text() for path in found]
    lines = [key.splitlines()[2] for key in keys]
    return [*lines, keyring["encryption_key"], *keyring["recovery_keys"]]


@pytest.fixture(scope="module")
def secrets(cluster_without_founder, keys):
    dex = cluster_without_founder.pillar()["dex"]
    return [*keys, dex["clients"][0]["secret"], dex["static_users"][0]["hash"]]


def holding(rig, host, secrets, *places):
    grep = ["grep", "-rlsaF", *(f"--regexp={secret}" for secret in secrets), *places]
    return rig.lab.run(host, grep).stdout.split()


def test_the_search_finds_secrets_where_they_belong(cluster, secrets):
    found = holding(cluster, cluster.holders("etcd")[0], secrets, "/etc/saltern")
    assert {"/etc/saltern/apiserver/encryption.yaml", "/etc/saltern/dex/config.yaml"} <= {*found}


def test_snapshots_and_the_nodes_copies_of_the_record_have_none(cluster, secrets):
    assert len(cluster.output(MASTER, "ls", disasters.SHELF).split()) > 1
    assert holding(cluster, MASTER, secrets, disasters.SHELF) == []
    for host in cluster.holders("etcd"):
        assert holding(cluster, host, ["age-encryption.org"], "/etc/saltern/record")
        assert holding(cluster, host, secrets, "/etc/saltern/record", "/var/lib/saltern-node") == []


def test_the_support_bundle_has_none(cluster, secrets):
    done = disasters.runner(cluster, "support_bundle", "output=/root/support.tar.gz")
    assert done.returncode == 0, done.stdout + done.stderr
    cluster.output(MASTER, "tar", "-C", "/root", "--one-top-level", "-xf", "/root/support.tar.gz")
    journal = f"/root/support/lab/nodes/{cluster.holders('etcd')[0]}/journal.txt"
    assert holding(cluster, MASTER, ["etcd is active (running)"], journal) == [journal]
    assert holding(cluster, MASTER, secrets, "/root/support") == []


def test_workers_have_none(cluster, secrets):
    worker = cluster.holders("worker")[0]
    assert holding(cluster, worker, secrets, "/etc", "/var/cache", "/var/lib/kubelet") == []


def test_a_control_plane_nodes_pillar_has_none_between_flows(cluster, secrets):
    node = cluster.holders("control-plane")[0]
    # Salt 3008 shows no value unless it is asked to.
    unmask = ["unmask=True"] if int(metadata.version("salt").split(".")[0]) >= 3008 else []
    cluster.output(MASTER, "salt", "--timeout=60", node, "saltutil.refresh_pillar", "wait=True")
    for function in ("pillar.items", "pillar.raw"):
        served = cluster.output(MASTER, "salt", "--out=json", node, function, *unmask)
        assert "--encryption-provider-config" in served
        assert [secret for secret in secrets if secret in served] == []


def test_the_masters_caches_have_no_key(cluster, keys):
    assert holding(cluster, MASTER, keys, "/var/cache/salt") == []


def test_a_stray_run_leaves_the_secret_files_as_they_are(cluster):
    node = cluster.holders("control-plane")[0]
    look = ("sh", "-c", "sha256sum /etc/saltern/*/*.*; systemctl show -p MainPID kube-apiserver")
    before = cluster.output(node, *look)
    cluster.output(MASTER, "salt", "--timeout=90", node, "state.apply", "saltern.apiserver")
    assert cluster.output(node, *look) == before


def test_caches_logs_and_file_roots_have_none(cluster, secrets):
    jobs = cluster.output(MASTER, "find", "/var/cache/salt/master/jobs", "-name", "return.p")
    assert len(jobs.split()) > 50
    for host in filter(cluster.lab.is_running, cluster.lab.hosts):
        places = ("/var/cache/salt", "/var/log", "/srv/salt", "/var/lib/saltern/lab/history")
        found = holding(cluster, host, secrets, *places)
        assert [path for path in found if not path.startswith(MASTERS_OWN_PILLAR)] == []
        journal = cluster.output(host, "journalctl", "--all", "--no-pager")
        assert [secret for secret in secrets if secret in journal] == []


def test_the_event_stream_and_the_flows_output_have_none(cluster, secrets, events):
    stream = events.read_text()
    assert "/etc/saltern/apiserver/encryption.yaml" in stream
    printed = "".join(log.read_text() for log in cluster.logs.iterdir())
    assert [secret for secret in secrets if secret in stream + printed] == []
