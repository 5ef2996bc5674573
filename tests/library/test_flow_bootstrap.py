"""The bootstrap flow, from end to end on stand-in hosts."""

import time

import pytest

from saltern import config
from saltern.observe.sync import SYNC
from tests.support.clusters import cluster, lab_pillar
from tests.support.world import World, bootstrapped

W3 = {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}
NO_ETCD = {name: {"roles": ["control-plane"]} for name in ("m1", "m2", "m3")}
TWO_MEMBERS = {
    "e1": {"address": "192.0.2.41", "roles": ["etcd"]},
    "e2": {"address": "192.0.2.42", "roles": ["etcd"]},
}


@pytest.fixture
def new(tmp_path):
    return World(tmp_path)


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def test_each_host_runs_what_its_roles_need(lab):
    fleet = lab.fleet
    pods = {"haproxy", "containerd", "kubelet", "kube-proxy"}
    control = {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
    control.add("saltern-etcd-proxy")
    assert {name: host.running for name, host in fleet.hosts.items()} == {
        "admin": {"haproxy"},
        **dict.fromkeys(["m1", "m2", "m3"], pods | control),
        **dict.fromkeys(["w1", "w2"], pods),
        "s1": set(),
    }
    assert fleet.hosts["s1"].files == {}
    assert fleet.voters == ["m1", "m2", "m3"]
    assert fleet.nodes["m2"]["taints"] == ["node-role.kubernetes.io/control-plane:NoSchedule"]
    assert fleet.nodes["m2"]["labels"]["topology.kubernetes.io/zone"] == "b"
    assert fleet.nodes["w1"]["labels"] == {"node-role.kubernetes.io/worker": ""}
    assert {count for starts in lab.starts().values() for count in starts.values()} == {1}
    assert lab.state.unfinished == {}


def test_one_host_can_hold_every_role(tmp_path):
    node = {"address": "192.0.2.9", "roles": ["admin", "etcd", "control-plane", "worker"]}
    world = World(tmp_path, config.load({**lab_pillar(), "nodes": {"solo": node}}))
    world.run("bootstrap")
    assert world.fleet.voters == ["solo"]
    assert world.fleet.nodes["solo"]["taints"] == []
    assert world.run("bootstrap").changed == []


@pytest.mark.parametrize(
    ("members", "voters"),
    [(None, ["m1", "m2", "m3"]), (1, ["m1"]), (5, ["m1", "m2", "m3", "w1", "w2"])],
)
def test_etcd_is_placed_when_no_node_has_the_role(new, members, voters):
    new.edit(nodes=NO_ETCD, etcd={"members": members, "on_workers": True}).run("bootstrap")
    assert new.fleet.voters == voters
    assert new.run("bootstrap").changed == []


def test_raising_the_count_of_members_grows_etcd(new):
    new.edit(nodes=NO_ETCD, etcd={"members": 1}).run("bootstrap")
    new.edit(nodes=NO_ETCD, etcd={"members": 3}).run("bootstrap")
    assert new.fleet.voters == ["m1", "m2", "m3"]
    assert new.fleet.outages == []


@pytest.mark.parametrize("order", [list, reversed])
def test_a_second_run_changes_nothing_whatever_the_order_of_the_nodes(lab, order):
    pillar, before, starts = lab_pillar(), lab.on_disk(), lab.starts()
    lab.use(config.load({**pillar, "nodes": dict(order(pillar["nodes"].items()))}))
    assert lab.run("bootstrap").changed == []
    assert lab.starts() == starts
    assert {name: lab.on_disk()[name] for name in before} == before


def test_a_new_worker_disturbs_no_other_node(lab):
    starts = lab.starts()
    lab.edit(nodes=W3).run("bootstrap")
    assert "w3" in lab.fleet.nodes
    assert {name: lab.starts()[name] for name in starts} == starts


def test_new_members_join_as_learners_one_at_a_time(lab):
    lab.edit(nodes=TWO_MEMBERS).run("bootstrap")
    joining = ("snapshot", "etcd-add-learner", "etcd", "etcd-promote")
    assert [it for _, it in lab.fleet.log if it in joining] == [*joining, *joining, "snapshot"]
    assert lab.fleet.voters == ["e1", "e2", "m1", "m2", "m3"]
    assert "".join(lab.fleet.hosts["m1"].files["etcd_proxy"].values()).count(":2379\n") == 5
    assert lab.fleet.hosts["m1"].starts["kube-apiserver"] == 1
    assert lab.fleet.hosts["m1"].starts["etcd"] == 1
    assert lab.fleet.outages == []


def test_a_new_node_takes_the_recorded_settings_and_not_pending_edits(lab):
    lab.edit(nodes=W3, kubernetes={"version": "1.34.3"}, kubelet={"extra_args": {"v": 7}})
    assert "saltern.orch.update" in lab.run("bootstrap").text
    held = lab.fleet.hosts["w3"].everything()
    assert "1.33.4" in held
    assert "1.34.3" not in held
    assert "--v=7" not in held


def test_a_silent_worker_stops_the_flow_unless_it_is_skipped(new):
    new.fleet.power_off("w2")
    message = new.refusal("bootstrap")
    assert "w2 (its minion was silent" in message
    assert '{"skip": ["w2"]}' in message
    assert "w2 skipped" in new.run("bootstrap", skip=["w2"]).text
    assert "w2" not in new.fleet.nodes

    new.fleet.power_on("w2")
    new.run("bootstrap")
    assert "w2" in new.fleet.nodes


@pytest.mark.parametrize(("name", "words"), [("m1", "only workers"), ("w11", "no node")])
def test_only_workers_can_be_skipped(new, name, words):
    assert words in new.refusal("bootstrap", skip=[name])


def test_a_silent_spare_is_not_needed(new):
    new.fleet.power_off("s1")
    assert "s1" not in new.run("bootstrap").changed


@pytest.mark.parametrize(
    ("node", "facts", "words"),
    [
        ("w1", {"swap": True}, "swap"),
        ("w1", {"time": time.time() - 3600}, "clock"),
        ("w1", {"time": time.time() + 86400}, "clock"),
        ("w1", {"listening": [10250]}, "port 10250"),
        ("m1", {"listening": [2380]}, "port 2380"),
        ("admin", {"listening": [6443]}, "port 6443"),
        ("w1", {"installed": ["kubelet"]}, "kubelet.service"),
        ("m1", {"installed": ["etcd"]}, "etcd.service"),
        ("m1", {"etcd_data": True}, "/var/lib/etcd"),
        ("w1", {"foreign_haproxy": True}, "haproxy"),
        ("w1", {"os": "Fedora"}, "Fedora"),
        ("w1", {"systemd": False}, "without systemd"),
        ("w1", {"cpu": "riscv64"}, "riscv64"),
        ("w1", {"addresses": {"192.0.2.99": 1500}}, "192.0.2.21"),
        ("w1", {"nameservers": []}, "nameserver"),
        ("w1", {"owner": {"cluster": "other", "id": "1"}}, "another cluster, other"),
    ],
    ids=lambda it: "-".join(it) if isinstance(it, dict) else it,
)
def test_an_unfit_host_is_refused_before_any_host_is_touched(new, node, facts, words):
    new.fleet.hosts[node].facts = facts
    [line] = [line for line in new.refusal("bootstrap").splitlines() if words in line]
    assert line.split()[0] == node


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ({"w2": None}, "no longer lists w2"),
        ({"m1": {"roles": ["control-plane"]}}, "takes etcd from m1"),
        ({"w1": {"address": "192.0.2.99"}}, "w1's address"),
        ({"w1": {"node_name": "other"}}, "w1's node_name"),
        ({"admin": None, "s1": {"roles": ["admin"]}}, "no longer lists admin"),
    ],
)
def test_an_edit_that_no_flow_can_follow_is_refused(lab, nodes, words):
    assert words in lab.edit(nodes=nodes).refusal("bootstrap")


