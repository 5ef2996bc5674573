"""Today's flows on what earlier releases left behind: their records, snapshots and hosts."""

import json
import os
import re
import shutil

import pytest

from saltern import config
from saltern.common.errors import Refused
from saltern.node.host import stamps
from tests.support import advice
from tests.support.clusters import merged
from tests.support.outcomes import holding
from tests.support.released import RELEASES, format3

MEMBERS = ["m1", "m2", "m3"]
IN_SNAPSHOT = {"before": "the snapshot"}
WRITTEN = {**IN_SNAPSHOT, "after": "the snapshot"}
UNREADABLE = re.compile(r"(?i)damage|\bformat\b|cannot be read|upgrade saltern|no record")
COMMANDS = [
    ("bootstrap", {}),
    ("update", {}),
    ("removal", {"target": "m1", "replacement": "s1"}),
    ("removal", {"target": "m3", "shrink": True}),
    ("restore", {"snapshot": "latest", "confirm": "lab"}),
    ("restore", {"snapshot": "latest", "record_only": True}),
    ("reset", {"confirm": "lab"}),
    ("renew", {}),
    ("defrag", {}),
    ("rotate", {"what": "encryption-key"}),
]
EVERY_FIXTURE = [(it, name) for it in RELEASES for name in (*it.idle, *it.stopped)]


@pytest.fixture(params=RELEASES, ids=str)
def release(request):
    return request.param


@pytest.fixture
def idle(release, tmp_path):
    return release.load("idle", tmp_path)


def assert_healthy(world, voters):
    world.export_key()
    status = world.status()
    assert [it["what"] for it in status["problems"] if it["severity"] == "error"] == []
    assert (status["healthy"], status["unfinished"]) == (True, [])
    assert (world.fleet.voters, world.fleet.learners) == (voters, [])


def assert_gone(world):
    assert [name for name, host in world.fleet.hosts.items() if host.files or host.running] == []
    assert [name for name in world.on_disk() if name.startswith("lab/")] == []


def shape(value, path="status"):
    """Every key at every depth, with the type of its value."""
    found = {(path, type(value).__name__)}
    if isinstance(value, dict):
        found.update(*(shape(inner, f"{path}.{key}") for key, inner in value.items()))
    elif isinstance(value, list):
        found.update(*(shape(inner, f"{path}[]") for inner in value))
    return found


@pytest.mark.parametrize(("release", "name"), EVERY_FIXTURE, ids=str)
def test_status_reads_the_record_and_changes_nothing(release, tmp_path, name):
    world = release.load(name, tmp_path)
    status = world.status()
    assert {"admin", "m2", "m3", "w1"} <= status["nodes"].keys()
    assert "m1" in status["nodes"] or name == "rotated"
    assert len(status["unfinished"]) == (name in release.stopped)
    assert not [it for it in status["problems"] if UNREADABLE.search(it["what"])]
    assert world.on_disk() == release.read(name)["files"]


@pytest.mark.parametrize(("release", "name"), EVERY_FIXTURE, ids=str)
def test_every_flow_opens_the_record_and_its_preview_changes_nothing(release, tmp_path, name):
    world = release.load(name, tmp_path)
    files, refusals = world.on_disk(), []
    for flow, given in COMMANDS:
        try:
            assert "lab" in world.flow(flow, **given).preview().render()
        except Refused as refusal:
            # The directory is named after this test, and must not count as a reason.
            refusals.append(f"{flow}: {refusal}".replace(str(tmp_path), ""))
        assert (world.on_disk(), world.fleet.log) == (files, []), flow
    assert [it for it in refusals if UNREADABLE.search(it)] == []
    assert len(refusals) < len(COMMANDS)


@pytest.mark.parametrize(
    ("name", "voters", "data"),
    [
        ("first-bootstrap", MEMBERS, {}),
        ("adding-a-member", [*MEMBERS, "s1"], WRITTEN),
        ("update", MEMBERS, WRITTEN),
        ("update-with-reboot", MEMBERS, WRITTEN),
        ("removal-of-healthy", ["m2", "m3", "s1"], WRITTEN),
        ("removal-of-dead", ["m2", "m3", "s1"], WRITTEN),
        ("restore", MEMBERS, IN_SNAPSHOT),
    ],
)
def test_the_same_command_finishes_a_stopped_flow(release, tmp_path, name, voters, data):
    world = release.load(name, tmp_path)
    flow, given = release.read(name)["stopped"]
    world.run(flow, **given)
    assert_healthy(world, voters)
    assert world.fleet.data == data


def test_a_stopped_round_of_reboots_reboots_each_node_once(release, tmp_path):
    world = release.load("update-with-reboot", tmp_path)
    flow, given = release.read("update-with-reboot")["stopped"]
    world.run(flow, **given)
    assert [world.fleet.hosts[name].boots for name in (*MEMBERS, "w1")] == [1, 1, 1, 1]


def test_the_same_command_finishes_a_stopped_reset(release, tmp_path):
    world = release.load("reset", tmp_path)
    flow, given = release.read("reset")["stopped"]
    world.run(flow, **given)
    assert_gone(world)
    world.run("bootstrap")
    assert_healthy(world, MEMBERS)


def test_bootstrap_restarts_nothing(idle):
    starts = idle.starts()
    idle.run("bootstrap")
    assert idle.starts() == starts
    assert_healthy(idle, MEMBERS)


