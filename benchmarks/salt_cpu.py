"""The CPU that Salt's daemons use to replace a control-plane node, against release 0.1.0."""

# The fault suite has no annotations.
# mypy: allow-untyped-calls

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern_lab import cgroups
from tests.faults import checks, release
from tests.faults.rig import Rig

RELEASE = "594ce05"
_DAEMONS = ("salt-master", "salt-minion")


def measure(harness: Harness) -> Iterator[Figure]:
    ours, baseline = [], []
    with tempfile.TemporaryDirectory(prefix="saltern-bench-") as directory:
        old = release.checkout(RELEASE, Path(directory))
        for _ in harness.runs("salt-cpu", 3):
            ours.append(_cost(harness.new_lab()))
            baseline.append(_cost(harness.new_lab(saltern=old)))
    what = "CPU of Salt's minions and master in a replacement, against 0.1.0"
    yield Figure(what, "s", ours, baseline, most_ratio=1 / 3)


def _cost(rig: Rig) -> float:
    rig.write_pillar({key: value for key, value in rig.pillar().items() if key != "dex"})
    rig.finish("bootstrap")
    arguments, lab = {"target": checks.leader(rig, "m1"), "replacement": "s1"}, cgroups.lab_group()
    before = lab.cpu_seconds(*_DAEMONS)
    rig.finish("removal", arguments)
    return lab.cpu_seconds(*_DAEMONS) - before