def test_a_cluster_cannot_be_renamed(lab):
    assert "another cluster, lab" in lab.edit(name="other").refusal("bootstrap")


def test_a_removed_node_stays_out_until_it_is_named(lab):
    lab.run("removal", target="w2")
    assert "w2 was removed" in lab.run("bootstrap").text
    assert lab.fleet.hosts["w2"].files == {}
    lab.run("bootstrap", target="w2")
    assert "w2" in lab.fleet.nodes


def test_a_replaced_member_can_be_brought_back(lab):
    lab.run("removal", target="m1", replacement="s1")
    assert lab.run("bootstrap").changed == []
    lab.run("bootstrap", target="m1")
    assert lab.fleet.voters == ["m1", "m2", "m3", "s1"]


def test_a_rebuilt_member_never_founds_a_second_cluster(lab):
    lab.fleet.wipe("m1")
    assert '{"target": "m1", "replacement": "m1"}' in lab.refusal("bootstrap")
    lab.fleet.wipe("m2")
    lab.fleet.wipe("m3")
    assert "restore etcd" in lab.refusal("bootstrap")


def test_a_rebuilt_worker_joins_again(lab):
    lab.fleet.wipe("w1")
    lab.run("bootstrap")
    assert lab.fleet.hosts["w1"].runs("kubelet")


