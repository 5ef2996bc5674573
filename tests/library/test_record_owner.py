"""The record under a master that is not root."""

import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from saltern.common.errors import Refused
from saltern.record import ownership, pillar
from saltern.record.store import Store
from tests.support.world import bootstrapped

MASTER = os.geteuid() or 65534


@pytest.fixture
def records(tmp_path):
    """Where another user can reach them, which `tmp_path` is not."""
    with tempfile.TemporaryDirectory() as directory:
        root = shutil.copytree(bootstrapped(tmp_path).records, Path(directory, "records"))
        for path in (root.parent, root, *root.rglob("*")):
            os.chown(path, MASTER, -1)
        yield root


def as_master(function, *arguments):
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context, os.setuid, [MASTER]) as pool:
        return pool.submit(function, *arguments).result()


def complaint(root):
    try:
        ownership.require_access(root, "lab")
    except Refused as refusal:
        return str(refusal)
    return ""


def test_lost_and_found_disturbs_nothing(records):
    (records / "lost+found").mkdir(mode=0)
    assert as_master(pillar.for_minion, records, "w1")["cluster"] == "lab"
    assert as_master(pillar.for_minion, records, "web1") is None
    assert as_master(complaint, records) == ""


@pytest.mark.parametrize("name", ["", "lab", "lab/nodes", "lab/keyring.json", "lab/nodes/w1.json"])
def test_a_path_that_the_master_cannot_use_is_named_with_the_cure(records, name):
    (records / name).chmod(0)
    said = as_master(complaint, records)
    assert f"cannot use {records / name}:" in said
    assert "chown -R" in said


def test_what_root_writes_stays_the_masters(tmp_path):
    world = bootstrapped(tmp_path)

    def owners():
        return {path.stat().st_uid for path in world.records.rglob("*")}

    for path in (world.records, *world.records.rglob("*")):
        os.chown(path, MASTER, -1)
    during = []
    world.fleet.after["admin", "drain"] = lambda: during.append(owners())
    world.run("removal", target="w1")
    world.run("reset", confirm="lab")
    assert [*during, owners()] == [{MASTER}, {MASTER}]


def test_a_minion_outside_the_cluster_reads_no_file_of_the_record(records, monkeypatch):
    store = Store(records / "lab")
    stop, clean = ({"key": key, "arguments": {}} for key in ("stop", "clean"))
    store.save_step({"w1": [stop], "gone": [clean]}, "token", 60)
    assert pillar.for_minion(records, "gone")["step"]["actions"] == [clean]
    read, original = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(original(path)))
    assert pillar.for_minion(records, "web1") is None
    assert read == []