def test_a_dead_node_is_replaced_with_no_update_first(idle):
    starts = idle.starts()
    idle.fleet.power_off("m1")
    idle.run("removal", target="m1")
    assert [it for it in MEMBERS if idle.starts()[it]["etcd"] != starts[it]["etcd"]] == []
    assert idle.fleet.data == WRITTEN
    assert_healthy(idle, ["m2", "m3", "s1"])


def test_the_old_snapshot_is_restored(idle):
    idle.fleet.wipe("m1")
    idle.fleet.wipe("m2")
    idle.run("restore", snapshot="latest", confirm="lab")
    assert idle.fleet.data == IN_SNAPSHOT
    assert_healthy(idle, MEMBERS)


@pytest.mark.parametrize(
    ("how", "data"), [({"confirm": "lab"}, IN_SNAPSHOT), ({"record_only": True}, WRITTEN)]
)
def test_the_old_snapshot_brings_back_a_deleted_record(idle, tmp_path, how, data):
    [snapshot] = idle.records.glob("lab/snapshots/*.zip")
    copy = shutil.copy(snapshot, tmp_path / "copy.zip")
    shutil.rmtree(idle.records)
    idle.run("restore", snapshot=str(copy), **how)
    assert idle.fleet.data == data
    assert_healthy(idle, MEMBERS)


def keys_of(world):
    keyring = world.store.keyring()
    etcd = keyring.authorities["etcd"].certificate
    return etcd, keyring.service_account_key, keyring.encryption_key


def test_the_same_command_finishes_a_stopped_rotation(tmp_path):
    old = keys_of(format3.load("idle", tmp_path / "before"))
    world = format3.load("rotation", tmp_path)
    assert all(holding(world, key) for key in old)
    [(flow, given)] = advice.commands(world.refusal("update"))
    world.run(flow, **given)
    assert not any(holding(world, key) for key in old)
    assert_healthy(world, MEMBERS)


@pytest.mark.parametrize(
    ("choose", "data"), [(min, IN_SNAPSHOT), (max, {**WRITTEN, "rotated": "the keys"})]
)
def test_snapshots_from_before_and_after_a_removal_and_a_rotation_restore(tmp_path, choose, data):
    *_, old_encryption_key = keys_of(format3.load("idle", tmp_path / "before"))
    world = format3.load("rotated", tmp_path)
    world.run("restore", snapshot=choose(world.store.snapshots.iterdir()).name, confirm="lab")
    assert world.fleet.data == data
    assert bool(holding(world, old_encryption_key)) == (choose is min)
    assert "m1" in world.state.removed
    assert_healthy(world, ["m2", "m3", "s1"])


@pytest.mark.parametrize(
    ("name", "voters"), [("rotated", ["m2", "m3", "s1"]), ("adopted", MEMBERS)]
)
def test_a_rotated_or_adopted_cluster_gets_its_record_back(tmp_path, name, voters):
    world = format3.load(name, tmp_path)
    keys, starts = keys_of(world), world.starts()
    copy = shutil.copy(max(world.store.snapshots.iterdir()), tmp_path / "copy.zip")
    shutil.rmtree(world.records)
    world.run("restore", snapshot=str(copy), record_only=True)
    assert (keys_of(world), world.starts()) == (keys, starts)
    assert_healthy(world, voters)


def test_an_adopted_cluster_replaces_a_dead_node_with_no_update_first(tmp_path):
    world = format3.load("adopted", tmp_path)
    world.fleet.hosts["s1"].running.add("containerd")  # the site's own, as on the other nodes
    world.fleet.power_off("m1")
    world.run("removal", target="m1", replacement="s1")
    assert world.fleet.data == WRITTEN
    assert_healthy(world, ["m2", "m3", "s1"])


def test_an_update_rolls_out_a_new_version(release, idle):
    pillar = merged(release.read("idle")["pillar"], {"kubernetes": {"version": "1.34.3"}})
    idle.use(config.load(pillar)).run("update")
    assert all("1.34.3" in idle.fleet.hosts[name].everything() for name in (*MEMBERS, "w1"))
    assert idle.status()["pending"] == []
    assert_healthy(idle, MEMBERS)


def test_a_reset_leaves_nothing(idle):
    idle.run("reset", confirm="lab")
    assert_gone(idle)


def test_status_keeps_every_key_and_its_type(release, idle):
    old = json.loads((release.directory / "status.json").read_text())
    assert shape(old) - shape(json.loads(json.dumps(idle.status()))) == set()


def test_the_owner_file_names_the_same_cluster_after_an_update(release, idle):
    old = json.loads((release.directory / "owner.json").read_text())
    idle.run("update")
    files = idle.fleet.hosts["m1"].files["host"]
    [new] = [json.loads(text) for path, text in files.items() if path.endswith("/owner.json")]
    assert (new["cluster"], new["id"]) == (old["cluster"], old["id"])


def test_an_old_stamp_still_vouches_for_its_files(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small, large = tmp_path / "etcd.service", tmp_path / "etcd"
    small.write_text("[Service]\n")
    small.chmod(0o644)
    large.write_bytes(bytes(2 << 20))
    large.chmod(0o755)
    os.utime(large, (1_700_000_000, 1_700_000_000))
    stamp = stamps.read(release.directory, "stamp")
    assert (stamp.revision, stamp.drifted()) == ("r1", [])
    small.write_text("[Unit]\n")
    assert stamp.drifted() == ["etcd.service"]
