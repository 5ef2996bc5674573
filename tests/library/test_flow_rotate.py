"""Rotation and renewal. The keys are judged from the files on the stand-in hosts."""

import shutil
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from saltern.common import pki
from saltern.common.pki import Keyring
from saltern.observe import master
from saltern.reports import kubeconfig
from tests.support import advice, cluster_model, format1
from tests.support.world import World, bootstrapped

SMALL = {"w2": None}
KEYS = ("cas", "service-account-key", "encryption-key")


def assert_all_work_together(world):
    hosts = [host for host in world.fleet.hosts.values() if host.on]
    assert list(cluster_model.distrust(hosts)) == []
    readers = world.fleet.secret_readers().values()
    assert all(writer[0] in reader for writer in readers for reader in readers)


def secrets_of(keyring):
    return {
        "cas": keyring.authorities["etcd"].certificate,
        "service-account-key": keyring.service_account_key,
        "encryption-key": keyring.encryption_key,
    }


def gone_from_hosts(world, old):
    everything = "".join(host.everything() for host in world.fleet.hosts.values() if host.on)
    return [name for name, text in secrets_of(old).items() if text not in everything]


def watch(world, seen):
    play = world.fleet._play

    def playing(host, action, node):
        warnings = play(host, action, node)
        seen(host.name, action)
        return warnings

    world.fleet._play = playing


@pytest.mark.parametrize("what", [KEYS, *([it] for it in KEYS)], ids=" ".join)
def test_every_daemon_accepts_every_other_at_every_step(tmp_path, what):
    world = bootstrapped(tmp_path, nodes=SMALL).edit(nodes=SMALL, api={"extra_args": {"v": 5}})
    old, tls = world.store.keyring(), dict(world.fleet.hosts["m1"].keys["etcd"])
    watch(world, lambda *_: assert_all_work_together(world))
    world.run("rotate", what=list(what), confirm="lab")
    assert gone_from_hosts(world, old) == list(what)
    assert (world.fleet.hosts["m1"].keys["etcd"] != tls) == ("cas" in what)
    assert (("admin", "drain") in world.fleet.log) == (what != ["encryption-key"])
    assert "--v=5" not in world.fleet.hosts["m1"].everything()
    assert not world.fleet.outages
    assert not world.edit(nodes=SMALL).run("update").has_changes


@pytest.fixture(scope="module")
def moments(tmp_path_factory):
    """What a kill would leave, in each phase of a rotation. With the keyring from before it."""
    world = bootstrapped(tmp_path_factory.mktemp("moments"), nodes=SMALL)
    old, found = world.store.keyring(), {}
    world.snapshot()

    def seen(node, action):
        if (node, action) in {
            ("m2", "apiserver"),
            ("admin", "replace-pods"),
            ("admin", "rewrite-secrets"),
        }:
            pillar, files, fleet = World.capture(world_without_watch())
            found.setdefault(f"{world.store.keyring().phase} {action}", (pillar, files, fleet))

    def world_without_watch():
        plain = World(world.directory, world.pillar)
        vars(plain.fleet).update({k: v for k, v in vars(world.fleet).items() if k != "_play"})
        return plain

    watch(world, seen)
    world.run("rotate", confirm="lab")
    return old, {**found, "done": world_without_watch().capture()}


MOMENTS = [
    *("trust apiserver", "sign apiserver", "sign replace-pods"),
    *("reissue apiserver", "reissue rewrite-secrets", "drop apiserver"),
]


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_rotation_finishes_even_after_a_node_has_died(tmp_path, moments, moment):
    old, captured = moments
    world = World.restored(tmp_path, captured[moment])
    watch(world, lambda *_: assert_all_work_together(world))
    assert advice.commands(world.refusal("update")) == [("rotate", {"confirm": "lab"})]
    assert advice.commands(world.refusal("rotate", what="cas")) == [("rotate", {"confirm": "lab"})]
    world.fleet.power_off("m3")
    [(flow, given)] = advice.commands(world.refusal("rotate"))
    world.run(flow, **given)
    world.run("rotate", confirm="lab")
    assert gone_from_hosts(world, old) == list(KEYS)
    assert world.store.keyring().generation == 4
    assert not any(node["unschedulable"] for node in world.fleet.nodes.values())
    world.export_key()
    assert world.status()["healthy"]


@pytest.mark.parametrize("moment", ["reissue apiserver", "done"])
def test_a_master_that_is_lost_goes_on_with_the_rotations_keys(tmp_path, moments, moment):
    old, captured = moments
    world = World.restored(tmp_path, captured[moment])
    shutil.rmtree(world.store.directory / "nodes")
    world.run("restore", snapshot="latest", record_only=True)
    watch(world, lambda *_: assert_all_work_together(world))
    if moment != "done":
        world.run("rotate", confirm="lab")
    assert gone_from_hosts(world, old) == list(KEYS)
    assert world.store.keyring().generation == 4


def test_a_snapshot_from_before_restores_and_brings_back_only_its_encryption_key(tmp_path, moments):
    old, captured = moments
    world = World.restored(tmp_path, captured["done"])
    first = min(world.store.snapshots.iterdir()).name
    result = world.run("restore", snapshot=first, confirm="lab")
    assert gone_from_hosts(world, old) == ["cas", "service-account-key"]
    log = world.fleet.log
    assert log.index(("admin", "publish-keys")) < log.index(("m1", "kubelet"))
    [(flow, given)] = advice.commands(result.text)
    world.run(flow, **given)
    assert gone_from_hosts(world, old) == list(KEYS)


