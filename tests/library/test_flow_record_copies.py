"""The nodes' copies of the record, and the recovery key that opens them."""

import gzip
import io
import json
import shutil
import stat
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from saltern.common import atomic
from saltern.common.errors import InvalidInput, SalternError
from saltern.node.host import record_copy
from saltern.record import copies, sealing
from saltern.record import pillar as node_pillar
from saltern.reports import recovery_key
from tests.support import advice, cluster_model
from tests.support.clusters import cluster
from tests.support.kubeadm import KubeadmWorld
from tests.support.outcomes import holding
from tests.support.released import format3
from tests.support.world import World, bootstrapped

KEEP = "saltern_host.keep_record"
SPARE = {"s2": {"address": "192.0.2.32", "roles": []}}
VIRTUAL_IP = {"nodes": SPARE, "api": {"virtual_ip": "192.0.2.100"}}
COMMANDS = [
    ("update", {}),
    ("bootstrap", {}),
    ("removal", {"target": "w1"}),
    ("restore", {"snapshot": "latest", "confirm": "lab"}),
    ("restore", {"snapshot": "latest", "record_only": True}),
    ("reset", {"confirm": "lab"}),
]


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path, nodes=SPARE)


def put_back(world, files):
    """An older copy of the cluster's directory, or none. The snapshots stay."""
    for path in world.store.directory.iterdir():
        if path != world.store.snapshots:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, content in files.items():
        if name.startswith("lab/"):
            atomic.write(world.records / name, content)
    return world


def copy_on(world, node, keys=None):
    label, sealed = record_copy.split(world.fleet.hosts[node].record)
    return copies.unpack(copies.Label(**label), sealed, keys or world.store.recovery_keys())


def keeps(world):
    return [node for node, call in world.fleet.calls if call.function == KEEP]


def assert_well(world):
    assert world.status()["problems"] == []
    assert list(cluster_model.outage(world.fleet)) == []
    assert world.flow("update").preview().steps == []


def test_every_member_has_the_record_and_no_other_node_or_pillar_does(lab):
    lab.run("removal", target="m1")
    hosts = lab.fleet.hosts
    assert [name for name in hosts if hosts[name].record] == ["m2", "m3", "s1"]
    for name in ("m2", "m3", "s1"):
        assert copy_on(lab, name) == lab.store.load()
        assert node_pillar.for_minion(lab.records, name)["record"] == ""
    sealed = record_copy.split(hosts["m2"].record)[1]
    command = ["age", "--decrypt", "--identity", lab.export_key()]
    opened = gzip.decompress(subprocess.check_output(command, input=sealed))
    for secret in (b"PRIVATE KEY", lab.store.keyring().encryption_key.encode(), b"AGE-SECRET"):
        assert (secret in opened, secret in hosts["m2"].record) == (True, False)
    assert holding(lab, "AGE-SECRET") == []


def test_a_flow_that_changes_nothing_sends_no_copy(lab):
    lab.run("update")
    assert keeps(lab) == []


def test_in_a_replacement_only_the_last_copy_takes_a_round_of_its_own(lab, monkeypatch):
    rounds, call = [], lab.fleet.call
    monkeypatch.setattr(lab.fleet, "call", lambda *it: rounds.append(it[0]) or call(*it))
    lab.run("removal", target="m1")
    alone = [all(it.function == KEEP for it in each.values()) for each in rounds if each]
    assert sum(alone[:-1]) == 0


@pytest.mark.parametrize("point", [("m2", "etcd-add-learner"), ("m2", "etcd-remove")], ids=str)
def test_the_copies_know_of_a_change_of_membership_before_it_is_made(lab, point):
    seen = []
    lab.fleet.after[point] = lambda: seen.extend(copy_on(lab, it).state for it in ("m2", "m3"))
    lab.run("removal", target="m1", replacement="s1")
    assert [list(state.reserved) for state in seen] == [["s1"], ["s1"]]


def test_no_member_is_added_while_no_node_can_store_the_record(lab):
    lab.fleet.failing = {(name, "keep") for name in lab.fleet.hosts}
    assert "No node could store the record" in lab.attempt("removal", target="m1").text
    assert (lab.fleet.voters, lab.fleet.learners) == (["m1", "m2", "m3"], [])


def test_a_node_that_missed_a_copy_is_named_and_the_printed_command_sends_it(lab):
    lab.fleet.failing = {("m3", "keep")}
    assert "m3 has no current copy of the record" in lab.run("removal", target="w1").text
    lab.fleet.failing.clear()
    [problem] = [it for it in lab.status()["problems"] if "copy" in it["what"]]
    [(flow, given)] = advice.commands(problem["command"])
    lab.run(flow, **given)
    assert copy_on(lab, "m3") == lab.store.load()