def test_a_stopped_daemon_is_started_and_no_other(lab):
    lab.fleet.hosts["m2"].running.remove("kube-scheduler")
    assert lab.run("bootstrap").changed == ["m2"]
    assert [it for it in lab.fleet.log if it[0] == "m2"] == [("m2", "scheduler")]


def test_a_failed_step_names_the_node_and_the_cause_and_nothing_follows_it(new):
    new.fleet.failing = {("m2", "apiserver")}
    outcome = new.attempt("bootstrap")
    assert not outcome.ok
    assert "m2: saltern.apiserver: made to fail" in outcome.text
    assert new.fleet.log[-1][1] == "apiserver"
    assert [it["result"] for it in new.store.history(1).values()] == ["stopped"]


def test_a_failed_final_check_is_a_failure(lab):
    lab.fleet.failing = {("admin", "verify-pods")}
    assert not lab.attempt("bootstrap").ok


def test_a_new_member_that_never_starts_can_be_removed(lab):
    lab.edit(nodes={"e1": TWO_MEMBERS["e1"]}).fleet.failing = {("e1", "etcd")}
    assert not lab.attempt("bootstrap").ok
    lab.fleet.power_off("e1")
    lab.run("removal", target="e1", shrink=True)
    lab.run("bootstrap")
    assert (lab.fleet.voters, lab.fleet.learners) == (["m1", "m2", "m3"], [])
    assert lab.state.unfinished == {}


def test_a_founder_that_fails_to_start_joins_the_same_cluster_later(new):
    new.fleet.failing = {("m3", "etcd")}
    assert not new.attempt("bootstrap").ok
    new.fleet.failing = set()
    new.run("bootstrap")
    assert new.fleet.voters == ["m1", "m2", "m3"]


def test_two_clusters_on_one_master_stay_apart(lab):
    node = {"address": "198.51.100.9", "roles": ["admin", "etcd", "control-plane", "worker"]}
    before = lab.on_disk()
    other = World(
        lab.directory, config.load({**lab_pillar(), "name": "b", "nodes": {"solo": node}})
    )
    other.run("bootstrap")
    assert {name: it for name, it in lab.on_disk().items() if "lab" in name.split("/")} == before
    assert other.store.load().keyring.encryption_key != lab.store.load().keyring.encryption_key

    # The host itself is empty, so only the other cluster's record can object.
    nodes = {"solo": node, "w1": {"address": "198.51.100.10", "roles": ["worker"]}}
    other.use(config.load({**lab_pillar(), "name": "b", "nodes": nodes}))
    assert "w1 belongs to another cluster, lab" in other.refusal("bootstrap")


def test_a_preview_of_new_hosts_is_the_real_plan_and_changes_nothing(tmp_path):
    world = World(tmp_path, cluster())
    shown = world.flow("bootstrap").preview().render()
    assert list(tmp_path.iterdir()) == []
    assert {call.function for _, call in world.fleet.calls} == {
        SYNC.function,
        "saltern_host.observe",
    }
    world.run("bootstrap")
    assert shown.startswith("Cluster lab.")
    assert world.said[0].strip() == shown
