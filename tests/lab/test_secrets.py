"""After the flows so far, the real secrets are in no job, event, log or file root."""

import json

import pytest

from saltern_lab.layout import MASTER
from tests.faults import disasters

# Salt 3008 and earlier versions keep it in different places.
PILLAR_CACHE = ("/var/cache/salt/master/pillar/", "/var/cache/salt/master/minions/")


@pytest.fixture(scope="module")
def secrets(cluster_without_founder):
    """One line of each, since a leak may have broken or escaped its lines."""
    # Whatever else ran, a bootstrap, a replacement and a snapshot have each handled them.
    cluster = cluster_without_founder
    disasters.snapshot(cluster)
    keyring = json.loads(cluster.output(MASTER, "cat", "/var/lib/saltern/lab/keyring.json"))["data"]
    dex = cluster.pillar()["dex"]
    member = cluster.holders("etcd")[0]
    keys = [keyring["service_account_key"], *(it["key"] for it in keyring["authorities"].values())]
    keys += [cluster.output(member, "cat", "/etc/saltern/etcd/peer.key")]
    keys += [cluster.output(MASTER, "cat", "/etc/saltern/admin/client.key")]
    return [
        *(key.splitlines()[2] for key in keys),
        keyring["encryption_key"],
        dex["clients"][0]["secret"],
        dex["static_users"][0]["hash"],
    ]


def holding(rig, host, secrets, *places):
    grep = ["grep", "-rlsaF", *(f"--regexp={secret}" for secret in secrets), *places]
    return rig.lab.run(host, grep).stdout.split()


def test_the_search_finds_secrets_where_they_belong(cluster, secrets):
    found = holding(cluster, cluster.holders("etcd")[0], secrets, "/etc/saltern")
    assert {"/etc/saltern/apiserver/encryption.yaml", "/etc/saltern/dex/config.yaml"} <= {*found}


def test_workers_have_none(cluster, secrets):
    worker = cluster.holders("worker")[0]
    assert holding(cluster, worker, secrets, "/etc", "/var/cache", "/var/lib/kubelet") == []


def test_caches_logs_and_file_roots_have_none(cluster, secrets):
    jobs = cluster.output(MASTER, "find", "/var/cache/salt/master/jobs", "-name", "return.p")
    assert len(jobs.split()) > 50
    for host in filter(cluster.lab.is_running, cluster.lab.hosts):
        places = ("/var/cache/salt", "/var/log", "/srv/salt", "/var/lib/saltern/lab/history")
        found = holding(cluster, host, secrets, *places)
        assert [path for path in found if not path.startswith(PILLAR_CACHE)] == []
        journal = cluster.output(host, "journalctl", "--all", "--no-pager")
        assert [secret for secret in secrets if secret in journal] == []


def test_the_event_stream_and_the_flows_output_have_none(cluster, secrets, events):
    stream = events.read_text()
    assert "/etc/saltern/apiserver/encryption.yaml" in stream
    printed = "".join(log.read_text() for log in cluster.logs.iterdir())
    assert [secret for secret in secrets if secret in stream + printed] == []
