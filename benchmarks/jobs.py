"""The Salt jobs and the pillars of a bootstrap with 200 simulated workers, against 2."""

# The stand-in fleet has no annotations.
# mypy: allow-untyped-calls

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import simulation
from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern import config
from saltern.common.errors import SalternError
from saltern.common.wording import listed
from saltern.observe.fleet import Call, Reply
from saltern.record import pillar
from tests.support.fleet import StandInFleet
from tests.support.world import World

MANY, FEW = 200, 2
# A certificate's serial number and signature vary in length by a few bytes, whatever the cluster.
_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


class CountingFleet(StandInFleet):
    """Stand-in hosts that note what Salt would have had to carry."""

    def __init__(self, records: Path) -> None:
        super().__init__(records)
        self.jobs: list[int] = []  # for each batch
        self.largest_pillar = Counter[str]()

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        if calls:
            # As in `SaltFleet`, the minions that have the same call share one job.
            self.jobs.append(len({json.dumps([c.function, c.arguments]) for c in calls.values()}))
        for node, call in calls.items():
            if call.function == "state.apply":
                self.largest_pillar[node] = max(self.largest_pillar[node], self.pillar_size(node))
        return dict(super().call(calls, timeout))

    def pillar_size(self, node: str) -> int:
        return len(json.dumps(_without_certificates(pillar.for_minion(self.records, node))))


@dataclass(frozen=True)
class Counts:
    jobs: Sequence[int]
    pillar_at_rest: Mapping[str, int]
    pillar_in_steps: Mapping[str, int]


def measure(harness: Harness) -> Iterator[Figure]:
    """These are counts, so one run says all."""
    harness.say(f"jobs: bootstrapping {FEW} and {MANY} simulated workers")
    few, many = _bootstrap(FEW), _bootstrap(MANY)
    what = f"Salt jobs in a bootstrap, {MANY} workers against {FEW}"
    yield Figure(what, "", [sum(many.jobs)], [sum(few.jobs)], most_ratio=1)
    if len(many.jobs) != len(few.jobs):
        raise SalternError(f"There are {len(many.jobs)} batches against {len(few.jobs)}.")
    yield _worst("Jobs in the batch that grows most", "", zip(many.jobs, few.jobs, strict=True))
    for when, ours, baseline in (
        ("between flows", many.pillar_at_rest, few.pillar_at_rest),
        ("during a step", many.pillar_in_steps, few.pillar_in_steps),
    ):
        pairs = [(ours[node], baseline[node]) for node in baseline]
        yield _worst(f"The pillar that grows most, {when}", "bytes", pairs)
        if grown := [node for node in baseline if ours[node] > baseline[node]]:
            harness.say(f"jobs: {when}, the pillar grows on {listed(grown)}")


def _bootstrap(workers: int) -> Counts:
    with tempfile.TemporaryDirectory(prefix="saltern-bench-") as directory:
        world = World(Path(directory))
        fleet = world.fleet = CountingFleet(world.records)
        world.use(config.load(simulation.pillar(workers))).run("bootstrap")
        at_rest = {node: fleet.pillar_size(node) for node in world.state.nodes}
    return Counts(fleet.jobs, at_rest, fleet.largest_pillar)


def _worst(what: str, unit: str, pairs: Iterable[tuple[int, int]]) -> Figure:
    ours, baseline = max(pairs, key=lambda pair: (pair[0] / pair[1], pair[0]))
    return Figure(what, unit, [ours], [baseline], most_ratio=1)


def _without_certificates(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_certificates(value) for key, value in data.items()}
    return "" if isinstance(data, str) and data.startswith(_CERTIFICATE) else data
