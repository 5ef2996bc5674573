"""What the external pillar costs a minion outside the cluster, with 5,000 nodes against 5."""

import statistics
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import salt.config
import salt.loader

from benchmarks import simulation
from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern import config
from saltern.common.errors import SalternError
from saltern.plan.actions import Configure
from saltern.record.store import Store
from tests.support.world import World

MANY, FEW = 5000, 5
_COMPILES = 40


def measure(harness: Harness) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="saltern-bench-") as name:
        many, few = Path(name, "many"), Path(name, "few")
        harness.say(f"outsider: recording {MANY:,} nodes")
        simulation.running_cluster(many, MANY - simulation.OTHER_NODES + 1)  # the spare is not one
        World(few, config.load(simulation.pillar(FEW - simulation.OTHER_NODES + 1))).run(
            "bootstrap"
        )
        for directory in (many, few):
            _begin_step(Store(directory / "records" / "lab"))
        _cost(few)  # the first pays for Salt's imports
        pairs = [(_cost(many), _cost(few)) for _ in harness.runs("outsider", 5)]
    what = f"The external pillar of a minion outside the cluster, {MANY:,} nodes against {FEW}"
    ours, baseline = zip(*pairs, strict=True)
    yield Figure(what, "ms", ours, baseline, most_ratio=1.5)


def _begin_step(store: Store) -> None:
    nodes = [path.stem for path in store.directory.glob("nodes/*.json")]
    store.save_step({node: [Configure("host").for_pillar()] for node in nodes}, "token", 60)


def _cost(directory: Path) -> float:
    """In milliseconds. Salt loads the module anew for each pillar that it compiles."""
    given = {"root_dir": str(directory), "saltern_record_dir": str(directory / "records")}
    opts = salt.config.apply_master_config({**given, "id": "master"})
    loaders = [salt.loader.pillars(opts, {}) for _ in range(_COMPILES)]

    def compile_one() -> None:
        if loaders.pop()["saltern_node"]("web1", {}):
            raise SalternError("A minion outside the cluster was served a pillar.")

    return 1000 * statistics.median(timeit.repeat(compile_one, number=1, repeat=_COMPILES))
