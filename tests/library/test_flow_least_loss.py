"""What a restore keeps, what it asks before it loses, and the way back from an upgrade."""

import pytest

from saltern.backup import catalog
from tests.support import advice, cluster_model
from tests.support.world import World, bootstrapped

OLD = {"etcd": {"version": "3.4.27"}}
NEW = {"kubernetes": {"version": "1.34.3"}, "etcd": {"version": "3.5.21"}}
ALL = {"before": "the snapshot", "last": "acknowledged"}
OFF = {"powered_off": ["m1", "m2"]}


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    world.fleet.data = {"before": "the snapshot"}
    world.taken = world.snapshot().path.name
    world.fleet.data["last"] = "acknowledged"
    return world


def advised(world):
    [problem] = [it for it in world.status()["problems"] if "has no quorum" in it["what"]]
    return problem["command"]


def follow(world, text):
    [(flow, given)] = advice.commands(text)
    return world.run(flow, **given)


def labelled(world, label):
    return catalog.newest(world.store.snapshots, lambda entry: entry.label == label).path.name


def test_what_status_prints_keeps_the_last_acknowledged_write(lab):
    lab.fleet.power_off("m1", "m2")
    assert advice.commands(advised(lab)) == [("restore", {"snapshot": "survivor", **OFF})]
    follow(lab, advised(lab))
    assert (lab.fleet.voters, lab.fleet.data) == (["m3"], ALL)


@pytest.mark.parametrize("off", [(), ("m1",)], ids=str)
def test_members_that_are_only_stopped_are_to_be_started(lab, off):
    for name in ("m1", "m2"):
        lab.fleet.hosts[name].running.remove("etcd")
    lab.fleet.power_off(*off)
    assert advised(lab) == f"salt -L {'m2' if off else 'm1,m2'} service.start etcd"
    assert "newer data on" in lab.refusal("restore", snapshot="latest", powered_off=list(off))


def test_the_survivor_is_the_member_with_the_newest_data(lab):
    lab.fleet.power_off("m1")
    lab.fleet.data["missed"] = "by m1"
    lab.fleet.power_off("m2", "m3")
    for name in ("m1", "m3"):
        lab.fleet.hosts[name].on, lab.fleet.hosts[name].running = True, set()
    assert "the data on m3" in lab.run("restore", snapshot="survivor", powered_off=["m2"]).text
    assert lab.fleet.data == {**ALL, "missed": "by m1"}


def test_a_survivor_that_is_behind_the_latest_snapshot_needs_confirm(lab):
    lab.fleet.power_off("m3")
    lab.fleet.data["missed"] = "by m3"
    lab.snapshot()
    lab.fleet.power_off("m1", "m2")
    lab.fleet.power_on("m3")
    follow(lab, lab.refusal("restore", snapshot="survivor", **OFF))
    assert lab.fleet.data == {**ALL, "missed": "by m3"}


def test_an_older_source_needs_confirm_and_what_it_replaces_can_be_restored(lab):
    lab.fleet.power_off("m1", "m2")
    refusal = lab.refusal("restore", snapshot="latest", **OFF)
    assert "newer data on m3" in refusal
    assert advice.commands(refusal) == [("restore", {"snapshot": "survivor", **OFF})]
    lab.run("restore", snapshot="latest", confirm="lab", **OFF)
    assert lab.fleet.data == {"before": "the snapshot"}
    assert catalog.latest(lab.store.snapshots).path.name == lab.taken
    lab.run("restore", snapshot=labelled(lab, "before-restore"), confirm="lab")
    assert lab.fleet.data == ALL


def test_a_snapshot_of_the_survivor_needs_no_confirm(lab):
    lab.fleet.power_off("m1", "m2")
    lab.snapshot("m3")
    lab.run("restore", snapshot="latest", **OFF)
    assert lab.fleet.data == ALL


def test_with_no_data_left_an_older_snapshot_than_the_latest_needs_confirm(lab):
    lab.snapshot()
    for name in ("m1", "m2", "m3"):
        lab.fleet.wipe(name)
    assert advice.commands(advised(lab)) == [("restore", {"snapshot": "latest"})]
    follow(lab, lab.refusal("restore", snapshot=lab.taken))
    assert lab.fleet.data == ALL


def test_data_that_cannot_be_read_needs_confirm_and_then_stops_no_restore(lab):
    lab.fleet.power_off("m1", "m2")
    lab.fleet.failing = {("m3", "prepare")}
    assert "could not tell" in lab.refusal("restore", snapshot="latest", **OFF)
    result = follow(lab, lab.refusal("restore", snapshot="survivor", **OFF))
    assert "The old data is only in /var/lib/etcd/saltern-restore" in result.text


def test_the_survivor_of_a_restore_that_stopped_midway_is_what_that_saved(lab):
    lab.fleet.failing = {("m3", "restore-swap")}
    assert not lab.attempt("restore", snapshot="latest", confirm="lab").ok
    lab.fleet.failing.clear()
    lab.run("restore", snapshot="survivor")
    assert lab.fleet.data == ALL


