"""Snapshots on the master: how they travel, how they are kept, and what is refused."""

import contextlib
import errno
import io
import json
import os
import random
import shutil
import stat
import subprocess
import zipfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from saltern.backup import archive, catalog
from saltern.backup.download import SnapshotDownloader
from saltern.common import chunks, encryption
from saltern.common.errors import Refused, SalternError
from saltern.node.etcd.snapshot import Damaged
from saltern.record import lock, migrations, sealing
from tests.support import advice
from tests.support.fleet import StandInFleet
from tests.support.released import format3
from tests.support.world import World, bootstrapped


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    shutil.rmtree(world.store.snapshots)
    world.fleet.data = {"noise": random.Random(0).randbytes(1_500_000).hex(), "s": "plain-secret"}
    return world


def kept(world):
    return sorted(world.store.snapshots.iterdir())


def test_a_snapshot_holds_the_database_the_record_and_the_history(lab):
    taken = lab.snapshot()
    found = lab.opened(taken.path)
    assert found.record == lab.store.load()
    assert [it["flow"] for it in found.history.values()] == ["bootstrap"]
    command = ["age", "--decrypt", "--identity", lab.export_key(), taken.path]
    opened = subprocess.run(command, capture_output=True, check=True).stdout
    assert (b"PRIVATE KEY" in opened, b"PRIVATE KEY" in taken.path.read_bytes()) == (True, False)
    with zipfile.ZipFile(io.BytesIO(opened)) as plain:
        assert json.loads(plain.read("etcd.db")[:-32])[0] == lab.fleet.data
    assert stat.S_IMODE(taken.path.stat().st_mode) == 0o600
    assert kept(lab) == [taken.path]
    assert not any(host.outgoing for host in lab.fleet.hosts.values())
    assert taken.manifest.member != next(
        s.name for s in lab.fleet.seats if s.id == lab.fleet.leader
    )


def test_every_piece_fits_in_an_event_and_stays_out_of_the_job_cache(lab, monkeypatch):
    sent, piece = [], StandInFleet._piece
    monkeypatch.setattr(
        StandInFleet, "_piece", lambda *a, **k: sent.append(piece(*a, **k)) or sent[-1]
    )
    lab.snapshot()
    assert len(sent) > 2
    assert max(map(len, sent)) < 1_000_000
    assert all(call.bulky for _, call in lab.fleet.calls if call.function.endswith(".piece"))


def test_only_its_reader_opens_what_is_sealed():
    reader = encryption.Reader()
    encrypted = encryption.encrypt(reader.address, b"plain-secret")
    assert b"plain-secret" not in encrypted
    assert encrypted != encryption.encrypt(reader.address, b"plain-secret")
    assert reader.open(encrypted) == b"plain-secret"
    flipped = (
        encrypted[:at] + bytes([encrypted[at] ^ 1]) + encrypted[at + 1 :]
        for at in range(len(encrypted))
    )
    for opener, text in [
        (encryption.Reader(), encrypted),
        (reader, b""),
        *((reader, it) for it in flipped),
    ]:
        with pytest.raises(SalternError, match="altered"):
            opener.open(text)


@pytest.mark.parametrize(
    "content",
    [bytes(20_000_000), random.Random(1).randbytes(2_000_001)],
    ids=["empty pages", "noise"],
)
def test_pieces_are_bounded_packed_and_unpacked(content):
    file, parts = io.BytesIO(content), []
    while file.tell() < len(content):
        piece = chunks.cut(file, chunks.FOR_EVENTS)
        assert len(piece) <= chunks.FOR_EVENTS + 100
        parts.append(chunks.unpack(piece))
    assert len(parts) > 2
    assert b"".join(parts) == content
    with pytest.raises(SalternError, match="cut short"):
        chunks.unpack(piece[:-3])


