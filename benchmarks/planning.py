"""Validating and planning each flow for 5,000 simulated nodes, against 500."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import simulation
from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern import flows
from saltern.common.errors import SalternError
from saltern.common.wording import listed
from tests.support.clusters import merged

MANY, FEW = 5000, 500
MOST_MEGABYTES = 200


@dataclass(frozen=True)
class Case:
    what: str
    flow: str
    arguments: Mapping[str, object] = field(default_factory=dict)
    pillar_edit: Mapping[str, object] = field(default_factory=dict)
    has_steps: bool = True

    @property
    def hosts(self) -> str:
        return "new" if self.flow == "bootstrap" else "running"


CASES = (
    Case("a bootstrap", "bootstrap"),
    Case("an update with nothing to do", "update", has_steps=False),
    Case("a minor upgrade", "update", pillar_edit={"kubernetes": {"version": "1.34.3"}}),
    Case("a rolling reboot", "update", {"reboot": True}),
    Case("a removal", "removal", {"target": "m1", "replacement": "s1"}),
    Case("a restore", "restore", {"snapshot": "latest", "confirm": "lab"}),
    Case("a reset", "reset", {"confirm": "lab"}),
)


def measure(harness: Harness) -> Iterator[Figure]:
    if uncovered := set(flows.ALL) - {case.flow for case in CASES}:
        harness.say(f"planning: not measured, for want of a case: {listed(uncovered)}")
    with tempfile.TemporaryDirectory(prefix="saltern-bench-") as name:
        directory = Path(name)
        for nodes in (FEW, MANY):
            harness.say(f"planning: simulating {nodes:,} nodes")
            with ProcessPoolExecutor(1) as process:  # which gives its memory back afterwards
                process.submit(prepare, directory, nodes).result()
        for case in CASES:
            runs = [
                (cost(directory, case, MANY), cost(directory, case, FEW))
                for _ in harness.runs(f"planning {case.what}", 3)
            ]
            for quantity, key, unit, ceiling in (
                ("CPU", "seconds", "s", None),
                ("Memory", "megabytes", "MB", MOST_MEGABYTES),
            ):
                ours, baseline = ([run[side][key] for run in runs] for side in (0, 1))
                what = f"{quantity} to plan {case.what}, {MANY:,} nodes against {FEW}"
                yield Figure(what, unit, ours, baseline, MANY / FEW, ceiling)


def prepare(directory: Path, nodes: int) -> None:
    for hosts, simulate in (("new", simulation.new_hosts), ("running", simulation.running_cluster)):
        place = directory / f"{hosts}-{nodes}"
        place.mkdir()
        facts = simulate(place, nodes - simulation.OTHER_NODES)
        (place / "facts.jsonl").write_text(
            "".join(f"{json.dumps(pair)}\n" for pair in facts.items())
        )


def cost(directory: Path, case: Case, nodes: int) -> dict[str, float]:
    place = directory / f"{case.hosts}-{nodes}"
    pillar = merged(simulation.pillar(nodes - simulation.OTHER_NODES), case.pillar_edit)
    (place / "pillar.json").write_text(json.dumps(pillar))
    command = [sys.executable, "-m", "benchmarks.planning_run", str(place), case.flow]
    done = subprocess.run([*command, json.dumps(case.arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SalternError(f"Planning {case.what} failed:\n{done.stderr}")
    measured: dict[str, float] = json.loads(done.stdout)
    if bool(measured["steps"]) != case.has_steps:
        raise SalternError(f"The plan for {case.what} has {measured['steps']} steps.")
    return measured
