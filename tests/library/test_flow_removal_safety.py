"""A removal harms no workload, and the removed host stays out."""

from dataclasses import replace

import pytest

from saltern import components
from saltern.common import commands
from saltern.common.pki import Identity
from tests.support import advice
from tests.support.clusters import cluster
from tests.support.fleet import StateFailed
from tests.support.world import World, bootstrapped

W3 = {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def pod(node="w2", name="db-0"):
    return {"kind": "stateful-pod", "node": node, "namespace": "app", "pod": name, "cause": "data"}


def volume(kind, node="w2"):
    return {"kind": kind, "node": node, "namespace": "", "pod": "", "cause": "pv-1"}


def follow(world, text):
    """Run the one command that a refusal prints."""
    [(flow, given)] = advice.commands(text)
    world.run(flow, **given)
    return given


def key_problems(world):
    return [it for it in world.status()["problems"] if "without being cleaned" in it["what"]]


def test_a_silent_node_with_a_statefulsets_pod_is_refused(lab):
    lab.fleet.obstacles = [pod(), volume("attached-volume")]
    lab.fleet.power_off("w2")
    route = commands.ROUTE.set(commands.Route(is_runner=True))
    try:
        text = lab.refusal("removal", target="w2")
    finally:
        commands.ROUTE.reset(route)
    assert text == (
        "Refused: w2 may still be running Pod app/db-0. Nothing was changed.\n\n"
        "  w2 does not answer. Deleting its Node would start a second db-0 on the same volume.\n\n"
        "Make sure that w2 is off, and then:\n"
        "  salt-run saltern.remove w2 powered_off=w2"
    )
    lab.run("removal", target="w2", powered_off="w2")
    assert "w2" not in lab.fleet.nodes


def test_so_is_one_that_is_ready_and_has_only_an_attached_volume(lab):
    lab.fleet.obstacles = [volume("attached-volume")]
    lab.fleet.hosts["w2"].minion_up = False
    assert "w2 may still be using volume pv-1" in lab.refusal("removal", target="w2")


def test_a_node_that_answers_is_drained_and_cannot_be_called_off(lab):
    lab.fleet.obstacles = [pod(), volume("attached-volume")]
    text = lab.refusal("removal", target="w2", powered_off="w2")
    assert "powered_off names w2, but it answers" in text
    assert follow(lab, text) == {"target": "w2"}


def test_pods_that_no_drain_can_end_are_ended_before_the_node_goes(lab):
    lab.fleet.hosts["w2"].running.remove("kubelet")
    lab.run("removal", target="w2")
    assert lab.fleet.log.index(("w2", "end-pods")) < lab.fleet.log.index(("admin", "delete-node"))


def test_what_status_advises_leads_through_both_refusals(lab):
    lab.fleet.obstacles = [pod(), volume("lost-volume")]
    lab.fleet.power_off("w2")
    [silent] = [it for it in lab.status()["problems"] if "w2 does not answer" in it["what"]]
    [(flow, given)] = advice.commands(silent["command"])
    [(flow, given)] = advice.commands(lab.refusal(flow, **given))
    given = follow(lab, lab.refusal(flow, **given))
    assert given == {"target": "w2", "powered_off": ["w2"], "abandon_volumes": True}


def test_in_a_list_each_silent_worker_must_be_named(tmp_path):
    lab = bootstrapped(tmp_path, nodes=W3)
    lab.fleet.obstacles = [pod("w2"), pod("w3", "db-1")]
    lab.fleet.power_off("w2", "w3")
    text = lab.refusal("removal", target=["w2", "w3"])
    assert "w2 and w3 may still be running Pod app/db-0 and Pod app/db-1." in text
    text = lab.refusal("removal", target=["w2", "w3"], powered_off="w3")
    assert follow(lab, text)["powered_off"] == ["w2", "w3"]
    lab.fleet.power_on("w2", "w3")
    assert not {"w2", "w3"} & lab.fleet.nodes.keys()


def test_an_api_that_cannot_tell_is_no_proof(lab, monkeypatch):
    def fail(*_, **__):
        raise StateFailed("timed out")

    lab.fleet.power_off("w2")
    monkeypatch.setattr(lab.fleet, "_obstacles", fail)
    assert "could not tell what w2 may still be running" in lab.refusal("removal", target="w2")


@pytest.mark.parametrize(
    ("found", "words"), [(pod(), "add powered_off"), (volume("lost-volume"), "add abandon_volumes")]
)
def test_what_appears_after_the_plan_stops_the_deletion(lab, found, words):
    lab.fleet.hosts["w2"].minion_up = False
    lab.fleet.after["admin", "drain"] = lambda: lab.fleet.obstacles.append(found)
    assert words in lab.attempt("removal", target="w2").text
    assert "w2" in lab.fleet.nodes


@pytest.mark.parametrize("is_dead", [False, True])
@pytest.mark.parametrize("more", [{}, {"decommission": True}, {"replacement": "s1"}])
def test_a_local_volume_must_be_abandoned_by_name(lab, is_dead, more):
    lab.fleet.obstacles = [volume("lost-volume")]
    lab.fleet.power_off(*["w2"] * is_dead)
    text = lab.refusal("removal", target="w2", **more)
    assert "removing w2 would lose the data in PersistentVolume pv-1" in text
    assert follow(lab, text) == {"target": "w2", **more, "abandon_volumes": True}


def test_a_node_that_replaces_itself_keeps_its_node_its_volumes_and_its_rights(lab):
    lab.fleet.obstacles = [pod("m1"), volume("lost-volume", "m1")]
    lab.fleet.wipe("m1")
    lab.run("removal", target="m1", replacement="m1")
    assert lab.fleet.kubectl_works(lab.fleet.hosts["m1"])
    assert lab.status()["healthy"]
    assert key_problems(lab) == []


def test_a_spare_takes_a_dead_nodes_name_only_with_consent_and_keeps_it(lab):
    lab.fleet.obstacles = [pod(), volume("lost-volume")]
    lab.fleet.power_off("w2")
    lab.edit(nodes={"w2": None, "s1": {"node_name": "w2"}})
    given = {"target": "w2", "replacement": "s1"}
    assert "may still be running" in lab.refusal("removal", **given)
    follow(lab, lab.refusal("removal", **given, powered_off="w2"))
    lab.fleet.power_on("w2")
    assert lab.fleet.is_kept_out(lab.fleet.hosts["w2"])
    assert lab.fleet.nodes["w2"]["address"] == lab.fleet.hosts["s1"].address


def test_a_removed_worker_stays_out_until_a_bootstrap_names_it(lab):
    lab.fleet.power_off("w1")
    lab.run("removal", target="w1")
    assert key_problems(lab) == []
    lab.fleet.power_on("w1")
    lab.run("bootstrap")
    assert "w1" not in lab.fleet.nodes
    lab.run("removal", target="w1")
    lab.run("bootstrap", target="w1")
    assert "w1" in lab.fleet.nodes


def test_another_host_can_join_under_a_removed_name(lab):
    lab.fleet.power_off("w1")
    lab.run("removal", target="w1")
    lab.edit(nodes={"w1": None, "s1": {"node_name": "w1", "roles": ["worker"]}}).run("bootstrap")
    lab.fleet.power_on("w1")
    assert lab.fleet.nodes["w1"]["address"] == lab.fleet.hosts["s1"].address


@pytest.mark.parametrize("target", ["m1", "admin"])
def test_a_dead_nodes_kubectl_ends_with_its_removal(lab, target):
    host = lab.fleet.hosts[target]
    assert lab.fleet.kubectl_works(host)
    lab.fleet.power_off(target)
    lab.run("removal", target=target)
    lab.fleet.power_on(target)
    assert lab.fleet.api_works(host)
    assert not lab.fleet.kubectl_works(host)
    assert lab.fleet.kubectl_works(lab.fleet.hosts["s1"])


def test_a_restore_of_an_older_snapshot_lets_no_removed_host_back(lab):
    lab.snapshot()
    lab.fleet.power_off("m1", "w1")
    lab.run("removal", target="m1")
    lab.run("removal", target="w1")
    lab.fleet.power_off("m2")
    lab.run("restore", snapshot="latest", powered_off="m2", confirm="lab")
    assert lab.fleet.rights == {
        "admins": ["saltern:admin:admin", "saltern:admin:m3", "saltern:admin:s1"],
        "removed": {"system:node:m1": "", "system:node:m2": "", "system:node:w1": ""},
    }
    assert [it["what"][:2] for it in key_problems(lab)] == ["m1", "m2"]


def test_shared_keys_are_reported_until_each_is_rotated(lab):
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    [problem] = key_problems(lab)
    assert "the encryption key and the service-account key" in problem["what"]
    lab.run("rotate", what="encryption-key")
    [problem] = key_problems(lab)
    [(flow, given)] = advice.commands(problem["command"])
    assert given["what"] == ["cas", "service-account-key"]
    lab.run(flow, **given)
    assert key_problems(lab) == []


def test_or_until_the_host_is_cleaned(lab):
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    lab.fleet.power_on("m1")
    follow(lab, lab.refusal("bootstrap", target="m1"))
    lab.fleet.power_off("m1")
    assert key_problems(lab) == []


def test_an_update_brings_back_a_binding_that_was_deleted(lab):
    lab.fleet.rights["admins"] = []
    follow(lab, lab.status()["problems"][0]["command"])
    assert lab.status()["healthy"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A cluster with the identities that release 0.1.0 gave."""

    def as_released(name, identity):
        component = components.ALL[name]

        def render(context):
            spec = component.render(context)
            return replace(spec, identities={**spec.identities, "client": identity(spec)})

        patch.setitem(components.ALL, name, replace(component, render=render))

    world = World(tmp_path, cluster())
    with monkeypatch.context() as patch:
        as_released("admin", lambda _: Identity("kubernetes", "saltern-admin", "system:masters"))
        as_released("kubelet", lambda spec: replace(spec.identities["client"], more_groups=()))
        world.run("bootstrap")
    world.fleet.rights["admins"] = []
    return world


def test_before_an_update_a_dead_admins_certificate_is_reported(released):
    released.fleet.power_off("admin", "w1")
    released.run("removal", target="admin")
    released.run("removal", target="w1")
    released.fleet.power_on("w1")
    assert "w1" not in released.fleet.nodes
    [problem] = key_problems(released)
    assert advice.commands(problem["command"])[0][1]["what"] == ["cas"]


def test_an_update_of_one_node_gives_it_an_identity_that_works_and_can_end(released):
    released.run("update", only="admin")
    host = released.fleet.hosts["admin"]
    assert host.identity("admin") == ("saltern:admin:admin", [])
    assert released.fleet.kubectl_works(host)


def test_each_way_past_a_worker_for_etcd_is_accepted(lab):
    text = lab.edit(nodes={"s1": None}).refusal("removal", target="m1")
    naming, shrinking = advice.commands(text)
    assert advice.refusal_of(lab, *shrinking) == ""
    lab.run(naming[0], **naming[1])
    assert lab.fleet.voters == ["m2", "m3", "w1"]
    assert not lab.fleet.hosts["w1"].runs("kube-apiserver")
    lab.edit(nodes={"s1": None, "m1": None})
    follow(lab, lab.refusal("removal", target="w1").splitlines()[-1])
    assert lab.fleet.voters == ["m2", "m3"]


def test_members_on_workers_stay_when_the_setting_is_off(tmp_path):
    nodes = {"m1": {"roles": ["control-plane"]}, "m2": None, "m3": None}
    world = World(tmp_path, cluster(nodes=nodes, etcd={"members": 3}))
    assert "etcd.on_workers: true" in world.refusal("bootstrap")
    world.edit(nodes=nodes, etcd={"members": 3, "on_workers": True}).run("bootstrap")
    world.edit(nodes=nodes | W3, etcd={"members": 3}).run("bootstrap")
    assert world.fleet.voters == ["m1", "w1", "w2"]


@pytest.mark.parametrize("name", ["m1", "w2"])
def test_what_status_prints_cleans_a_host_that_comes_back_after_new_cas(lab, name):
    lab.fleet.power_off(name)
    lab.run("removal", target=name)
    lab.run("rotate", what="cas", confirm="lab")
    lab.fleet.outcasts = {name}
    lab.fleet.power_on(name)
    [problem] = [it for it in lab.status()["problems"] if "is back" in it["what"]]
    [(flow, given)] = advice.commands(problem["command"])
    lab.run(flow, **given)
    assert (lab.fleet.hosts[name].files, lab.state.distrusted) == ({}, [])


def test_with_no_spare_the_advice_for_a_dead_member_is_a_removal_that_is_accepted(tmp_path):
    world = bootstrapped(tmp_path, nodes={"s1": None})
    world.fleet.power_off("m3")
    printed = " ".join(
        [world.refusal("update"), *(it["command"] for it in world.status()["problems"])]
    )
    removals = [given for flow, given in advice.commands(printed) if flow == "removal"]
    assert len(removals) > 1
    assert all(given == {"target": "m3", "shrink": True} for given in removals)
    world.run("removal", **removals[0])