@pytest.mark.parametrize(
    ("flow", "given", "edit"),
    [
        ("removal", {"target": "m1"}, {}),
        ("bootstrap", {}, {"nodes": {"s1": {"roles": ["etcd"]}}}),
        ("update", {}, {"api": {"extra_args": {"v": 3}}}),
        ("rotate", {"what": "encryption-key"}, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_restore_takes_every_snapshot_that_a_flow_takes(lab, tmp_path, flow, given, edit):
    before = set(lab.store.snapshots.iterdir())
    lab.edit(**edit).run(flow, **given)
    taken, captured = set(lab.store.snapshots.iterdir()) - before, lab.capture()
    assert taken
    for path in taken:
        world = World.restored(tmp_path / path.name, captured)
        world.run("restore", snapshot=path.name, confirm="lab")
        assert (world.fleet.data, list(cluster_model.outage(world.fleet))) == (ALL, [])


def test_a_snapshot_needs_room_on_the_master(lab):
    lab.fleet.db_size = 10**15
    lab.edit(etcd={"extra_args": {"quota-backend-bytes": "-1"}})
    assert "a snapshot needs 2000000.0 GB" in lab.refusal("update")


def versions(world):
    hosts = [world.fleet.hosts[name] for name in ("m1", "m2", "m3", "w1")]
    names = ("etcd", "apiserver", "scheduler", "kubelet", "kube_proxy")
    return {host.version(name) for host in hosts for name in names if name in host.files}


@pytest.fixture
def upgraded(tmp_path):
    world = bootstrapped(tmp_path, **OLD).edit(**NEW)
    world.fleet.data["before"] = "the upgrade"
    world.fleet.failing = {("m2", "apiserver")}
    assert not world.attempt("update").ok
    world.fleet.failing.clear()
    world.fleet.data["during"] = "the upgrade"
    world.undo = world.run("update").text
    return world


def test_the_command_that_an_upgrade_prints_undoes_it(upgraded):
    for _ in range(6):
        upgraded.snapshot()
    follow(upgraded.edit(**OLD), upgraded.undo)
    assert (versions(upgraded), upgraded.fleet.data) == (
        {"3.4.27", "1.33.4"},
        {"before": "the upgrade"},
    )
    assert upgraded.status()["problems"] == []
    assert not advice.commands(upgraded.run("update").text)


def test_an_undo_that_stopped_is_finished_by_the_same_command(upgraded):
    [(flow, given)] = advice.commands(upgraded.undo)
    upgraded.edit(**OLD).fleet.failing = {("m2", "scheduler")}
    assert not upgraded.attempt(flow, **given).ok
    upgraded.fleet.failing.clear()
    upgraded.run(flow, **given)
    assert versions(upgraded) == {"3.4.27", "1.33.4"}


def test_with_the_pillar_unchanged_the_versions_stay(upgraded):
    assert "first set kubernetes.version" in follow(upgraded, upgraded.undo).text
    assert versions(upgraded) == {"3.5.21", "1.34.3"}


def test_newer_data_is_never_given_to_older_versions(upgraded):
    follow(upgraded.edit(**OLD), upgraded.undo)
    given = {"snapshot": labelled(upgraded, "before-restore"), "confirm": "lab"}
    assert "too new for 3.4.27" in upgraded.refusal("restore", **given)
    upgraded.edit(**NEW).run("restore", **given)
    assert (versions(upgraded), len(upgraded.fleet.data)) == ({"3.5.21", "1.34.3"}, 2)


@pytest.mark.parametrize("in_use", [10**6, 2**23])
def test_a_snapshot_from_a_full_etcd_is_restored(tmp_path, in_use):
    def quota(size):
        return {"etcd": {"extra_args": {"quota-backend-bytes": str(size)}}}

    world = bootstrapped(tmp_path, **quota(2**23))
    world.fleet.db_size, world.fleet.db_size_in_use = 2**23, in_use
    world.fleet.alarms = ["NOSPACE"]
    world.snapshot()
    result = world.attempt("restore", snapshot="latest", confirm="lab")
    assert result.ok == (in_use < 2**23)
    if not result.ok:
        follow(world.edit(**quota(2**25)), result.text)
    assert (world.fleet.alarms, world.status()["healthy"]) == ([], True)


def test_a_survivor_is_saved_anew_if_what_an_earlier_run_saved_is_gone(lab):
    lab.fleet.data["last"] = "acknowledged"
    lab.fleet.power_off("m1", "m2")
    given = {"snapshot": "survivor", "powered_off": ["m1", "m2"]}
    lab.fleet.failing = {("m3", "restore-swap")}
    assert not lab.attempt("restore", **given).ok
    lab.fleet.failing.clear()
    for path in lab.store.snapshots.glob("*survivor*"):
        path.unlink()
    lab.run("restore", **given)
    assert lab.fleet.data["last"] == "acknowledged"
