"""Validate and plan once, in a process of its own, and print what that cost.

python -m benchmarks.planning_run DIRECTORY FLOW ARGUMENTS, where DIRECTORY holds `pillar.json`,
`facts.jsonl` and, for a cluster that runs, `records`.
"""

import json
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from saltern import config, flows
from saltern.common import tree
from saltern.engine.flow import Invocation
from saltern.engine.start import Launcher
from saltern.observe.fleet import Call, Reply
from saltern.observe.master import Master
from saltern.observe.sync import SYNC


class RecordedFleet:
    """Decodes each node's answer when it is asked for, as Salt's client would."""

    def __init__(self, facts: Path) -> None:
        self._facts = facts
        self._code = tree.code_digest()

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        functions = {call.function for call in calls.values()}
        if functions & {
            "saltern_host.obstacles",
            "saltern_host.removed_apis",
        }:  # nothing runs there
            return dict.fromkeys(calls, Reply([], True))
        if functions == {SYNC.function}:
            return dict.fromkeys(calls, Reply([], True))
        if others := functions - {"saltern_host.observe"}:
            raise NotImplementedError(f"No answers to {others} were recorded.")
        with self._facts.open() as lines:
            return {
                node: Reply(facts | {"code": self._code}, True, "", facts["time"], facts["time"])
                for node, facts in map(json.loads, lines)
                if node in calls
            }

    def delete_key(self, minion: str) -> None:
        raise NotImplementedError


def main(directory: Path, flow: str, given: Mapping[str, object]) -> None:
    pillar = json.loads((directory / "pillar.json").read_text())
    fleet = RecordedFleet(directory / "facts.jsonl")
    master = Master(fleet, directory / "records", "base", "root", "0", say=print, fire=print)
    start = time.process_time()
    call = Invocation(master, config.load(pillar), flows.ALL[flow].read(given))
    plan = Launcher(flows.ALL[flow], call).preview()
    plan.render()
    seconds = time.process_time() - start
    print(json.dumps({"seconds": seconds, "megabytes": peak_memory(), "steps": len(plan.steps)}))


def peak_memory() -> float:
    """Not `ru_maxrss`, which starts at the peak of the process that started this one."""
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
