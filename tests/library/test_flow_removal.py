"""The removal flow, from end to end on stand-in hosts."""

import json
import re

import pytest

from saltern import config
from saltern_cli.main import main
from tests.support.clusters import lab_pillar
from tests.support.world import World, bootstrapped

S2 = {"s2": {"address": "192.0.2.32", "roles": []}}
MEMBERSHIP = ("etcd-add-learner", "etcd-promote", "etcd-move-leader", "etcd-remove")


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def membership(world):
    return [action for _, action in world.fleet.log if action in MEMBERSHIP]


def naming(world, node):
    """The cluster's nodes on which some file has that node's address."""
    hosts = world.fleet.hosts
    return [it for it in world.state.nodes if hosts[node].address in hosts[it].everything()]


def assert_settled(world, voters):
    assert (world.fleet.voters, world.fleet.learners) == (voters, [])
    assert world.state.unfinished == {}
    assert world.fleet.outages == []
    assert world.run("bootstrap").changed == []


@pytest.mark.parametrize("named", [{"replacement": "s1"}, {}])
def test_a_healthy_leader_is_replaced_by_the_spare(lab, named):
    outcome = lab.run("removal", target="m1", **named)
    fleet, old = lab.fleet, lab.fleet.hosts["m1"]
    assert membership(lab) == list(MEMBERSHIP)
    assert sorted(fleet.nodes) == ["m2", "m3", "s1", "w1", "w2"]
    assert (old.files, old.keys, old.running, old.etcd_data) == ({}, {}, set(), None)
    assert naming(lab, "m1") == []
    assert fleet.hosts["m2"].starts["etcd"] == 1
    assert sum(host.snapshots for host in fleet.hosts.values()) == 2
    assert "delete m1" in outcome.text
    assert "give s1 roles: [control-plane, etcd]" in outcome.text
    assert_settled(lab, ["m2", "m3", "s1"])


def test_the_edit_that_a_removal_prints_changes_nothing(lab):
    lab.run("removal", target="m1")
    lab.edit(nodes={"m1": None, "s1": {"roles": ["control-plane", "etcd"]}})
    assert "overrides" not in lab.run("bootstrap").text
    assert_settled(lab, ["m2", "m3", "s1"])


def test_a_worker_joins_after_the_first_node_has_left(lab):
    lab.run("removal", target="m1")
    lab.edit(nodes={"w3": {"address": "192.0.2.23", "roles": ["worker"]}}).run("bootstrap")
    assert "w3" in lab.fleet.nodes
    assert naming(lab, "m1") == []


def test_with_no_spare_only_etcd_moves(lab):
    outcome = lab.edit(nodes={"s1": None}, etcd={"on_workers": True}).run("removal", target="m1")
    assert "w1 took etcd" in outcome.text
    assert not lab.fleet.hosts["w1"].runs("kube-apiserver")
    assert_settled(lab, ["m2", "m3", "w1"])


def test_shrinking_leaves_the_spare_alone_and_warns(lab):
    assert "Warning" in lab.run("removal", target="m3", shrink=True).text
    assert lab.fleet.hosts["s1"].files == {}
    assert naming(lab, "m3") == []
    assert_settled(lab, ["m1", "m2"])


def test_a_worker_leaves_without_restarting_anything(lab):
    starts = lab.starts()
    lab.run("removal", target="w1")
    order = [it for _, it in lab.fleet.log if it in ("drain", "stop", "delete-node", "clean")]
    assert order == ["drain", "stop", "delete-node", "clean"]
    assert lab.starts() == starts
    assert_settled(lab, ["m1", "m2", "m3"])


def test_a_node_already_deleted_from_the_pillar_can_be_removed(lab):
    lab.edit(nodes={"m1": None}).run("removal", target="m1")
    assert_settled(lab, ["m2", "m3", "s1"])


def test_the_only_control_plane_node_is_replaced_without_an_outage(tmp_path):
    world = bootstrapped(tmp_path, nodes={"m2": None, "m3": None})
    world.run("removal", target="m1", replacement="s1")
    assert_settled(world, ["s1"])


def test_a_replacement_takes_the_recorded_settings(lab):
    lab.edit(kubernetes={"version": "1.34.3"}).run("removal", target="m1")
    assert "1.33.4" in lab.fleet.hosts["s1"].everything()
    assert all("1.34.3" not in host.everything() for host in lab.fleet.hosts.values())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"target": "m11"}, "not a node"),
        ({"target": "m*"}, "pattern"),
        ({"target": "admin", "shrink": True}, "last admin node"),
        ({"target": "s1"}, "spare"),
        ({"target": "m1", "replacement": "m2"}, "already holds"),
        ({"target": "w1", "replacement": "m1"}, "both worker and control plane"),
        ({"target": "m1", "replacement": "m1"}, "reinstalled"),
        ({"target": "m1", "replacment": "s1"}, "Did you mean"),
        ({}, "needs a target"),
    ],
)
def test_a_wrong_request_is_refused(lab, given, words):
    assert words in lab.refusal("removal", **given)


