"""How the fault suite treats a scenario that cannot run, with no lab."""

import subprocess

from tests.faults import release, suite
from tests.faults.trial import table


def test_a_clone_without_the_release_skips_its_group(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    monkeypatch.setattr(release, "CHECKOUT", tmp_path)
    rows = suite.run(None, ["release"], logs=tmp_path)
    assert [(row.passed, row.failed) for row in rows] == [(False, False)] * 6
    for commit in ("c3b3f71", "594ce05"):
        assert f"/{commit}-updated | skipped: this clone lacks commit {commit}" in table(rows)
