"""Status and a preview with 100 real minions against `test.ping`, and what a new one fetches."""

# The stand-in fleet has no annotations.
# mypy: allow-untyped-calls

import pickle
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks import simulation
from benchmarks.figures import Figure
from benchmarks.harness import Harness
from benchmarks.loopback import Loopback
from saltern import config
from saltern.common import tree
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from tests.support.world import World

COUNT = 100
COMMANDS = {"Status": ["saltern.status"], "An update's preview": ["saltern.update", "test=True"]}
PING = "test.ping"
_TARGETS = {"Status": 1.5}
_PING_TIMEOUT = 120


def measure(harness: Harness) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="saltern-bench-") as name:
        directory = Path(name)
        with Loopback(directory, _master_options(directory)) as salt:
            salt.start_master()
            times = _times(harness, salt, directory, COUNT)
            fetched = len(salt.fetched_by(salt.minions[0]))
    for what in COMMANDS:
        title = f"{what} with {COUNT} real minions, against `test.ping`"
        yield Figure(title, "s", times[what], times[PING], most_ratio=_TARGETS.get(what))
    whole = [path for kind in ("_modules", "_states", "_utils") for path in _code(kind)]
    what = "Files that a fresh minion fetches, against Saltern in `file_roots`"
    yield Figure(what, "files", [fetched], [len(whole)], ceiling=21)


def _code(kind: str) -> Iterator[Path]:
    return (tree.root() / kind).rglob("*.py")


def _master_options(directory: Path) -> dict[str, object]:
    stand_ins = {"directory": str(directory), "checkout": str(tree.root()), "real_minions": True}
    return {
        "fileserver_backend": ["saltern"],
        "pillar_roots": {"base": [str(directory / "pillar")]},
        "pillar_dirs": [str(tree.root() / "tests/salt/stand_ins")],
        "ext_pillar": [{"saltern_node": {}}, {"stand_in_hosts": stand_ins}],
        "saltern_record_dir": str(directory / "records"),
    }


def _times(harness: Harness, salt: Loopback, directory: Path, count: int) -> dict[str, list[float]]:
    harness.say(f"minions: starting {count}")
    raw = simulation.pillar(count - simulation.OTHER_NODES)
    shutil.rmtree(directory / "records", ignore_errors=True)
    world = World(directory, config.load(raw))
    world.run("bootstrap")
    world.export_key()  # or status has an error
    (directory / "fleet.pickle").write_bytes(pickle.dumps(world.fleet))
    (directory / "pillar").mkdir(exist_ok=True)
    (directory / "pillar/top.sls").write_text("base: {'master*': [cluster]}")
    (directory / "pillar/cluster.sls").write_text(yaml.safe_dump({"saltern": raw}))
    salt.start_minions(raw["nodes"])

    times: dict[str, list[float]] = {what: [] for what in (*COMMANDS, PING)}
    for _ in harness.runs(f"minions: {count}", 3):
        for what, words in COMMANDS.items():
            clock, done = Deadline(0), salt.run("salt-run", *words, "--out=json")
            times[what].append(clock.elapsed)
            if done.returncode or "silent" in done.stdout:
                raise SalternError(f"{what} failed with {count} minions:\n{done.stdout[-2000:]}")
        clock = Deadline(0)
        salt.on_each(raw["nodes"], "test.ping", _PING_TIMEOUT)
        times[PING].append(clock.elapsed)
    return times
