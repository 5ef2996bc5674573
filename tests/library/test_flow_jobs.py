"""How few jobs a flow sends, and that a shared job leaves it safe to resume."""

from collections import Counter

import pytest

from saltern.common import paths
from saltern.node.host import facts
from tests.support.clusters import ldap
from tests.support.world import World, bootstrapped

CONNECTOR = ldap()


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def jobs(world, function):
    return Counter(node for node, call in world.fleet.calls if call.function == function)


def test_a_replacement_gets_three_state_jobs_and_is_asked_for_its_keys_once(lab):
    lab.run("removal", target="m1", replacement="s1")
    assert jobs(lab, "state.apply")["s1"] == 3  # install, etcd, and all the rest
    assert jobs(lab, "saltern_host.public_keys") == {"s1": 1, "m2": 1, "m3": 1}
    assert jobs(lab, "saltern_step.keep_record").total() <= 6
    assert not jobs(lab, "saltern_snapshot.piece") + jobs(lab, "saltern_snapshot.discard")


def test_a_bootstrap_asks_each_node_for_its_keys_once(tmp_path):
    (world := World(tmp_path)).run("bootstrap")
    assert jobs(world, "saltern_host.public_keys") == dict.fromkeys(world.state.nodes, 1)


def test_a_check_sends_no_copy_of_the_record(lab):
    lab.run("update")
    lab.fleet.calls.clear()
    lab.run("update")
    assert not jobs(lab, "saltern_step.keep_record")


def test_no_two_api_servers_restart_in_one_job_round(lab):
    plan = lab.flow("update", renew_certificates=True).preview()
    renewal = lab.edit(certificates={"renew_days": 364, "days": 3650}).flow("renew").preview()
    for step in (*plan.steps, *renewal.steps):
        assert sum(action.key == "apiserver" for _, action in step.all_actions) <= 1


def test_rights_that_a_shared_job_failed_to_give_are_given_by_the_rerun(lab):
    lab.fleet.failing = {("s1", "authorize")}
    assert not lab.attempt("removal", target="m1", replacement="s1").ok
    # Salt starts every daemon before it gets to the rights, and stamps none without them.
    host = lab.fleet.hosts["s1"]
    for name, held in lab.store.assignments("s1").current.items():
        files = held.as_pillar(name)["files"]
        host.files.setdefault(name, {path: file["text"] for path, file in files.items()})
    lab.fleet.failing = set()
    lab.run("removal", target="m1", replacement="s1")
    assert lab.fleet.kubectl_works(host)


def test_keys_that_were_made_ahead_do_not_count_as_a_component(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG", str(tmp_path))
    for path in ("kubelet/client.key", "etcd/peer.key", "etcd/peer.crt"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    assert facts.gather(dict.fromkeys(["kubelet", "etcd", "dex"]))["components"] == ["etcd"]


def test_a_new_kubernetes_changes_neither_dex_nor_flannels_files(tmp_path):
    flannel = {"subnet_manager": "etcd", "give_every_node_full_etcd_access": True}
    settings = {"dex": {"connectors": [CONNECTOR]}, "flannel": flannel}
    world = bootstrapped(tmp_path, **settings).edit(**settings, kubernetes={"version": "1.34.3"})
    changed = {change.component for change in world.flow("update").preview().changes}
    assert "kubelet" in changed
    assert not changed & {"dex", "flannel"}
