"""Peak memory of a snapshot of a 1 GB database, against a 100 MB one."""

# The test helpers have no annotations.
# mypy: allow-untyped-calls

import base64
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern.common.errors import SalternError
from tests.support.etcd import NEW, Cluster
from tests.support.world import World

LARGE, SMALL = 1000, 100  # MB


def measure(harness: Harness) -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory(prefix="saltern-bench-") as name,
        Cluster(Path(name, "etcd"), NEW, ["m1"]) as etcd,
    ):
        world, url, peaks = World(Path(name)), etcd["m1"].url, {}
        world.run("bootstrap")  # for a record
        for megabytes, before in ((SMALL, 0), (LARGE, SMALL)):
            harness.say(f"snapshot: filling etcd to {megabytes} MB")
            for number in range(before, megabytes):
                # Noise does not compress, which makes for the most chunks.
                entry = {"key": _text(b"%d" % number), "value": _text(os.urandom(10**6))}
                etcd.connection().call(url, "kv/put", entry, 60)
            runs = harness.runs(f"snapshot of {megabytes} MB", 3)
            peaks[megabytes] = [_peak(world.store.directory, url, megabytes) for _ in runs]
    what = "Memory to seal and open a snapshot of 1 GB, against 100 MB"
    yield Figure(what, "MB", peaks[LARGE], peaks[SMALL], most_ratio=1.5)


def _peak(record: Path, url: str, megabytes: int) -> float:
    command = [sys.executable, "-m", "benchmarks.snapshot_run", str(record), url]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SalternError(f"The snapshot failed:\n{done.stderr}")
    measured: dict[str, float] = json.loads(done.stdout)
    if measured["size"] < megabytes * 10**6:
        raise SalternError(f"The snapshot has only {measured['size']} bytes.")
    return measured["megabytes"]


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
