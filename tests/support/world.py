"""An operator's master, pillar and stand-in hosts, on which tests run whole flows."""

import copy
import itertools
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from saltern import flows
from saltern.backup import archive, snapshot
from saltern.common import tree
from saltern.common.errors import SalternError
from saltern.engine.flow import Invocation
from saltern.engine.start import Launcher
from saltern.observe.master import Master
from saltern.record.store import Store
from saltern.reports import recovery_key
from saltern.reports.status import report
from tests.support.clusters import cluster
from tests.support.fleet import StandInFleet

_JIDS = itertools.count(20260101000000000000)


class _Launcher(Launcher):
    def _phases(self, plan):
        """Whatever the plan, no step is put off to a later phase than the one that it names."""
        found = super()._phases(plan)
        is_batched = isinstance(self._arguments.get("target"), list)
        for name, phase in found.items():
            named = {plan.all_steps[position].phase for position in phase.steps}
            assert is_batched or named <= {"", name}, f"{named} in {name}:\n{plan.render()}"
        return found


class World:
    """A master's folder, a pillar and stand-in hosts: what an operator has."""

    fleet_class = StandInFleet

    def __init__(self, directory, pillar=None):
        self.directory = directory
        self.records = directory / "records"
        self.fleet = self.fleet_class(self.records)
        self.said = []
        self.events = []
        self.use(pillar or cluster())

    def use(self, pillar):
        self.pillar = pillar
        self.fleet.add(pillar)
        return self

    def edit(self, **overrides):
        """Make the pillar the lab's with these overrides."""
        return self.use(cluster(**overrides))

    @property
    def store(self):
        return Store(self.records / self.pillar.name)

    @property
    def state(self):
        return self.store.load().state

    def master(self):
        self.fleet.code = tree.code_digest()
        return Master(
            fleet=self.fleet,
            records=self.records,
            saltenv="base",
            user="root",
            jid=str(next(_JIDS)),
            say=self.said.append,
            fire=lambda tag, data: self.events.append((tag, data)),
        )

    def snapshot(self, member=None):
        logged = len(self.fleet.log)
        try:
            return snapshot.take(self.master(), self.pillar, member)
        finally:
            del self.fleet.log[logged:]  # the log is that of the last flow

    def export_key(self):
        """The path of a new file with the recovery key, outside the master's records."""
        self.directory.mkdir(parents=True, exist_ok=True)
        path = Path(tempfile.mkdtemp(dir=self.directory), "recovery.key")
        recovery_key.export(self.master(), self.pillar, str(path), served=())
        return str(path)

    def opened(self, path):
        return archive.Reader(self.store.recovery_keys(), self.records).read(Path(path))

    def lose_master(self):
        """Return the path of the recovery key, which was exported in time."""
        key = self.export_key()
        shutil.rmtree(self.records)
        return key

    def drop_copies(self):
        """As under release 0.1.0: the nodes have no copies, and the record no serial number."""
        (self.store.directory / "serial.json").unlink(missing_ok=True)
        for host in self.fleet.hosts.values():
            host.record = b""
        return self

    def status(self):
        return report.gather(self.master(), self.pillar)

    def flow(self, name, **given):
        self.fleet.may_lose_quorum = name in ("restore", "reset")
        flow = flows.ALL[name]
        return _Launcher(flow, Invocation(self.master(), self.pillar, flow.read(given)))

    def attempt(self, name, **given):
        self.fleet.log.clear()
        run = self.flow(name, **given).start()
        for phase in run.phases:
            run.take(phase)
        return run.result

    def run(self, name, **given):
        outcome = self.attempt(name, **given)
        assert outcome.ok, "".join(self.said[-40:]) + outcome.text
        return outcome

    def refusal(self, name, **given):
        """The message, having checked that nothing was changed."""
        before = self.on_disk()
        try:
            outcome = self.attempt(name, **given)
        except SalternError as error:
            message = str(error)
        else:
            raise AssertionError(f"not refused: {outcome.text}")
        assert (self.fleet.log, self.on_disk()) == ([], before)
        assert message.startswith("Refused")
        return message

    def on_disk(self):
        found = (
            path
            for path in self.records.rglob("*")
            if path.is_file() and path.parent != self.records
        )
        return {str(path.relative_to(self.records)): path.read_bytes() for path in found}

    def starts(self):
        return {name: Counter(host.starts) for name, host in self.fleet.hosts.items()}

    def capture(self):
        """Everything that would outlast a SIGKILL of the flow at this moment."""
        kept = {k: v for k, v in vars(self.fleet).items() if k not in ("records", "calls", "log")}
        return self.pillar, self.on_disk(), copy.deepcopy(kept)

    @classmethod
    def restored(cls, directory, captured):
        pillar, files, fleet = captured
        world = cls(directory, pillar)
        vars(world.fleet).update(copy.deepcopy(fleet))
        for name, content in files.items():
            (world.records / name).parent.mkdir(parents=True, exist_ok=True)
            (world.records / name).write_bytes(content)
        return world


_built = {}


def bootstrapped(directory, **overrides):
    """A world of its own in which the lab's cluster, with these overrides, runs."""
    key = json.dumps(overrides, sort_keys=True)
    if key not in _built:
        first = World(directory / "first", cluster(**overrides))
        first.run("bootstrap")
        first.export_key()
        _built[key] = first.capture()
    return World.restored(directory, _built[key])
