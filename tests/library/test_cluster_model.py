"""The property test's judge notices harm, and its kill leaves what SIGKILL would."""

import pytest

from tests.support import cluster_model
from tests.support.speed import skip_repeated_work
from tests.support.watched_run import watched_run
from tests.support.world import World, bootstrapped

PATCH_W1 = {"apply": ["os.patches"], "only": ["w1"]}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    skip_repeated_work(monkeypatch)
    return bootstrapped(tmp_path)


@pytest.mark.parametrize(
    ("happening", "harm"),
    [
        (lambda fleet: fleet.power_off("m3"), ""),
        (lambda fleet: fleet.wipe("m3"), "deleted the data of etcd member m3"),
        (lambda fleet: fleet.power_off("m2", "m3"), "cost etcd its quorum"),
        (lambda fleet: fleet.data.clear(), "lost an acknowledged write"),
    ],
)
def test_harm_is_laid_to_the_action_that_did_it(lab, happening, harm):
    lab.fleet.data["key"] = "value"
    lab.fleet.after["w1", "apply os.patches"] = lambda: happening(lab.fleet)
    assert watched_run(lab, "update", PATCH_W1).harm == (harm and f"apply os.patches on w1 {harm}")


def test_a_kill_keeps_what_a_finally_block_would_delete(lab, tmp_path):
    captured = lab.capture()
    for moment in range(1, 40):
        world = lab.restored(tmp_path / str(moment), captured)
        run = watched_run(world, "update", PATCH_W1, kill_at=moment)
        if any(action != "snapshot" for _, action in world.fleet.log):
            break
    assert run.ending.startswith("killed after a call")
    assert "lab/step.json" in run.left[1].keys() - world.on_disk().keys()


def test_a_host_with_other_keys_is_noticed(lab, tmp_path):
    hosts = lab.fleet.hosts
    assert [*cluster_model.distrust(hosts.values()), *cluster_model.outage(lab.fleet)] == []
    other = World(tmp_path / "other")
    other.run("bootstrap")
    hosts["m1"].files = other.fleet.hosts["m1"].files
    assert len(list(cluster_model.distrust(hosts.values()))) == 4
    assert "m1 cannot read the Secrets" in next(cluster_model.outage(lab.fleet))


def test_a_dead_voter_and_a_missing_node_are_mismatches(lab):
    roles = {name: node.roles for name, node in lab.pillar.nodes.items()}
    assert list(cluster_model.mismatches(lab.fleet, roles)) == []
    lab.fleet.power_off("m3")
    del lab.fleet.nodes["w1"]
    found = set(cluster_model.mismatches(lab.fleet, roles))
    assert {"m3 is a dead voter", "w1 has no Node"} <= found
