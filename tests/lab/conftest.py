"""The lab that this tier's modules share, in any order.

A module asks for what it needs: `no_lab`, `new_hosts`, `cluster` or `cluster_without_founder`.
It leaves a lab of the same kind, in which roles may have moved between hosts. One that cannot asks
for `disposable_hosts`, or calls `spend` on its rig.
"""

import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from saltern.common.errors import SalternError
from saltern_lab import Lab, layout
from saltern_lab.layout import MASTER
from tests.faults import disasters
from tests.faults.replacement import Replacement
from tests.faults.rig import Rig

HERE = Path(__file__).parent
# The cheapest order. The later the master's events are read, the more flows they show.
NEEDS = ("no_lab", "new_hosts", "disposable_hosts", "cluster", "cluster_without_founder", "events")


def pytest_collection_modifyitems(config, items):
    """Save boots and bootstraps. Modules that are named on the command line keep their order."""
    if any(".py" in argument for argument in config.args):
        return
    ranks = defaultdict(int)
    for item in items:
        if item.path.parent == HERE:
            needs = [rank for rank, it in enumerate(NEEDS, start=1) if it in item.fixturenames]
            ranks[item.path] = max([ranks[item.path], *needs])
    items.sort(key=lambda item: ranks[item.path])


class SharedLab:
    """Boots and bootstraps only when the lab at hand will not do. It removes no lab but its own."""

    def __init__(self, tmp_path_factory):
        self.rig = self.events = self.bootstrap_output = self._listener = None
        self._directories = tmp_path_factory
        self._broken = None

    def remove(self):
        if self._listener:
            self._listener.kill()
            self._listener.wait()
        if self.rig:
            self.rig.lab.down()
        self.rig = self.events = self.bootstrap_output = self._listener = None

    def new_hosts(self):
        if not self._is_usable() or self.rig.has_cluster():
            self.remove()
            lab = Lab()
            lab.up()
            self.rig = Rig(lab, self._directories.mktemp("flows"))
        return self.rig

    def cluster(self):
        if self._broken:  # every module would spend minutes on failing the same way
            raise self._broken
        # The listener ends with the lab that it was started in, which a fault scenario may replace.
        if self._listener and (self._listener.poll() is not None or not self._is_usable()):
            self.remove()
        if not self._listener:
            rig = self.new_hosts()
            self._listen()
            try:
                self.bootstrap_output = rig.finish("bootstrap")
                disasters.export_key(rig)
            except SalternError as error:
                self._broken = error
                rig.spend()
                raise
        return self.rig

    def _is_usable(self):
        return self.rig and self.rig.lab.is_up and not self.rig.is_spent

    def _listen(self):
        self.events = self._directories.mktemp("events") / "events"
        with self.events.open("w") as output:
            self._listener = self.rig.lab.popen(
                MASTER, ["salt-run", "state.event"], stdin=subprocess.DEVNULL, stdout=output
            )


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    shared = SharedLab(tmp_path_factory)
    yield shared
    shared.remove()


def _lend(rig, session):
    """A test that failed may not have cleaned up, and must not fail the next module too."""
    failures = session.testsfailed
    yield rig
    if session.testsfailed > failures and rig.lab.is_up:
        rig.spend()


@pytest.fixture(scope="module")
def no_lab(shared_lab):
    shared_lab.remove()


@pytest.fixture(scope="module")
def new_hosts(shared_lab, request):
    """The rig of a lab that has no cluster."""
    yield from _lend(shared_lab.new_hosts(), request.session)


@pytest.fixture(scope="module")
def disposable_hosts(new_hosts):
    """The same, for a module that leaves them of no use to any other."""
    new_hosts.spend()
    return new_hosts


@pytest.fixture(scope="module")
def lab(new_hosts):
    return new_hosts.lab


@pytest.fixture(scope="module")
def cluster(shared_lab, request):
    """The rig of a healthy cluster that matches its pillar: three members, two workers, a spare."""
    yield from _lend(shared_lab.cluster(), request.session)


@pytest.fixture(scope="module")
def cluster_without_founder(cluster):
    """The same, once the first control-plane node of the bootstrap has been replaced."""
    nodes, members = layout.cluster()["nodes"], cluster.holders("etcd")
    founder = min(name for name, node in nodes.items() if "control-plane" in node["roles"])
    if founder in members:
        Replacement.of(cluster, founder).finish(cluster)
    return cluster


@pytest.fixture(scope="module")
def bootstrap_output(shared_lab, cluster):
    return shared_lab.bootstrap_output


@pytest.fixture(scope="module")
def events(shared_lab, cluster):
    """A file with everything on the master's event bus since before the bootstrap."""
    return shared_lab.events
