"""How the fault suite treats a scenario that cannot run, with no lab."""

import subprocess

from tests.faults import release, suite
from tests.faults.trial import table


def test_a_clone_without_the_release_skips_its_group(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    monkeypatch.setattr(release, "CHECKOUT", tmp_path)
    rows = suite.run(None, ["release"], logs=tmp_path)
    assert [(row.passed, row.failed) for row in rows] == [(False, False)] * len(release.CASES)
    assert "| release/updated | skipped: this clone lacks commit c3b3f71" in table(rows)
