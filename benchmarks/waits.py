"""The CPU that a 10 s wait uses, against Salt's `http.wait_for_successful_query`."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import salt.config
import salt.loader

from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern.common.errors import SalternError
from saltern.node import waits
from tests.support.servers import answer, serve

SECONDS = 10
RUNS = 5
OURS = "wait_for.http", {"timeout": 2 * SECONDS}
BASELINE = "http.wait_for_successful_query", {"wait_for": 2 * SECONDS, "status": 200}


class SlowStart:
    """A reply that is 503 for `seconds` from the first request, and 200 after."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.ready_at = 0.0

    def __call__(self, request: object) -> None:
        self.ready_at = self.ready_at or time.monotonic() + self._seconds
        answer(200 if time.monotonic() >= self.ready_at else 503)(request)


def measure(harness: Harness) -> Iterator[Figure]:
    runs = []
    for number in harness.runs("waits", RUNS):
        # Each run becomes ready at another point between two tries.
        seconds = SECONDS + waits.INTERVAL * (number % RUNS) / RUNS
        runs.append((*_cost(*OURS, seconds), *_cost(*BASELINE, seconds)))
    cpu, lag, baseline_cpu, baseline_lag = (
        [1000 * run[index] for run in runs] for index in range(4)
    )
    what = f"CPU used by a {SECONDS} s wait, against `{BASELINE[0]}`"
    yield Figure(what, "ms", cpu, baseline_cpu, most_ratio=1 / 20)
    yield Figure("Time for those waits to see readiness", "ms", lag, baseline_lag, ceiling=300)


def _cost(state: str, arguments: Mapping[str, int], seconds: float) -> tuple[float, float]:
    """The wait's CPU time, and how long after the server became ready it ended."""
    reply, fresh = SlowStart(seconds), multiprocessing.get_context("spawn")
    with serve() as ready, serve(reply) as slow, ProcessPoolExecutor(1, fresh) as process:
        cpu, ended = process.submit(_wait, state, arguments, ready.url, slow.url).result()
    return cpu, ended - reply.ready_at


def _wait(state: str, arguments: Mapping[str, int], ready: str, slow: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="saltern-bench-") as directory:
        checkout = Path(__file__).parents[1]
        own = {"id": "bench", "root_dir": directory, "file_client": "local"}
        opts = salt.config.apply_minion_config(own | {"module_dirs": [str(checkout)]})
        opts |= {"grains": {}, "pillar": {}, "test": False}
        utils = salt.loader.utils(opts)
        modules = salt.loader.minion_mods(opts, utils=utils)
        function = salt.loader.states(opts, modules, utils, {})[state]
        function(name=ready, **arguments)  # Salt loads modules on first use, and that is no waiting
        start = time.process_time()
        result = function(name=slow, **arguments)
        cpu, ended = time.process_time() - start, time.monotonic()
    if not result["result"]:
        raise SalternError(f"{state} failed: {result['comment']}")
    return cpu, ended
