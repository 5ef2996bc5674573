"""Status and a snapshot, through salt-run. `make faults` has the ones that go wrong."""

import json

from saltern_lab.layout import MASTER
from tests.faults import disasters


def test_status_shows_a_healthy_cluster(cluster):
    done = disasters.runner(cluster, "status")
    assert done.returncode == 0, done.stdout
    assert done.stdout.startswith("Cluster lab is healthy.")
    assert "3 voters, can lose 1" in done.stdout


def test_a_snapshot_reaches_the_master_and_not_its_job_cache(cluster):
    path = disasters.snapshot(cluster)
    assert cluster.output(MASTER, "stat", "--format=%a", path) == "600"
    jobs = cluster.output(MASTER, "salt-run", "jobs.list_jobs", "--out=json")
    [jid, *_] = (k for k, it in json.loads(jobs).items() if it["Function"].endswith("t.prepare"))
    assert (
        json.loads(cluster.output(MASTER, "salt-run", "jobs.lookup_jid", jid, "--out=json")) == {}
    )
    preview = cluster.attempt("restore", {"snapshot": "latest", "confirm": "lab"}, test=True)
    assert f"Restore {path.rpartition('/')[2]}" in preview.output
