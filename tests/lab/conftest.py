"""The labs that this tier's tests share. Each module takes up where the one before it left off."""

import subprocess

import pytest

from saltern_lab import Lab
from saltern_lab.layout import MASTER
from tests.faults.rig import Rig

ORDER = (
    # These need the machine to have no lab, and bring their own.
    "test_lab_cleanup",
    "test_one_host",
    # New hosts.
    "test_lab_hosts",
    "test_wait_service",
    "test_new_hosts",
    # A cluster.
    "test_bootstrap",
    "test_status",
    # A cluster whose last flow has not passed its final check.
    "test_final_check",
    "test_trust",
    "test_removal",
    "test_fault_sample",
    "test_worker",
    "test_secrets",
)


def pytest_collection_modifyitems(items):
    ours = [item for item in items if item.path.parent.name == "lab"]
    others = [item for item in items if item not in ours]
    items[:] = others + sorted(ours, key=lambda item: ORDER.index(item.path.stem))


@pytest.fixture(scope="session")
def lab():
    """A lab that is up, before any flow."""
    lab = Lab()
    lab.up()
    yield lab
    lab.down()


@pytest.fixture(scope="session")
def rig(lab, tmp_path_factory):
    return Rig(lab, tmp_path_factory.mktemp("flows"))


@pytest.fixture(scope="session")
def events(lab, tmp_path_factory):
    """A file with everything on the master's event bus from now on."""
    path = tmp_path_factory.mktemp("events") / "events"
    with path.open("w") as output:
        listener = lab.popen(
            MASTER, ["salt-run", "state.event"], stdin=subprocess.DEVNULL, stdout=output
        )
    yield path
    listener.kill()
    listener.wait()


@pytest.fixture(scope="session")
def bootstrap_output(rig, events):
    return rig.finish("bootstrap")


@pytest.fixture(scope="session")
def cluster(rig, bootstrap_output):
    """The rig, once the lab is bootstrapped."""
    return rig