def test_a_silent_or_unfit_replacement_is_refused(lab):
    lab.fleet.hosts["s1"].facts = {"swap": True}
    assert "s1 has swap" in lab.refusal("removal", target="m1", replacement="s1")
    lab.fleet.power_off("s1")
    assert "s1 does not answer" in lab.refusal("removal", target="m1", replacement="s1")


def test_a_dead_target_leaves_first_and_is_asked_only_once(lab):
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert membership(lab) == ["etcd-remove", "etcd-add-learner", "etcd-promote"]
    assert sum(node == "m1" for node, _ in lab.fleet.calls) == 1
    assert naming(lab, "m1") == []
    assert_settled(lab, ["m2", "m3", "s1"])


def test_a_node_removed_while_dead_is_cleaned_when_it_comes_back(lab):
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    lab.fleet.power_on("m1")
    assert "m1" not in lab.fleet.nodes
    assert "old data" in lab.refusal("bootstrap", target="m1")
    lab.run("removal", target="m1")
    assert lab.fleet.hosts["m1"].files == {}
    assert "m1" not in lab.fleet.nodes


def test_a_silent_minion_with_a_healthy_etcd_is_a_healthy_voter(lab):
    lab.fleet.hosts["m1"].minion_up = False
    lab.fleet.power_off("m3")
    assert '{"target": "m3"}' in lab.refusal("removal", target="m1")
    lab.fleet.power_on("m3")
    lab.run("removal", target="m1")
    assert membership(lab) == list(MEMBERSHIP)
    assert_settled(lab, ["m2", "m3", "s1"])


def test_without_quorum_the_way_out_is_a_restore(lab):
    lab.fleet.power_off("m1", "m2")
    assert "restore etcd" in lab.refusal("removal", target="m1")


def test_a_rebuilt_host_replaces_itself(lab):
    lab.fleet.wipe("m1")
    lab.run("removal", target="m1", replacement="m1")
    assert lab.fleet.hosts["m1"].runs("kube-apiserver")
    assert lab.state.removed == {}
    assert_settled(lab, ["m1", "m2", "m3"])


@pytest.mark.parametrize(
    "after", [("s1", "host"), ("m2", "etcd-add-learner"), ("s1", "etcd"), ("s1", "apiserver")]
)
def test_another_replacement_can_be_named_when_the_first_dies(lab, after):
    lab.edit(nodes=S2).fleet.after[after] = lambda: lab.fleet.power_off("s1")
    assert not lab.attempt("removal", target="m1", replacement="s1").ok
    lab.run("removal", target="m1", replacement="s2")
    assert naming(lab, "s1") == naming(lab, "m1") == []
    assert_settled(lab, ["m2", "m3", "s2"])


@pytest.mark.parametrize("failing", ["etcd", "apiserver", "kubelet"])
def test_a_replacement_that_is_given_up_is_a_clean_spare_again(lab, failing):
    lab.edit(nodes=S2).fleet.failing = {("s1", failing)}
    assert not lab.attempt("removal", target="m1", replacement="s1").ok
    lab.run("removal", target="m1", replacement="s2")
    assert lab.fleet.hosts["s1"].files == {}
    assert "s1" not in {*lab.state.nodes, *lab.state.removed, *lab.fleet.nodes}
    assert_settled(lab, ["m2", "m3", "s2"])


def test_a_replacement_waits_while_another_voter_is_down(tmp_path):
    world = bootstrapped(tmp_path, nodes={n: {"roles": ["worker", "etcd"]} for n in ("w1", "w2")})
    world.fleet.power_off("m1", "m2")
    outcome = world.attempt("removal", target="m1", replacement="s1")
    assert not outcome.ok
    assert "s1 stays reserved" in outcome.text
    assert (world.fleet.voters, world.fleet.learners) == (["m2", "m3", "w1", "w2"], [])

    world.run("removal", target="m2", shrink=True)
    world.run("removal", target="m1", replacement="s1")
    assert naming(world, "m1") == naming(world, "m2") == []
    assert_settled(world, ["m3", "s1", "w1", "w2"])


def test_an_unfinished_flow_holds_up_a_healthy_node_but_not_a_dead_one(lab):
    lab.edit(nodes={"w3": {"address": "192.0.2.23", "roles": ["worker"]}})
    lab.fleet.failing = {("w3", "kubelet")}
    assert not lab.attempt("bootstrap").ok
    assert "saltern.orch.bootstrap" in lab.refusal("removal", target="m1")
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    lab.fleet.failing = set()
    lab.run("bootstrap")
    assert_settled(lab, ["m2", "m3", "s1"])


