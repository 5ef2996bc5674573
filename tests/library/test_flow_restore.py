"""Restore and reset, on the stand-in fleet."""

import shutil
from itertools import product

import pytest

from saltern.record import pillar as node_pillar
from tests.support.world import World, bootstrapped

MEMBERS = ["m1", "m2", "m3"]


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    world.fleet.data = {"before": "kept"}
    world.taken = world.snapshot().path
    world.fleet.data["after"] = "undone"
    return world


@pytest.fixture
def copy(lab, tmp_path):
    """A snapshot and the recovery key, which were copied off the master before it was lost."""
    path = shutil.copy(lab.taken, tmp_path / "copy.zip.age")
    return {"snapshot": str(path), "key": lab.lose_master()}


@pytest.fixture
def old(tmp_path):
    """With a snapshot whose record has no serial number, like those of release 0.1.0."""
    world = bootstrapped(tmp_path).drop_copies()
    world.fleet.data = {"before": "kept"}
    world.taken = world.snapshot().path
    return world


def lose_old_record(world):
    (world.drop_copies().store.directory / "cluster.json").unlink()
    return world.taken.name


def assert_settled(world):
    assert [it["what"] for it in world.status()["problems"] if it["severity"] == "error"] == []
    assert world.flow("update").preview().steps == []


def test_two_wiped_members_are_rebuilt_and_the_old_data_is_set_aside(lab):
    old, before = lab.fleet.hosts["m3"].etcd_data, lab.starts()
    lab.fleet.wipe("m1")
    lab.fleet.wipe("m2")
    assert 'saltern.orch.restore pillar=\'{"snapshot": "survivor"}\'' in lab.refusal("update")
    lab.run("restore", snapshot="latest", confirm="lab")
    assert (lab.fleet.voters, lab.fleet.data) == (MEMBERS, {"before": "kept"})
    assert lab.fleet.hosts["m3"].set_aside == [old]
    assert set(lab.starts()["w1"] - before["w1"]) == {"kubelet", "kube-proxy"}
    assert set(lab.starts()["m3"] - before["m3"]) == {
        *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
        *("kubelet", "kube-proxy"),
    }
    assert f"Restore {lab.taken.name}, taken " in "".join(lab.said)
    assert_settled(lab)


def test_a_cluster_with_quorum_needs_its_name(lab):
    assert '"confirm": "lab"' in lab.refusal("restore", snapshot="latest")
    assert "this is cluster lab" in lab.refusal("restore", snapshot="latest", confirm="prod")
    lab.run("restore", snapshot=lab.taken.name, confirm="lab")
    assert lab.fleet.data == {"before": "kept"}


def test_a_preview_changes_nothing_even_with_the_record_gone(lab, copy):
    plan = lab.flow("restore", **copy, confirm="lab").preview()
    assert "stop the control plane and etcd" in plan.render()
    assert not lab.records.exists()


def test_a_damaged_latest_is_refused_and_the_one_before_is_offered(lab):
    latest = lab.snapshot().path
    latest.write_bytes(latest.read_bytes()[:-100])
    message = lab.refusal("restore", snapshot="latest", confirm="lab")
    assert "cut short" in message
    assert f'"snapshot": "{lab.taken.name}"' in message
    assert "No such file" in lab.refusal("restore", snapshot="nothing.zip", confirm="lab")


@pytest.mark.parametrize("name", ["lab", "other"])
@pytest.mark.parametrize("has_record", [True, False])
def test_another_clusters_snapshot_is_refused(lab, tmp_path, name, has_record):
    other = World(tmp_path / "other").edit(name=name)
    other.run("bootstrap")
    if not has_record:
        shutil.rmtree(lab.store.directory)
    theirs = {"snapshot": str(other.snapshot().path)}
    with_key = {**theirs, "key": other.export_key()}
    for given, how in product((theirs, with_key), ({"confirm": "lab"}, {"record_only": True})):
        message = lab.refusal("restore", **given, **how)
        assert "Name one of this cluster's" in message


def test_a_member_that_fails_to_unpack_stops_it_with_the_cluster_running(lab):
    lab.fleet.failing.add(("m2", "restore-unpack"))
    assert not lab.attempt("restore", snapshot="latest", confirm="lab").ok
    assert lab.fleet.api_works(lab.fleet.hosts["admin"])
    assert "after" in lab.fleet.data
    # Nothing was stopped, so there is nothing that has to be finished.
    lab.run("update")


