"""A fixed sample of `make faults`."""

from tests.faults import suite, trial

SAMPLE = ["damage/max-pods"]


def test_the_sample_converges_and_loses_no_write(cluster, tmp_path):
    found = cluster.pillar()
    rows = suite.run(cluster.lab, SAMPLE, logs=tmp_path)
    assert [row.name for row in rows if row.passed] == SAMPLE, trial.table(rows)
    cluster.write_pillar(found)  # without the suite's short timeouts
