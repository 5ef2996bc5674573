"""A worker joins after the first control-plane node has gone, and then leaves for good."""

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import expect


def test_a_worker_joins_and_is_decommissioned(cluster):
    worker = cluster.spare()
    cluster.give_roles(worker, ["worker"])
    assert f"Add {worker}." in cluster.finish("bootstrap")
    assert cluster.operator.nodes()[worker] is True

    cluster.finish("removal", {"target": worker, "decommission": True})
    assert worker not in cluster.operator.nodes()
    assert not cluster.succeeds(MASTER, "test", "-e", f"/etc/salt/pki/master/minions/{worker}")
    assert cluster.succeeds(MASTER, "test", "-e", "/etc/salt/pki/master/minions/w1")
    checks.eventually("power-off", lambda: expect(not cluster.lab.is_running(worker), "it runs"))