def test_silent_members_must_be_named_and_then_leave_the_cluster(lab):
    lab.fleet.power_off("m1", "m2", "w2")
    assert '"powered_off": ["m1", "m2"]' in lab.refusal("restore", snapshot="latest")
    assert "but it answers" in lab.refusal("restore", snapshot="latest", powered_off=MEMBERS)
    assert "no node" in lab.refusal("restore", snapshot="latest", powered_off=["m*"])
    text = lab.run("restore", snapshot="survivor", powered_off=["m1", "m2"]).text
    assert "No answer from w2" in text
    assert "delete m1; delete m2" in text
    assert (lab.fleet.voters, sorted(lab.fleet.nodes)) == (["m3"], ["m3", "w1", "w2"])

    lab.fleet.power_on("m1", "w2")
    lab.run("removal", target="m1")
    lab.run("bootstrap", target="m1")
    assert lab.fleet.voters == ["m1", "m3"]


def test_a_host_whose_etcd_answers_is_not_powered_off(lab):
    lab.fleet.hosts["m1"].minion_up = False
    assert "its etcd answers" in lab.refusal("reset", confirm="lab", powered_off=["m1"])


def test_some_member_has_to_be_left(lab):
    lab.fleet.power_off(*MEMBERS)
    assert "no node with the etcd role" in lab.refusal(
        "restore", snapshot="latest", powered_off=MEMBERS
    )


def test_nodes_stay_as_they_are_now_and_not_as_the_snapshot_has_them(lab):
    lab.run("removal", target="m1")
    lab.run("restore", snapshot=lab.taken.name, confirm="lab")
    assert lab.fleet.voters == ["m2", "m3", "s1"]
    assert sorted(lab.fleet.nodes) == ["m2", "m3", "s1", "w1", "w2"]
    assert ("s1", "clean") in lab.fleet.log
    assert_settled(lab)


def test_an_unfinished_removal_does_not_block_it_and_its_replacement_is_stopped(lab):
    lab.fleet.failing = {("admin", "drain")}
    assert not lab.attempt("removal", target="m1").ok
    lab.fleet.failing.clear()
    lab.run("restore", snapshot="latest", confirm="lab")
    assert (lab.fleet.voters, lab.state.unfinished) == (MEMBERS, {})
    assert lab.fleet.hosts["s1"].etcd_data
    lab.run("removal", target="s1")
    assert_settled(lab)


def test_a_member_that_an_old_snapshots_record_does_not_know_stays_a_member(old):
    old.run("removal", target="m1")
    assert "s1 runs as" in old.run("restore", snapshot=lose_old_record(old), confirm="lab").text
    assert (old.fleet.voters, old.fleet.data) == (["m2", "m3", "s1"], {"before": "kept"})
    old.run("update")
    assert_settled(old)


def test_such_a_member_is_stopped_when_no_other_can_vouch_for_it(old):
    old.run("removal", target="m1")
    name = lose_old_record(old)
    old.fleet.wipe("m2")
    old.fleet.wipe("m3")
    assert "This removes s1" in old.run("restore", snapshot=name, confirm="lab").text
    assert old.fleet.voters == MEMBERS
    old.run("removal", target="s1")
    assert_settled(old)


def test_a_member_that_only_an_old_snapshots_record_knows_is_stopped(old):
    old.fleet.power_off("m1")
    old.run("removal", target="m1")
    old.edit(nodes={"m1": None}).fleet.power_on("m1")
    old.run("restore", snapshot=lose_old_record(old), confirm="lab")
    assert (old.fleet.voters, list(old.state.removed)) == (["m2", "m3", "s1"], ["m1"])


def test_a_rerun_keeps_what_was_written_since_the_data_was_replaced(lab):
    lab.fleet.failing = {("admin", "verify-pods")}
    assert not lab.attempt("restore", snapshot="latest", confirm="lab").ok
    lab.fleet.failing.clear()
    lab.fleet.data["since"] = "kept"
    lab.run("restore", snapshot="latest", confirm="lab")
    assert lab.fleet.data == {"before": "kept", "since": "kept"}


def test_everything_comes_back_from_one_file(lab, copy):
    for name in list(lab.fleet.hosts):
        lab.fleet.wipe(name)
    assert "only the record would not help" in lab.refusal("restore", **copy, record_only=True)
    lab.run("restore", **copy)
    assert (lab.fleet.voters, lab.fleet.data) == (MEMBERS, {"before": "kept"})
    assert_settled(lab)


@pytest.mark.parametrize(
    ("version", "bumps"), [("3.4.23", False), ("3.4.27", True), ("3.5.9", False), ("3.5.10", True)]
)
def test_the_revision_is_bumped_where_etcd_can(tmp_path, version, bumps):
    world = bootstrapped(tmp_path, etcd={"version": version})
    world.snapshot()
    plan = world.flow("restore", snapshot="latest", confirm="lab").preview()
    [[unpack]] = [step.work["m1"] for step in plan.steps if "unpack" in step.title]
    assert bool(unpack.least_revision) == bumps
    assert ("too old to bump" in plan.render()) != bumps


