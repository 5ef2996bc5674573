"""An older record from release 0.1.0 is put back, and the nodes have no copy of a newer one."""

import shutil

import pytest

from saltern.common import atomic
from saltern.observe import stale_assignments, stale_nodes
from tests.support import advice
from tests.support.world import bootstrapped

S2 = {"s2": {"address": "192.0.2.32", "roles": []}}
ON_WORKERS = {"etcd": {"on_workers": True}}
UPGRADE = {"kubernetes": {"version": "1.34.3"}, "etcd": {"version": "3.5.21"}}


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    world.snapshot()
    world.copy = world.drop_copies().on_disk()
    return world


@pytest.fixture
def stale(lab):
    """s1 has replaced m2, and the record does not know."""
    lab.run("removal", target="m2", replacement="s1")
    return put_back(lab)


def put_back(world):
    shutil.rmtree(world.records)
    for name, content in world.copy.items():
        atomic.write(world.records / name, content)
    return world.drop_copies()


def assert_healthy(world, voters, uncleaned=()):
    world.run("update")
    problems = [it["what"].partition(",")[0] for it in world.status()["problems"]]
    assert problems == [f"{name} was removed without being cleaned" for name in uncleaned]
    assert (world.fleet.voters, world.fleet.learners, world.fleet.outages) == (voters, [], [])


def test_a_dead_voter_is_removed_and_the_unrecorded_one_keeps_its_data(stale):
    data = stale.fleet.hosts["s1"].etcd_data
    stale.fleet.power_off("m3")
    text = stale.edit(**ON_WORKERS).run("removal", target="m3").text
    assert "older than the cluster, where s1 runs as control-plane and etcd; m2 has left" in text
    assert (stale.fleet.hosts["s1"].etcd_data, stale.starts()["s1"]["etcd"]) == (data, 1)
    assert_healthy(stale, ["m1", "s1", "w1"], ["m3"])


@pytest.mark.parametrize("dead", ["m1", "m3", "s1"])
@pytest.mark.parametrize("flow", ["bootstrap", "update"])
def test_the_command_in_a_refusal_leads_to_a_healthy_cluster(stale, flow, dead):
    stale.edit(nodes=S2).fleet.power_off(dead)
    [(advised, given)] = advice.commands(stale.refusal(flow))
    stale.run(advised, **given)
    assert_healthy(stale, sorted({"m1", "m3", "s1", "s2"} - {dead}), [dead])


def test_the_unrecorded_voter_cannot_be_named_as_a_replacement(stale):
    assert "it already holds" in stale.refusal("removal", target="m3", replacement="s1")


def test_the_node_itself_refuses_to_delete_a_members_data(stale, monkeypatch):
    for correction in (stale_nodes, stale_assignments):
        monkeypatch.setattr(correction, "corrected", lambda observed: observed)
    data = stale.fleet.hosts["s1"].etcd_data
    stale.fleet.power_off("m3")
    outcome = stale.attempt("removal", target="m3")
    assert (outcome.ok, stale.fleet.hosts["s1"].etcd_data) == (False, data)
    assert "s1 is a member of etcd, so its data stays." in outcome.text
    assert "Nothing was changed" not in outcome.text


def test_status_and_a_preview_see_it_and_write_nothing(stale):
    report = stale.status()
    assert (report["healthy"], sorted(report["etcd"]["members"])) == (True, ["m1", "m3", "s1"])
    assert "older than the cluster" in report["problems"][0]["what"]
    assert "older than the cluster" in stale.flow("update").preview().render()
    assert stale.on_disk() == stale.copy


def test_only_the_unrecorded_node_restarts_to_get_certificates_that_the_record_has(stale):
    starts = stale.starts()
    assert stale.run("bootstrap").changed == ["s1"]
    assert {**stale.starts(), "s1": None} == {**starts, "s1": None}
    assert stale.run("bootstrap").changed == []


def test_a_host_that_was_reinstalled_since_is_not_given_its_old_certificates(lab):
    lab.fleet.wipe("m2")
    lab.run("removal", target="m2", replacement="m2")
    put_back(lab).run("update", reboot=True)
    assert_healthy(lab, ["m1", "m2", "m3"])


def test_a_reset_fences_and_cleans_the_unrecorded_member(stale):
    stale.fleet.power_off("s1")
    assert '"powered_off": ["s1"]' in stale.refusal("reset", confirm="lab")
    stale.fleet.power_on("s1")
    stale.run("reset", confirm="lab")
    assert stale.fleet.hosts["s1"].files == {}


def test_nobody_is_told_to_remove_a_healthy_stranger_beside_a_dead_voter(stale):
    stale.edit(nodes={"s1": None}).fleet.power_off("m3")
    problems = stale.status()["problems"]
    assert any("put s1 back in the pillar" in problem["what"] for problem in problems)
    assert not any("member remove" in problem["command"] for problem in problems)


