"""A fixed sample of `make faults`."""

from tests.faults import suite, trial

SAMPLE = ["kill-replacement/promote", "kill-replacement/remove", "update-small/bad-flag"]


def test_the_sample_converges_and_loses_no_write(cluster, tmp_path):
    found = cluster.pillar()
    rows = suite.run(cluster.lab, SAMPLE, logs=tmp_path)
    assert [row.name for row in rows if row.passed] == SAMPLE, trial.table(rows)
    # The suite's short timeouts go again. The roles stay where the replacement put them.
    cluster.write_pillar({**found, "nodes": cluster.pillar()["nodes"]})
    cluster.finish("update")
