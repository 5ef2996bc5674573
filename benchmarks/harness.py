"""What the benchmarks of one command share."""

# The fault suite's rig has no annotations.
# mypy: allow-untyped-calls

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from saltern_lab import Lab
from tests.faults.rig import Rig


class Harness:
    """A context manager that takes down the lab, if it brought one up."""

    def __init__(self, runs: int | None = None) -> None:
        self._runs = runs
        self.rig: Rig | None = None

    def __enter__(self) -> "Harness":
        return self

    def __exit__(self, *_: object) -> None:
        self._take_lab_down()

    def runs(self, what: str, default: int) -> Iterator[int]:
        count = self._runs or default
        for number in range(1, count + 1):
            self.say(f"{what}: run {number} of {count}")
            yield number

    def say(self, progress: str) -> None:
        print(progress, file=sys.stderr, flush=True)

    def new_lab(self, *, kubeadm: bool = False, saltern: Path | None = None) -> Rig:
        """Hosts on which no flow has run. Someone else's lab is refused, and left alone."""
        self._take_lab_down()
        lab = Lab()
        lab.up(report=self.say, kubeadm=kubeadm, saltern=saltern)
        self.rig = Rig(lab, Path(tempfile.mkdtemp(prefix="saltern-bench-flows-")))
        self.say(f"Each flow's output, with the time of each step, goes to {self.rig.logs}")
        return self.rig

    def _take_lab_down(self) -> None:
        if self.rig:
            self.rig.lab.down()
            self.rig = None


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    function(*arguments)
    return time.monotonic() - start
