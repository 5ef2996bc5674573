"""The record and its lock: what survives, what is refused, and who may see what."""

import json
import shutil
import stat
import subprocess
import sys
from dataclasses import replace

import pytest

from saltern import components
from saltern.common import atomic, pki
from saltern.common.errors import Refused
from saltern.plan.actions import Configure
from saltern.record import lock, store
from saltern.record.pillar import for_minion
from tests.support.clusters import ldap
from tests.support.world import World, bootstrapped

CONNECTOR = ldap(bindPW="connector-secret")
HOLD = """
import sys
from pathlib import Path
from saltern.record import lock
with lock.held(Path(sys.argv[1]), "removal, run by alice"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def test_a_second_flow_is_told_who_holds_the_lock_and_a_kill_frees_it(lab):
    command = [sys.executable, "-c", HOLD, lab.master().lock_of(lab.pillar)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        assert "run by alice" in lab.refusal("removal", target="w1")
        with pytest.raises(Refused, match="run by alice"):
            lab.flow("bootstrap").preview()
        assert lab.fleet.calls == []
        with lock.held(lab.records / ".other.flow", "another cluster's flow"):
            holder.kill()
    lab.run("removal", target="w1")


def test_a_flow_holds_the_lock_while_it_works(lab):
    seen = []

    def intrude():
        with pytest.raises(Refused) as refusal:
            lab.flow("bootstrap").preview()
        seen.append(str(refusal.value))

    lab.fleet.after["w1", "clean"] = intrude
    lab.run("removal", target="w1")
    assert "removal, run by root" in seen[0]


def test_a_flow_waits_for_an_earlier_flows_jobs_and_then_looks_again(lab, monkeypatch):
    host = lab.fleet.hosts["m2"]
    host.jobs = ["2026"]
    host.running.remove("kube-scheduler")

    def job_ends(_):
        host.jobs = []
        host.running.add("kube-scheduler")
        return []

    monkeypatch.setattr(lab.fleet, "_jobs", job_ends)
    assert lab.run("bootstrap").changed == []
    assert "m2" in lab.said[0]


def test_a_job_that_never_ends_is_named(lab):
    lab.fleet.hosts["m2"].jobs = ["2026"]
    assert "job 2026 on m2" in lab.edit(timeouts={"install": 1}).refusal("bootstrap")


DAMAGE = {
    "lost": lambda directory: shutil.rmtree(directory),
    "no state": lambda directory: (directory / "cluster.json").unlink(),
    "no keyring": lambda directory: (directory / "keyring.json").unlink(),
    "no node file": lambda directory: (directory / "nodes/m2.json").unlink(),
    "empty state": lambda directory: (directory / "cluster.json").write_text(""),
    "truncated state": lambda directory: truncate(directory / "cluster.json"),
    "truncated keyring": lambda directory: truncate(directory / "keyring.json"),
    "truncated node file": lambda directory: truncate(directory / "nodes/m2.json"),
    "other data": lambda directory: (directory / "cluster.json").write_text(
        '{"format": 1, "data": []}'
    ),
    "nested": lambda directory: (directory / "cluster.json").write_text("[" * 10**6),
    "a null": lambda directory: edit_keyring(directory, lambda it: it.update(generation=None)),
    "wrong authority key": lambda directory: edit_keyring(
        directory, lambda it: it["authorities"]["etcd"].update(key=pki.new_private_key())
    ),
    "no encryption key": lambda directory: edit_keyring(
        directory, lambda it: it.update(encryption_key="")
    ),
    "cut service account key": lambda directory: edit_keyring(
        directory, lambda it: it.update(service_account_key=it["service_account_key"][:400])
    ),
}


def truncate(path):
    path.write_bytes(path.read_bytes()[:500])


def edit_keyring(directory, edit):
    content = json.loads((directory / "keyring.json").read_text())
    edit(content["data"])
    (directory / "keyring.json").write_text(json.dumps(content))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_gives_way_to_a_nodes_copy(lab, damage):
    whole = lab.store.load()
    DAMAGE[damage](lab.store.directory)
    assert "The newest record is the copy on m1" in lab.run("bootstrap").text
    assert replace(lab.store.load(), serial=whole.serial) == whole


@pytest.mark.parametrize("damage", DAMAGE)
def test_with_no_copy_no_flow_runs_on_it_and_each_says_how_to_recover(lab, damage):
    DAMAGE[damage](lab.drop_copies().store.directory)
    assert '"record_only": true' in lab.refusal("bootstrap")
    assert '"record_only": true' in lab.refusal("removal", target="m1")


def test_a_record_of_a_newer_format_asks_for_an_upgrade(lab):
    (lab.store.directory / "cluster.json").write_text(json.dumps({"format": store.FORMAT + 1}))
    assert "Upgrade" in lab.refusal("bootstrap")


def test_removal_needs_a_cluster(tmp_path):
    assert "no record" in World(tmp_path).refusal("removal", target="m1")


def test_the_record_is_private_and_holds_a_history(tmp_path):
    world = World(tmp_path)
    world.run("bootstrap")
    modes = {(it.is_dir(), stat.S_IMODE(it.stat().st_mode)) for it in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}
    [entry] = world.store.history(5).values()
    assert (entry["flow"], entry["user"], entry["result"]) == ("bootstrap", "root", "complete")
    assert entry["plan"] == world.said[0].strip()


def test_a_write_that_fails_leaves_the_old_content_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    atomic.write(tmp_path / "file", b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        atomic.write(tmp_path / "file", b"new")
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {"file": b"old"}


def test_a_shared_secret_reaches_only_the_roles_that_need_it(tmp_path):
    nodes = {"e1": {"address": "192.0.2.41", "roles": ["etcd"]}}
    world = World(tmp_path).edit(nodes=nodes, dex={"connectors": [CONNECTOR]})
    world.run("bootstrap")
    outcome = world.run("removal", target="m1")
    keyring = world.store.load().keyring
    shared = [keyring.encryption_key, keyring.service_account_key.split()[4], "connector-secret"]
    keys = {name: it.key.split()[4] for name, it in keyring.authorities.items()}
    shared.append(keys.pop("signer"))
    masters_own = list(keys.values())

    everything = [Configure(name).for_pillar() for name in components.ALL]
    world.store.save_step(dict.fromkeys(world.fleet.hosts, everything), "token", 60)
    with lock.held(lock.path_of(world.records, "lab"), "a flow"):
        pillars = {name: for_minion(world.records, name) for name in world.fleet.hosts}
    served = {name: repr(pillar) for name, pillar in pillars.items()}
    for secret in shared:
        assert [name for name in served if secret in served[name]] == ["m2", "m3", "s1"]
    assert not any(secret in text for secret in masters_own for text in served.values())
    public = repr([world.said, outcome, world.fleet.calls, world.store.history(9)])
    assert not any(secret in public for secret in shared + masters_own)

    for component in pillars["m2"]["components"].values():
        for path, file in component["files"].items():
            if any(secret in file["text"] for secret in shared):
                assert file["secret"], path
                assert file["mode"].endswith("0"), path


@pytest.mark.parametrize(
    "minion", ["s1", "stranger", "M1", "m1 ", "../cluster", "../nodes/m1", "m*"]
)
def test_a_minion_outside_the_cluster_is_served_nothing(lab, minion):
    assert for_minion(lab.records, minion) is None


def test_a_step_is_served_only_to_its_nodes_and_only_while_it_runs(lab):
    steps = {}

    def look():
        steps.update({name: for_minion(lab.records, name)["step"] for name in ("admin", "m1")})

    lab.fleet.after["admin", "drain"] = look
    lab.run("removal", target="w1")
    assert ([it["key"] for it in steps["admin"]["actions"]], steps["m1"]) == (["drain"], None)
    assert for_minion(lab.records, "admin")["step"] is None


def test_damage_to_one_clusters_record_takes_no_pillar_from_another(lab):
    atomic.write(lab.records / "a" / "step.json", b"{")
    assert for_minion(lab.records, "m1")["cluster"] == "lab"


def test_a_nodes_pillar_does_not_grow_with_the_number_of_workers(lab):
    def served():
        return {name: for_minion(lab.records, name) for name in ("admin", "m1", "w1")}

    before = served()
    workers = {f"x{n}": {"address": f"192.0.2.{100 + n}", "roles": ["worker"]} for n in range(20)}
    lab.edit(nodes=workers).run("bootstrap")
    assert served() == before