def test_the_newest_are_kept_and_the_operators_own_files_are_left(lab):
    lab.edit(snapshots={"keep": 2})
    first = lab.snapshot().path
    own = first.with_name("before-the-move.zip")
    own.write_bytes(first.read_bytes())
    abandoned = first.with_name(".partial-abc")
    abandoned.touch()
    newest = [lab.snapshot().path for _ in range(2)]
    assert kept(lab) == [own, *newest]


def test_a_file_from_the_future_does_not_push_out_the_good_one(lab):
    lab.edit(snapshots={"keep": 1}).store.snapshots.mkdir()
    (future := lab.store.snapshots / "lab-29990101T000000.000000Z.zip.age").write_text("junk")
    taken = lab.snapshot()
    assert kept(lab) == [taken.path, future]
    assert catalog.latest(lab.store.snapshots).path == taken.path


def test_a_year_of_snapshots_is_thinned_by_age(tmp_path):
    start, ages = datetime(2025, 1, 1, tzinfo=timezone.utc), []
    upgrade = catalog.path_for(tmp_path, "lab", start + timedelta(hours=1), "before-upgrade")
    upgrade.touch()
    for now in (start + timedelta(hours=6 * number) for number in range(4 * 365)):
        (path := catalog.path_for(tmp_path, "lab", now)).touch()
        catalog.prune(path, keep=5)
        ages = [(now - entry.taken).days for entry in catalog.newest_first(tmp_path)]
        assert len(ages) <= 23
        if (now - start).days > 14:
            assert {*range(7)} <= {*ages}
            assert any(7 <= age < 14 for age in ages)
    assert upgrade.exists()
    assert any(150 < age < 190 for age in ages)


def test_a_clock_that_jumps_ahead_costs_no_history(tmp_path):
    start = datetime(2025, 1, 1, tzinfo=timezone.utc)
    for days in (*range(7), 340):
        (path := catalog.path_for(tmp_path, "lab", start + timedelta(days))).touch()
        catalog.prune(path, keep=1)
    assert len(list(tmp_path.iterdir())) == 8


def test_an_earlier_releases_snapshots_are_sealed_once_the_key_is_exported(tmp_path):
    world = format3.load("idle", tmp_path)
    [clear] = kept(world)
    first = world.snapshot().path
    assert clear.exists()
    key = world.export_key()
    world.snapshot()
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in kept(world))
    assert archive.Reader(sealing.read_keys(Path(key)), tmp_path).read(first)
    world.run("restore", snapshot=clear.name, confirm="lab")
    assert world.fleet.data == {"before": "the snapshot"}


def test_a_full_disk_loses_no_earlier_snapshot(lab, monkeypatch):
    lab.edit(snapshots={"keep": 1})
    earlier = lab.snapshot().path

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SalternError, match="No space left on device"):
        lab.snapshot()
    assert kept(lab) == [earlier]
    assert lab.opened(earlier).manifest.cluster == "lab"


def test_a_database_that_is_not_the_one_announced_is_not_kept(lab, monkeypatch):
    piece = StandInFleet._piece

    def rotting(fleet, host, offset, reader):
        host.outgoing = b"x" + host.outgoing[1:]
        return piece(fleet, host, offset, reader)

    monkeypatch.setattr(StandInFleet, "_piece", rotting)
    with pytest.raises(Damaged, match="does not match the SHA-256"):
        lab.snapshot()
    assert kept(lab) == []


def test_another_voter_stands_in_for_one_that_fails(lab):
    lab.fleet.failing = {("m2", "prepare"), ("m3", "prepare")}
    assert lab.snapshot().manifest.member == "m1"
    lab.fleet.failing.add(("m1", "prepare"))
    with pytest.raises(SalternError, match=r"(?s)No snapshot was taken.*m2: .*m3: .*m1: "):
        lab.snapshot()


def test_without_quorum_a_member_has_to_be_named(lab):
    lab.fleet.power_off("m1", "m2")
    with pytest.raises(Refused, match=r"salt-run saltern\.snapshot member=m3"):
        lab.snapshot()
    with pytest.raises(Refused, match="Choose among m3"):
        lab.snapshot("w1")
    assert lab.snapshot("m3").manifest.member == "m3"


