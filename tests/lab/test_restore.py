"""One restore, from start to end. `make faults` has those that go wrong."""

from tests.faults import checks, disasters


def test_a_restore_brings_back_the_snapshots_data_and_a_working_cluster(cluster):
    disasters.write_secret(cluster, "before")
    snapshot = disasters.snapshot(cluster)
    cluster.operator.kubectl("delete", "secret", "before")
    disasters.write_secret(cluster, "after")
    cluster.finish("restore", {"snapshot": snapshot, "confirm": "lab"})
    assert disasters.secrets(cluster) == {"before": "before"}
    cluster.operator.kubectl("delete", "secret", "before")
    checks.require_health(cluster)