def test_bootstrap_is_refused_beside_an_unfinished_removal(lab):
    lab.fleet.failing = {("admin", "drain")}
    assert not lab.attempt("removal", target="m1", replacement="s1").ok
    assert '{"target": "m1", "replacement": "s1"}' in lab.refusal("bootstrap")


def test_a_bystander_that_dies_during_a_replacement_can_be_removed_first(lab):
    lab.edit(nodes=S2).fleet.after["m2", "etcd-promote"] = lambda: lab.fleet.power_off("m3")
    assert not lab.attempt("removal", target="m1", replacement="s1").ok
    lab.run("removal", target="m3", replacement="s2")
    lab.run("removal", target="m1", replacement="s1")
    assert naming(lab, "m1") == naming(lab, "m3") == []
    assert_settled(lab, ["m2", "s1", "s2"])


def test_a_second_removal_keeps_clients_on_the_first_ones_replacement(tmp_path):
    world = bootstrapped(tmp_path, nodes={"m2": {"roles": ["etcd"]}})
    world.fleet.failing = {("admin", "delete-node")}
    assert not world.attempt("removal", target="m1", replacement="s1").ok
    assert '{"target": "m1", "replacement": "s1"}' in world.refusal("removal", target="s1")
    world.fleet.failing = set()
    world.fleet.power_off("m3")
    world.attempt("removal", target="m3", shrink=True)
    assert world.fleet.api_works(world.fleet.hosts["w1"])
    world.run("removal", target="m1", replacement="s1")
    world.run("removal", target="m3", shrink=True)
    assert_settled(world, ["m2", "s1"])


def test_down_workers_hold_up_no_replacement_and_can_then_be_removed(lab):
    lab.edit(nodes={"w3": {"address": "192.0.2.23", "roles": ["worker"]}}).run("bootstrap")
    lab.fleet.power_off("w1", "w2", "m1")
    assert "w1 and w2" in lab.run("removal", target="m1").text
    lab.run("removal", target="w1")
    lab.run("removal", target="w2")
    assert sorted(lab.fleet.nodes) == ["m2", "m3", "s1", "w3"]
    assert_settled(lab, ["m2", "m3", "s1"])


def test_a_worker_that_was_down_is_repointed_later(lab):
    lab.fleet.power_off("w1")
    lab.run("removal", target="m1")
    lab.fleet.power_on("w1")
    assert naming(lab, "m1") == ["w1"]
    assert lab.run("bootstrap").changed == ["w1"]
    assert naming(lab, "m1") == []


@pytest.mark.parametrize(("answer", "gone"), [(True, ["w1"]), ("no", [])])
def test_decommissioning_takes_the_power_and_the_key(lab, answer, gone):
    lab.run("removal", target="w1", decommission=answer)
    assert lab.fleet.deleted_keys == gone
    assert [name for name, host in lab.fleet.hosts.items() if not host.on] == gone


def test_a_host_that_has_since_joined_another_cluster_is_not_decommissioned(lab):
    lab.run("removal", target="w1")
    node = {"address": "192.0.2.21", "roles": ["admin", "etcd", "control-plane", "worker"]}
    other = World(lab.directory, config.load({**lab_pillar(), "name": "z", "nodes": {"w1": node}}))
    other.run("bootstrap")
    lab.fleet.hosts["w1"].files = {"host": other.fleet.hosts["w1"].files["host"]}
    assert "cluster z" in lab.refusal("removal", target="w1", decommission=True)


def test_a_preview_is_the_real_plan_and_changes_nothing(lab):
    before = lab.on_disk()
    shown = lab.flow("removal", target="m1").preview().render()
    assert lab.on_disk() == before
    asked = {call.function for _, call in lab.fleet.calls}
    assert asked == {"saltern_host.observe", "saltern_host.obstacles"}
    lab.run("removal", target="m1")
    assert lab.said[0].strip() == shown


@pytest.mark.parametrize("fault", [lambda fleet: None, lambda fleet: fleet.power_off("m1")])
def test_the_command_the_preview_and_the_run_show_the_planners_plan(lab, tmp_path, capsys, fault):
    fault(lab.fleet)
    (tmp_path / "cluster.sls").write_text(json.dumps({"saltern": lab_pillar()}))
    state = ["--leader", "m1"] if lab.fleet.hosts["m1"].on else ["--down", "m1"]
    assert main(["plan", "removal", str(tmp_path / "cluster.sls"), "--target", "m1", *state]) == 0
    rows = re.findall(r"(?m)^ +\d+  .*", capsys.readouterr().out)
    assert (
        re.findall(r"(?m)^ +\d+  .*", lab.flow("removal", target="m1").preview().render()) == rows
    )
    lab.run("removal", target="m1")
    ran = dict(re.findall(r"\[ *(\d+)/\d+\] (.*?)(?::| \.\.\.)", "".join(lab.said)))
    assert [list(pair) for pair in ran.items()] == [
        re.split(r"  +", row.strip())[:2] for row in rows
    ]