def test_a_node_that_was_let_back_in_is_not_cleaned_as_a_removed_one(lab):
    lab.run("removal", target="m1")
    lab.copy = lab.drop_copies().on_disk()
    lab.run("bootstrap", target="m1")
    text = put_back(lab).run("removal", target="m1", shrink=True).text
    assert "m1 runs as control-plane and etcd" in text
    actions = [action for _, action in lab.fleet.log]
    assert actions.index("drain") < actions.index("etcd-remove") < actions.index("clean")


def test_a_worker_that_joined_since_is_no_spare_and_is_not_restarted_by_a_removal(lab):
    lab.edit(nodes={"s1": {"roles": ["worker"]}}).run("bootstrap")
    put_back(lab).edit(**ON_WORKERS).run("removal", target="m1")
    assert not lab.fleet.hosts["s1"].runs("kube-apiserver")
    assert lab.starts()["s1"]["kubelet"] == 1


def test_a_quorum_of_none_but_unrecorded_members_is_not_restored_over(tmp_path):
    lab = bootstrapped(
        tmp_path,
        nodes={
            "m2": None,
            "m3": None,
            "m1": {"roles": ["etcd"]},
            "w2": {"roles": ["control-plane"]},
        },
    )
    lab.snapshot()
    lab.copy = lab.drop_copies().on_disk()
    lab.run("removal", target="m1", replacement="s1")
    assert "etcd has a quorum according to s1" in put_back(lab).refusal(
        "restore", snapshot="latest"
    )
    lab.edit(
        nodes={
            "m2": None,
            "m3": None,
            "m1": None,
            "s1": {"roles": ["etcd"]},
            "w2": {"roles": ["control-plane"]},
        }
    )
    assert_healthy(lab, ["s1"])


@pytest.mark.parametrize(
    "edit", [{"api": {"extra_args": {"v": 7}}}, {"etcd": {"client_port": 12379}}, UPGRADE], ids=str
)
def test_an_update_that_the_record_lacks_is_not_undone(lab, edit):
    lab.edit(**edit).run("update")
    before = lab.fleet.hosts["m1"].everything()
    put_back(lab).fleet.power_off("m3")
    assert "an update has changed the settings" in lab.run("removal", target="m3").text
    assert lab.fleet.hosts["m1"].everything() == before.replace("192.0.2.13", "192.0.2.31").replace(
        "server m3", "server s1"
    )
    assert lab.status()["pending"] == []
    # This record knows of no rollback that would need the older binaries.
    planned = {it.key for step in lab.flow("update").preview().steps for _, it in step.all_actions}
    assert planned == ({"prune"} if edit is UPGRADE else set())


def test_versions_are_taken_from_the_cluster_when_the_pillar_has_moved_on_too(lab):
    lab.edit(**UPGRADE).run("update")
    put_back(lab).edit(api={"extra_args": {"v": 7}}).fleet.power_off("m3")
    lab.run("removal", target="m3")
    for name in ("m1", "m2", "s1"):
        host = lab.fleet.hosts[name]
        assert (host.version("apiserver"), host.version("etcd")) == ("1.34.3", "3.5.21")
        assert "--v=7" not in host.everything()


def test_a_worker_cannot_talk_its_way_into_a_role(lab):
    seen = lab.fleet.survey().to_dict()
    own = {"id": "ff", "name": "w1", "peer_urls": ["https://192.0.2.21:2380"]}
    seen["members"].append({**seen["members"][0], **own})
    stamps = {
        name: {"revision": "x", "drifted": [], "configuration": "", "certificates": ""}
        for name in ("etcd", "apiserver")
    }
    lab.fleet.hosts["w1"].facts = {"etcd": seen, "stamps": stamps}
    for name in ("m1", "m2", "m3"):
        lab.fleet.hosts[name].facts = {"etcd": {**lab.fleet.survey().to_dict(), "leader": None}}
    assert lab.status()["nodes"]["w1"]["roles"] == ["worker"]
    for name in ("m1", "m2", "m3"):
        lab.fleet.hosts[name].facts = {}
    lab.run("bootstrap")
    assert not {"etcd", "apiserver"} & lab.store.assignments("w1").current.keys()


def test_a_label_gives_a_worker_no_role_that_the_pillar_does_not(lab):
    lab.fleet.nodes["w1"]["labels"]["node-role.kubernetes.io/control-plane"] = ""
    lab.run("update")
    assert "apiserver" not in lab.store.assignments("w1").current
    assert lab.fleet.nodes["w1"]["labels"] == {"node-role.kubernetes.io/worker": ""}


def test_two_clusters_with_a_quorum_are_refused(lab):
    lab.fleet.hosts["m3"].facts = {"etcd": {**lab.fleet.survey().to_dict(), "cluster_id": "c2"}}
    assert "more than one etcd cluster: on m1 and m2; and on m3" in lab.refusal(
        "removal", target="m3"
    )