def test_no_flow_holds_up_a_snapshot_but_another_snapshot_does(lab):
    master = lab.master()
    with lock.held(master.lock_of(lab.pillar), "update"):
        assert lab.snapshot().path.exists()
    with (
        lock.held(SnapshotDownloader.on(master, lab.pillar).lock_file, "snapshot"),
        pytest.raises(Refused),
    ):
        lab.snapshot()


def test_there_is_no_snapshot_of_no_cluster(tmp_path):
    with pytest.raises(Refused, match="no record of a cluster named lab"):
        World(tmp_path).snapshot()
    assert not (tmp_path / "records").exists()


@pytest.mark.parametrize("is_sealed", [True, False])
def test_no_cut_or_flipped_byte_passes_for_a_snapshot_of_something_else(tmp_path, is_sealed):
    world = bootstrapped(tmp_path) if is_sealed else format3.load("idle", tmp_path)
    taken = world.opened(max(kept(world)))
    whole, copy, chance = taken.path.read_bytes(), tmp_path / "copy", random.Random(0)
    ends = [*range(0, 200, 7), *range(len(whole) - 300, len(whole), 5)]
    for at in [*chance.sample(range(len(whole)), 25), *ends]:
        copy.write_bytes(whole[:at])
        with pytest.raises(Damaged):
            world.opened(copy)
        copy.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            found = world.opened(copy)
        except (Damaged, sealing.WrongKey):
            continue
        assert not is_sealed  # a zip's own dates
        assert (found.manifest, found.record) == (taken.manifest, taken.record)


def rezipped(path, target, changes):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name, bytes)(old.read(name)))
    return str(target)


def with_fields(**fields):
    return lambda text: json.dumps({**json.loads(text), **fields})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"manifest.json": lambda text: text + b" " * 2**25}, "manifest.json expands to"),
        ({"record.json": lambda _: b"[" * 10**6}, "recursion"),
        ({"manifest.json": with_fields(revision=None)}, "its revision is not"),
        ({"manifest.json": with_fields(size=1)}, "does not hold what its manifest says"),
        ({"history.json": lambda _: b'{"1": {"flow": null}}'}, "its flow is no str"),
    ],
    ids=["bomb", "nested", "null", "size", "history"],
)
def test_a_damaged_snapshot_is_named_with_the_way_on(tmp_path, changes, cause):
    world = format3.load("idle", tmp_path)
    [whole] = kept(world)
    assert world.opened(rezipped(whole, tmp_path / "same.zip", {}))
    damaged = rezipped(whole, tmp_path / "damaged.zip", changes)
    refusal = world.refusal("restore", snapshot=damaged, confirm="lab")
    assert cause in refusal
    [(flow, given)] = advice.commands(refusal)
    assert whole.name in world.flow(flow, **given).preview().headline


def test_bit_rot_in_a_compressed_snapshot_is_damage(tmp_path):
    world = format3.load("idle", tmp_path)
    path = Path(rezipped(*kept(world), tmp_path / "copy.zip", {}))
    whole = path.read_bytes()
    for at in range(45, 450, 15):
        path.write_bytes(
            whole[:at] + bytes(it ^ 0xFF for it in whole[at : at + 4]) + whole[at + 4 :]
        )
        with contextlib.suppress(Damaged):
            assert world.opened(path).record == world.opened(*kept(world)).record


@pytest.mark.parametrize(
    "manifest",
    [
        {"format": archive.FORMAT + 1},
        {"format": archive.FORMAT, "record_format": migrations.FORMAT + 1},
    ],
)
def test_a_later_format_asks_for_an_upgrade(tmp_path, manifest):
    with zipfile.ZipFile(tmp_path / "later.zip", "w") as later:
        later.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(Refused, match="Upgrade Saltern"):
        archive.Reader([], tmp_path).read(tmp_path / "later.zip")