def test_after_a_removal_and_a_rotation_the_key_and_the_pillar_bring_it_all_back(lab):
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    lab.run("rotate", confirm="lab")
    key = lab.lose_master()
    lab.fleet.outcasts = {"m1"}
    lab.fleet.power_on("m1")
    starts = lab.starts()
    refusal = lab.refusal("update")
    assert advice.commands(refusal) == [("restore", {"record_only": True, "key": "PATH"})]
    lab.run("restore", record_only=True, key=key)
    assert (lab.starts(), list(lab.state.removed)) == (starts, ["m1"])
    assert node_pillar.for_minion(lab.records, "m1") is None
    lab.run("removal", target="m1")
    lab.snapshot()
    assert_well(lab)


def test_an_older_record_is_overruled_by_status_a_preview_and_a_flow(lab):
    before = lab.on_disk()
    lab.edit(**VIRTUAL_IP).run("update")
    lab.run("removal", target="m1")
    whole, starts, older = lab.store.load(), lab.starts(), put_back(lab, before).on_disk()
    assert "newest record is the copy on m2" in lab.status()["problems"][0]["what"]
    assert "newest record is the copy on m2" in lab.flow("update").preview().render()
    assert lab.on_disk() == older
    assert not lab.run("bootstrap").changed
    assert (replace(lab.store.load(), serial=whole.serial), lab.starts()) == (whole, starts)


@pytest.mark.parametrize("has_copies", [True, False])
@pytest.mark.parametrize("history", ["virtual address", "dead node that returns"])
def test_no_command_crashes_on_an_older_record(lab, history, has_copies):
    before = (lab if has_copies else lab.drop_copies()).on_disk()
    if history == "virtual address":
        lab.edit(**VIRTUAL_IP).run("update")
    else:
        lab.fleet.power_off("m1")
        lab.run("removal", target="m1", replacement="s1")
        lab.fleet.power_on("m1")
    put_back(lab if has_copies else lab.drop_copies(), before)
    assert lab.status()["nodes"]
    for flow, given in COMMANDS:
        assert advice.refusal_of(lab, flow, given) == ""
    lab.edit(nodes=SPARE).run("update")


def forged(world, keys, signing):
    """A copy that makes w1 a control-plane node, as whoever has these keys could write one."""
    record = world.store.load()
    contents = json.loads(world.store.contents())
    contents["state"]["nodes"]["w1"]["node"]["roles"] = ["control-plane"]
    keyring = replace(record.keyring, recovery_keys=keys)
    copy = copies.pack(json.dumps(contents).encode(), record.state.id, 10**18, keyring)
    label, sealed = record_copy.split(copy)
    return record_copy.join(asdict(copies.Label(**label).signed(signing)), sealed)


def test_no_node_can_forge_a_copy_even_with_a_key_that_was_replaced(lab):
    [old] = lab.store.recovery_keys()
    lab.run("rotate", what="cas", confirm="lab")
    lab.export_key()
    newest = lab.store.recovery_keys()[0]
    lab.fleet.hosts["m1"].record = forged(lab, [newest], [newest])
    assert lab.status()["nodes"]["w1"]["roles"] == ["control-plane"]
    lab.fleet.hosts["m1"].record = forged(lab, [newest], [old])
    lab.fleet.hosts["w1"].facts = {"record": {"serial": "many", "macs": 7}}
    assert lab.status()["nodes"]["w1"]["roles"] == ["worker"]
    lab.run("update")
    assert copy_on(lab, "m1") == lab.store.load()


def test_a_copy_that_cannot_be_fetched_is_taken_from_another_node_or_not_at_all(lab):
    before = lab.on_disk()
    lab.run("removal", target="w1")
    put_back(lab, before).fleet.failing = {("m1", "read"), ("m2", "read"), ("m3", "read")}
    assert "could not be fetched" in lab.refusal("update")
    lab.fleet.failing.remove(("m3", "read"))
    assert "the copy on m3" in lab.run("update").text


def test_members_that_a_restore_left_behind_cannot_bring_their_record_back(lab):
    lab.fleet.power_off("m1", "m2")
    for name in ("m1", "m2"):
        lab.fleet.hosts[name].record = with_serial(lab, name, 1000)
    lab.run("restore", snapshot="survivor", powered_off=["m1", "m2"])
    lab.fleet.power_on("m1")
    assert "m1" not in lab.status()["nodes"]


def with_serial(world, node, serial):
    """As if the node had seen many more flows."""
    label, sealed = record_copy.split(world.fleet.hosts[node].record)
    label = replace(copies.Label(**label), serial=serial).signed(world.store.recovery_keys())
    return record_copy.join(asdict(label), sealed)