@pytest.mark.parametrize("admin_too", [False, True])
def test_the_record_alone_comes_back_and_no_node_restarts(lab, copy, admin_too):
    if admin_too:
        lab.fleet.wipe("admin")
    before = lab.starts()
    assert '"record_only": true' in lab.refusal("update")
    lab.run("restore", **copy, record_only=True)
    assert "after" in lab.fleet.data
    assert {**lab.starts(), "admin": None} == {**before, "admin": None}
    assert [it["flow"] for it in lab.store.history().values()] == ["bootstrap", "restore"]
    assert_settled(lab)


def test_a_damaged_record_is_set_aside_and_a_whole_one_stays(lab):
    lab.run("removal", target="w2")
    lab.run("restore", snapshot=lab.taken.name, record_only=True, confirm="lab")
    assert "w2" not in lab.state.nodes
    (lab.store.directory / "keyring.json").write_text("ruined")
    lab.run("restore", snapshot=lab.taken.name, record_only=True)
    assert "w2" not in lab.state.nodes
    assert [it.read_text() for it in lab.store.directory.glob("replaced/*/keyring.json")] == [
        "ruined"
    ]


def test_between_two_old_records_only_confirm_chooses_the_snapshots(old):
    old.run("removal", target="w2")
    given = {"snapshot": old.taken.name, "record_only": True}
    assert "record is intact, so it stays" in old.drop_copies().run("restore", **given).text
    assert "w2" not in old.state.nodes
    assert not old.drop_copies().flow("restore", **given, confirm="lab").preview().begin.removed


def test_an_old_record_from_before_a_replacement_is_brought_up_to_date(old):
    old.run("removal", target="m1")
    starts = old.starts()
    old.run("restore", snapshot=lose_old_record(old), record_only=True)
    assert (old.starts(), list(old.state.removed)) == (starts, ["m1"])
    assert old.state.nodes["s1"].node.roles == {"control-plane", "etcd"}


def test_an_old_record_that_lacks_a_member_is_no_success_and_a_newer_one_replaces_it(old):
    old.run("removal", target="m1")
    newer = old.snapshot().path.name
    name = lose_old_record(old)
    outcome = old.edit(nodes={"s1": None}).attempt("restore", snapshot=name, record_only=True)
    assert not outcome.ok
    assert "etcd's members are not those of the record" in outcome.text
    old.edit().run("restore", snapshot=newer, record_only=True, confirm="lab")
    assert_settled(old)


def test_the_record_comes_back_without_a_quorum(lab, copy):
    lab.fleet.power_off("m1", "m2")
    assert "etcd has no quorum" in lab.attempt("restore", **copy, record_only=True).text
    lab.fleet.power_on("m1", "m2")
    lab.run("update")
    assert lab.state.unfinished == {}


def test_a_reset_needs_the_name_and_every_node(lab):
    assert '"confirm": "lab"' in lab.refusal("reset")
    assert "this is cluster lab" in lab.refusal("reset", confirm="true")
    lab.fleet.power_off("w1")
    assert '"powered_off": ["w1"]' in lab.refusal("reset", confirm="lab")
    assert (
        "reinstall before using again: w1"
        in lab.run("reset", confirm="lab", powered_off=["w1"]).text
    )


def test_a_reset_archives_the_record_with_a_last_snapshot_and_bootstrap_works_again(lab):
    old = lab.state.id
    lab.fleet.power_off("w2")
    lab.run("removal", target="w2")
    lab.fleet.power_on("w2")
    text = lab.run("reset", confirm="lab").text
    [kept] = (lab.records / ".archive").iterdir()
    assert str(kept) in text
    last = lab.opened(max((kept / "snapshots").iterdir()))
    assert last.path.name != lab.taken.name
    assert last.record.state.id == old
    assert not any(it.files or it.enabled or it.etcd_data for it in lab.fleet.hosts.values())
    assert node_pillar.for_minion(lab.records, "m1") is None

    lab.run("reset", confirm="lab")
    assert {path.name for path in lab.records.iterdir()} == {".archive", ".keys"}
    lab.run("bootstrap")
    lab.export_key()
    assert lab.state.id != old
    assert_settled(lab)


def test_a_reset_that_gets_no_last_snapshot_deletes_nothing(lab):
    lab.fleet.failing = {(name, "prepare") for name in MEMBERS}
    assert not lab.attempt("reset", confirm="lab").ok
    assert lab.fleet.log == []
    lab.run("update")


def test_a_reset_is_undone_from_its_last_snapshot(lab):
    lab.run("reset", confirm="lab")
    lab.run("restore", snapshot=str(max(lab.records.glob(".archive/*/snapshots/*"))))
    assert "after" in lab.fleet.data
    assert_settled(lab)