@pytest.mark.parametrize("check_passes", [True, False])
def test_a_host_that_replaced_itself_and_is_lost_again_is_no_success(lab, check_passes):
    itself = {"target": "m2", "replacement": "m2"}
    lab.fleet.wipe("m2")
    lab.fleet.failing = set() if check_passes else {("admin", "verify-pods")}
    assert lab.attempt("removal", **itself).ok == check_passes
    lab.fleet.failing = set()
    lab.fleet.wipe("m2")
    lab.fleet.hosts["m2"].minion_up = False
    assert "m2 does not answer" in lab.refusal("removal", **itself)
    lab.fleet.hosts["m2"].minion_up = True
    lab.run("removal", **itself)
    assert_settled(lab, ["m1", "m2", "m3"])


def test_a_replacement_that_dies_before_the_check_fails_it_again(lab):
    lab.fleet.after["m1", "clean"] = lambda: lab.fleet.power_off("s1")
    assert not lab.attempt("removal", target="m1").ok
    assert not lab.attempt("removal", target="m1").ok
    lab.fleet.power_on("s1")
    lab.run("removal", target="m1")


@pytest.mark.parametrize("dead", [True, False])
def test_a_replacement_with_the_targets_node_name_stays_registered(lab, dead):
    lab.edit(nodes={"m1": None, "s1": {"node_name": "m1"}})
    if dead:
        lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert (lab.fleet.nodes["m1"]["address"], lab.fleet.nodes["m1"]["unschedulable"]) == (
        "192.0.2.31",
        False,
    )
    if not dead:  # never two kubelets under one name
        assert lab.fleet.log.index(("m1", "stop")) < lab.fleet.log.index(("s1", "kubelet"))
    lab.run("removal", target="m1")
    assert_settled(lab, ["m2", "m3", "s1"])


@pytest.mark.parametrize("taken", [{"node_name": "m2"}, {"address": "192.0.2.12"}])
def test_a_spare_takes_no_other_nodes_name_or_address(lab, taken):
    lab.edit(nodes={"m2": None, "s1": taken}, etcd={"on_workers": True})
    assert "of m2, which is still a node" in lab.refusal("removal", target="m1", replacement="s1")
    assert "move etcd to" in lab.flow("removal", target="m1").preview().headline


def test_a_node_that_comes_back_during_its_removal_keeps_its_node(lab):
    lab.edit(nodes={"w1": None})
    lab.fleet.power_off("w2")
    lab.run("removal", target="w1", replacement="s1")
    lab.fleet.after["admin", "uncordon"] = lambda: lab.fleet.power_on("w2")
    lab.edit(nodes={"w1": None} | S2)
    assert "it is Ready now" in lab.attempt("removal", target="w2", replacement="s2").text
    lab.run("removal", target="w2", replacement="s2")
    assert ("admin", "drain") in lab.fleet.log


def test_a_minion_id_with_a_plus_can_replace_a_member(lab):
    lab.edit(nodes={"s1": None, "s+1": {"address": "192.0.2.32", "node_name": "s2"}})
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert_settled(lab, ["m2", "m3", "s+1"])


def test_a_learner_that_lost_its_data_and_old_data_are_steps_of_the_plan(lab):
    lab.fleet.failing = {("m2", "etcd-promote")}
    assert not lab.attempt("removal", target="m1").ok
    lab.fleet.failing = set()
    data, lab.fleet.hosts["s1"].etcd_data = lab.fleet.hosts["s1"].etcd_data, None
    assert "the learner lost its data" in lab.flow("removal", target="m1").preview().render()
    lab.fleet.hosts["s1"].etcd_data = data
    lab.fleet.seats.pop()
    lab.run("removal", target="m1")
    assert "clear s1's old etcd data ... " in "".join(lab.said)
    assert_settled(lab, ["m2", "m3", "s1"])


def test_a_silent_node_that_holds_up_a_bootstrap_can_be_removed(lab):
    lab.edit(nodes={"w3": {"address": "192.0.2.23", "roles": ["worker"]}})
    lab.fleet.failing = {("w3", "kubelet")}
    assert not lab.attempt("bootstrap").ok
    lab.fleet.hosts["m1"].minion_up = False
    assert '{"target": "m1"}' in lab.refusal("bootstrap")
    lab.run("removal", target="m1")