def test_until_the_key_is_exported_status_has_an_error_and_each_flow_prints_the_command(tmp_path):
    world = World(tmp_path, cluster(nodes=SPARE))
    world.fleet.failing = {("w1", "kubelet")}
    stopped = world.attempt("bootstrap")
    world.fleet.failing.clear()
    results = [stopped, world.run("bootstrap"), world.run("update")]
    [problem] = world.status()["problems"]
    assert (problem["severity"], "saltern.recovery_key" in problem["command"]) == ("error", True)
    assert all(it.text.endswith(problem["command"]) for it in results)
    path = Path(world.export_key())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "recovery" not in world.run("update").text
    assert_well(world)


def test_the_key_goes_only_to_a_new_file_that_no_minion_can_fetch(lab, tmp_path):
    def export(output):
        return recovery_key.export(lab.master(), lab.pillar, output, [str(tmp_path / "salt")])

    lab.run("rotate", what="cas", confirm="lab")
    (taken := tmp_path / "taken").write_text("mine")
    with pytest.raises(InvalidInput, match="output: is required"):
        export(None)
    with pytest.raises(InvalidInput, match="minions can fetch"):
        export(str(tmp_path / "salt/key"))
    with pytest.raises(SalternError, match="File exists"):
        export(str(taken))
    assert (taken.read_text(), lab.status()["healthy"]) == ("mine", False)
    assert "AGE-SECRET" not in str(export(str(tmp_path / "new")))


def test_new_cas_replace_the_key_and_the_new_one_opens_the_older_snapshots(lab, tmp_path):
    old = sealing.read_keys(Path(lab.export_key()))
    before = lab.snapshot().path
    assert "saltern.recovery_key" in lab.run("rotate", what="cas", confirm="lab").text
    after = lab.snapshot().path
    with pytest.raises(sealing.WrongKey), after.open("rb") as file:
        sealing.unseal(file, io.BytesIO(), old)
    assert copy_on(lab, "m1", old)  # or a master that is lost now would take the cluster with it
    new = lab.export_key()
    for name in ("m1", "m2", "m3"):
        with pytest.raises(sealing.WrongKey):
            copy_on(lab, name, old)
    for path in (before, after):
        assert subprocess.check_output(["age", "-d", "-i", new, path]).startswith(b"PK")


def test_the_old_key_brings_back_a_master_that_is_lost_before_the_new_one_was_exported(
    lab, tmp_path
):
    old = lab.export_key()
    lab.run("rotate", confirm="lab")
    lab.fleet.data["after"] = "the rotation"
    snapshot = shutil.copy(lab.snapshot().path, tmp_path)
    shutil.rmtree(lab.records)
    result = lab.run("restore", snapshot=snapshot, key=old, confirm="lab")
    assert (lab.fleet.data, "saltern.recovery_key" in result.text) == (
        {"after": "the rotation"},
        True,
    )


def test_a_key_that_was_replaced_is_refused_until_the_loss_is_named(lab, tmp_path):
    old, snapshot = lab.export_key(), shutil.copy(lab.snapshot().path, tmp_path)
    before = lab.on_disk()
    lab.run("rotate", confirm="lab")
    lab.lose_master()
    given = {"snapshot": snapshot, "confirm": "lab"}
    assert "key that has replaced" in lab.refusal("restore", **given, key=old)
    for name, content in before.items():
        atomic.write(lab.records / name, content)
    assert "key=lost" in lab.refusal("update")
    lab.run("restore", **given, key="lost")
    assert_well(lab)


def test_a_record_from_0_1_0_does_not_overwrite_the_copies_of_a_later_one(tmp_path):
    world = format3.load("idle", tmp_path)
    before = world.on_disk()
    world.run("removal", target="m1")
    key = world.lose_master()
    for name, content in before.items():
        atomic.write(world.records / name, content)
    assert "no recovery key that opens it" in world.refusal("update")
    world.run("restore", record_only=True, key=key)
    assert list(world.state.removed) == ["m1"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"\n  {text.splitlines()[-1].lower()}  ".encode(),
    ],
    ids=["windows", "pasted"],
)
def test_a_key_file_works_as_people_save_it(lab, save):
    key = Path(lab.lose_master())
    key.write_bytes(save(key.read_text()))
    assert "recovery" not in lab.run("restore", record_only=True, key=str(key)).text


def test_a_wrong_key_is_named_and_never_shown(lab, tmp_path):
    text = Path(lab.lose_master()).read_text().splitlines()[-1]
    (typo := tmp_path / "typo").write_text(text[:-1])
    (other := tmp_path / "other").write_text(another_key())
    for key, cause in {
        str(typo): "is not a recovery key",
        str(other): "no recovery key that opens it",
        str(tmp_path / "none"): "No such file",
        text: "takes the path of a file",
    }.items():
        refusal = lab.refusal("restore", record_only=True, key=key)
        assert (cause in refusal, text[20:40] in refusal) == (True, False)


