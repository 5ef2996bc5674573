"""A worker joins after the first control-plane node has gone, and then leaves for good."""

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import expect

KEYS = "/etc/salt/pki/master/minions"


def test_a_worker_joins_and_is_decommissioned(cluster_without_founder):
    cluster = cluster_without_founder
    worker, other = cluster.spare(), cluster.holders("worker")[0]
    key = cluster.lab.path(MASTER, f"{KEYS}/{worker}").read_text()
    cluster.give_roles(worker, ["worker"])
    assert f"Add {worker}." in cluster.finish("bootstrap")
    assert cluster.operator.nodes()[worker] is True

    cluster.finish("removal", {"target": worker, "decommission": True})
    assert worker not in cluster.operator.nodes()
    assert not cluster.succeeds(MASTER, "test", "-e", f"{KEYS}/{worker}")
    assert cluster.succeeds(MASTER, "test", "-e", f"{KEYS}/{other}")
    checks.eventually("power-off", lambda: expect(not cluster.lab.is_running(worker), "it runs"))

    # The lab has only this spare, so it comes back.
    cluster.write(MASTER, f"{KEYS}/{worker}", key)
    cluster.lab.start(worker)
    cluster.give_roles(worker, [])
    cluster.finish("bootstrap", {"target": worker})
