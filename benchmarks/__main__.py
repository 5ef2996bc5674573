"""Measure Saltern beside its baselines, and print the table of docs/testing.md."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Iterable
from importlib import metadata

from benchmarks import (
    heal,
    jobs,
    kubeadm,
    lab_flows,
    minions,
    outsider,
    planning,
    rehearsal,
    replacement,
    salt_cpu,
    snapshot,
    waits,
)
from benchmarks.figures import Figure, table
from benchmarks.harness import Harness
from saltern.common.errors import SalternError
from saltern.common.wording import counted, listed

# In the order of the table. `update` uses the lab that `bootstrap` leaves.
BENCHMARKS: dict[str, Callable[[Harness], Iterable[Figure]]] = {
    "replacement": replacement.measure,
    "waits": waits.measure,
    "planning": planning.measure,
    "rehearsal": rehearsal.measure,
    "jobs": jobs.measure,
    "minions": minions.measure,
    "outsider": outsider.measure,
    "snapshot": snapshot.measure,
    "bootstrap": lab_flows.measure_bootstrap,
    "update": lab_flows.measure_update,
    "kubeadm": kubeadm.measure,
    "salt-cpu": salt_cpu.measure,
    "heal": heal.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--runs", type=int, help="in place of each benchmark's own number")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {listed(unknown)}; there are {', '.join(BENCHMARKS)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")

    figures: list[Figure] = []
    failed = False
    try:
        with Harness(options.runs) as harness:
            for name, measure in BENCHMARKS.items():
                if options.names and name not in options.names:
                    continue
                try:
                    figures += measure(harness)
                except SalternError as error:
                    harness.say(f"{name} could not be measured: {error}")
                    failed = True
    finally:
        print(f"{table(figures)}\n\n{_machine()}")
    return int(failed)


def _machine() -> str:
    cores = counted(len(os.sched_getaffinity(0)), f"{platform.machine()} core")
    return f"{cores}, Python {platform.python_version()}, Salt {metadata.version('salt')}."


if __name__ == "__main__":
    sys.exit(main())