def another_key():
    return subprocess.check_output(["age-keygen"], stderr=subprocess.DEVNULL, text=True)


@pytest.mark.parametrize("has_copies", [True, False])
def test_no_key_goes_while_a_secret_is_stored_with_it(lab, tmp_path, has_copies):
    def lose_record(files):
        return put_back(lab if has_copies else lab.drop_copies(), files)

    first = shutil.copy((lab if has_copies else lab.drop_copies()).snapshot().path, tmp_path)
    lab.run("rotate", what="encryption-key")
    rotated = (lab if has_copies else lab.drop_copies()).on_disk()
    lose_record({}).run("restore", snapshot=first, confirm="lab")
    result = lose_record(rotated).attempt("update")
    assert list(cluster_model.unreadable_secrets(lab.fleet)) == []
    assert result.ok == has_copies
    if not has_copies:
        assert "This would drop a key that these Secrets are stored with" in result.text
        lab.run("restore", snapshot=first, record_only=True, confirm="lab")
        lab.run("update")
    assert_well(lab)


def test_the_record_comes_back_after_a_restore_from_before_a_rotation(lab):
    first = lab.snapshot().path.name
    lab.run("rotate", what="encryption-key")
    lab.run("restore", snapshot=first, confirm="lab")
    put_back(lab, {}).run("restore", snapshot="latest", record_only=True)
    assert_well(lab)


@pytest.fixture
def adopting(tmp_path):
    world = KubeadmWorld.new(tmp_path)
    world.fleet.failing = {("m3", "kubelet")}
    found = []
    world.fleet.after["m3", "etcd"] = lambda: found.append(world.capture())
    world.attempt("adopt")
    world = KubeadmWorld.restored(tmp_path / "halfway", found[0])
    world.fleet.failing, world.fleet.after = set(), {}
    return world


@pytest.mark.parametrize("given", [{}, {"cancel": True}], ids=str)
def test_an_adoption_goes_on_or_back_when_its_record_is_lost(adopting, given):
    shutil.rmtree(adopting.store.directory)
    adopting.run("adopt", **given)
    hosts = adopting.fleet.hosts.values()
    assert any(adopting.fleet.static.values()) == bool(given)
    assert any("host" in host.files for host in hosts) != bool(given)


def test_a_reset_cleans_the_nodes_when_only_they_have_the_record(lab):
    shutil.rmtree(lab.store.directory)
    lab.run("reset", confirm="lab")
    assert not any(host.files or host.record for host in lab.fleet.hosts.values())


def test_an_adoption_goes_on_from_a_new_master(adopting):
    key = adopting.lose_master()
    result = adopting.attempt("restore", record_only=True, key=key)
    assert advice.commands(result.text) == [("adopt", {})]
    adopting.run("adopt")
    assert_well(adopting)


def test_an_adoption_goes_on_after_a_restore_when_quorum_is_lost(adopting):
    adopting.fleet.data["last"] = "acknowledged"
    adopting.fleet.power_off("m2", "m3")
    [(flow, given)] = advice.commands(adopting.refusal("adopt"))
    assert ("adopt", {}) in advice.commands(adopting.run(flow, **given).text)
    adopting.run("adopt")
    assert (adopting.fleet.voters, adopting.fleet.data) == (["m1"], {"last": "acknowledged"})
    assert list(cluster_model.outage(adopting.fleet)) == []


@pytest.mark.parametrize("was_being_cancelled", [False, True])
def test_after_a_restore_an_adoption_can_only_go_on(adopting, was_being_cancelled):
    if was_being_cancelled:
        adopting.fleet.failing = {(name, "kubeadm-put-back") for name in adopting.fleet.hosts}
        assert not adopting.attempt("adopt", cancel=True).ok
        adopting.fleet.failing = set()
    for name in ("m1", "m2"):
        adopting.fleet.wipe(name)
        adopting.fleet.hosts[name].running.add("containerd")
    restored = adopting.run("restore", snapshot="survivor")
    assert ("adopt", {}) in advice.commands(restored.text)
    refusal = adopting.refusal("adopt", cancel=True)
    assert "a restore has replaced the etcd that kubeadm ran" in refusal
    assert advice.commands(refusal) == [("adopt", {})]
    adopting.run("adopt")
    assert list(cluster_model.outage(adopting.fleet)) == []


def test_an_adoption_goes_on_without_a_control_plane_node_that_has_died(adopting):
    adopting.fleet.data["last"] = "acknowledged"
    adopting.fleet.power_off("m2")
    [(flow, given)] = advice.commands(adopting.refusal("adopt"))
    [(flow, given)] = advice.commands(adopting.refusal(flow, **given))
    adopting.run(flow, **given)
    adopting.run("adopt")
    assert (adopting.fleet.voters, adopting.fleet.data) == (["m1", "m3"], {"last": "acknowledged"})