def test_an_old_record_with_no_copies_is_refused_and_only_a_whole_restore_goes_back(tmp_path):
    world = format1.load("idle", tmp_path)
    old, [first] = world.store.keyring(), world.store.snapshots.iterdir()
    first = str(shutil.copy(first, tmp_path))
    world.run("rotate", confirm="lab")
    world.drop_copies().store.save_keyring(old)
    for flow in ("update", "bootstrap", "rotate", "renew"):
        assert "happened after this record" in world.refusal(flow)
    shutil.rmtree(world.store.directory / "nodes")
    assert "is older than the keys" in world.refusal("restore", snapshot=first, record_only=True)
    assert "saltern.orch.rotate" in world.run("restore", snapshot=first, confirm="lab").text
    assert_all_work_together(world)
    world.export_key()
    assert world.status()["healthy"]


def test_new_cas_need_the_clusters_name_and_other_keys_do_not(tmp_path):
    world = bootstrapped(tmp_path)
    for given in ({}, {"what": ["cas"]}):
        confirmed = ("rotate", {**given, "confirm": "lab"})
        assert advice.commands(world.refusal("rotate", **given)) == [confirmed]
    assert "this is cluster lab" in world.refusal("rotate", confirm="prod")
    assert world.flow("rotate", what="encryption-key,service-account-key").preview().steps


def test_a_key_that_a_restore_brings_back_during_the_last_phase_is_dropped_too(tmp_path, moments):
    old, captured = moments
    world = World.restored(tmp_path, captured["drop apiserver"])
    world.run("restore", snapshot=min(world.store.snapshots.iterdir()).name, confirm="lab")
    assert "encryption-key" not in gone_from_hosts(world, old)
    world.run("rotate", confirm="lab")
    assert gone_from_hosts(world, old) == list(KEYS)
    assert list(cluster_model.unreadable_secrets(world.fleet)) == []


def test_a_released_cluster_rotates_with_no_update_first(tmp_path):
    world = format1.load("idle", tmp_path)
    old = world.store.keyring()
    world.run("rotate", confirm="lab")
    assert gone_from_hosts(world, old) == list(KEYS)
    assert_all_work_together(world)


@pytest.mark.parametrize("check", ["verify-secrets", "verify-volumes"])
def test_no_key_is_dropped_while_something_needs_it(tmp_path, moments, check):
    old, captured = moments
    world = World.restored(tmp_path, captured["reissue rewrite-secrets"])
    world.fleet.failing = {(name, check) for name in world.fleet.hosts}
    assert not world.attempt("rotate").ok
    assert gone_from_hosts(world, old) == []


def test_a_certificate_follows_its_issuer(tmp_path):
    world = bootstrapped(tmp_path)
    old, new = world.store.keyring(), Keyring.create("other", datetime.now(timezone.utc), 900)
    authorities = {**old.authorities, "etcd": new.authorities["etcd"]}
    world.store.save_keyring(replace(old, authorities=authorities))
    world.run("update")
    assert gone_from_hosts(world, old) == ["cas"]
    assert_all_work_together(world)


def test_the_preview_names_the_kubeconfigs_that_will_stop_working(tmp_path):
    world = bootstrapped(tmp_path)
    given = {"user": "alice", "groups": "dev", "days": 7, "output": str(tmp_path / "alice")}
    kubeconfig.write(world.master(), world.pillar, world.store.load(), given, ())
    before = world.on_disk()
    assert (
        "stops working: alice in dev, until"
        in world.flow("rotate", confirm="lab").preview().render()
    )
    assert "alice" not in world.flow("rotate", what="encryption-key").preview().render()
    assert world.on_disk() == before


def days_later(monkeypatch, days):
    monkeypatch.setattr(master, "now", lambda: datetime.now(timezone.utc) + timedelta(days=days))


def test_status_warns_of_the_cas_long_before_they_end(tmp_path, monkeypatch):
    world = bootstrapped(tmp_path, certificates={"days": 3650})
    for days, severities in ((3200, []), (3300, ["warning"]), (3640, ["error"])):
        days_later(monkeypatch, days)
        found = [it for it in world.status()["problems"] if "rotate" in it["command"]]
        assert [it["severity"] for it in found] == severities
    assert "the CAs end within 30 days" in world.attempt("renew").error


def test_cas_that_have_expired_are_replaced_at_once(tmp_path, monkeypatch):
    world = bootstrapped(tmp_path, nodes=SMALL)
    old = world.store.keyring()
    days_later(monkeypatch, 3700)
    titles = [
        step.title for step in world.flow("rotate", what="cas", confirm="lab").preview().steps
    ]
    assert "start etcd on m1, m2 and m3" in titles[:3]
    world.run("rotate", what="cas", confirm="lab")
    assert gone_from_hosts(world, old) == ["cas"]


def test_a_renewal_changes_what_is_due_and_nothing_else(tmp_path):
    world = bootstrapped(tmp_path)
    assert not world.run("renew").has_changes
    world.edit(certificates={"days": 20, "renew_days": 5})
    world.run("update", renew_certificates=True, only=["w1", "w2"])
    world.edit(kubelet={"extra_args": {"v": 5}})
    world.fleet.power_off("w2")
    result = world.attempt("renew")
    assert (result.outcome, result.changed) == ("deferred", ["w1"])
    assert "w2 are due" in result.error
    world.fleet.power_on("w2")
    world.fleet.hosts["w2"].minion_up, world.fleet.failing = True, {("w2", "kubelet")}
    assert not world.attempt("renew").ok
    world.fleet.failing = set()
    assert world.run("renew").changed == ["w2"]
    for node in ("w1", "w2"):
        assert "--v=5" not in world.fleet.hosts[node].everything()
        text = world.fleet.hosts[node].text("kube_proxy", "/etc/saltern/kube_proxy/client.crt")
        assert pki.lifetime(text).days == 365
