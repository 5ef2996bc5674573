"""The update flow, from end to end on stand-in hosts."""

import re

import pytest

from saltern.record.pillar import for_minion
from tests.support.outcomes import assert_settled, holding, played
from tests.support.world import World, bootstrapped

NEXT = {"version": "1.34.3"}
VERBOSE = {"extra_args": {"v": 7}}
W3 = {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}
DEX = {"connectors": [{"type": "mockCallback", "id": "mock", "name": "Mock"}]}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def certificates(world):
    held = world.store.load().assignments
    return {
        (node, name): it.certificates
        for node in held
        for name, it in held[node].current.items()
        if it.certificates
    }


def test_with_nothing_to_change_nothing_is_changed(lab):
    assert lab.run("update").changed == []


def test_an_upgrade_goes_from_etcd_outwards_one_node_at_a_time(lab):
    plan = lab.edit(kubernetes=NEXT, etcd={"version": "3.5.21"}).flow("update").preview()
    together = [step.title for step in plan.steps[1:] if len(step.work) > 1]
    assert together == ["reload kubectl on admin, m1, m2 and m3"]
    lab.run("update")
    stages = ["host", "snapshot", "etcd", "apiserver", "scheduler", "kubelet"]
    order = [action for _, action in lab.fleet.log if action in stages]
    assert order == sorted(order, key=stages.index)
    assert played(lab, "etcd") == ["m2", "m3", "m1"]
    assert len(played(lab, "drain")) == 5
    assert holding(lab, "1.33.4") == holding(lab, "3.5.16") == []
    assert_settled(lab)


def test_only_what_a_setting_touches_restarts(lab):
    lab.edit(scheduler=VERBOSE).run("update")
    restarted = {(n, unit) for n, it in lab.starts().items() for unit in it if it[unit] > 1}
    assert restarted == {(node, "kube-scheduler") for node in ("m1", "m2", "m3")}
    assert "--v (unset) -> 7" in lab.said[0]
    assert_settled(lab)


def test_the_record_advances_node_by_node(lab):
    served = []

    def look():
        served.extend(n for n in ("m1", "m2", "m3") if "--v=7" in str(for_minion(lab.records, n)))

    lab.fleet.after["m1", "apiserver"] = look
    lab.edit(api=VERBOSE).run("update")
    assert served == ["m1"]


def test_labels_change_without_a_restart(lab):
    starts = lab.starts()
    lab.edit(nodes={"w1": {"labels": {"gpu": "off"}}}).run("update")
    assert lab.fleet.nodes["w1"]["labels"]["gpu"] == "off"
    assert lab.starts() == starts


@pytest.mark.parametrize(
    ("edit", "given", "words"),
    [
        ({"kubernetes": {"version": "1.35.0"}}, {}, "1.34"),
        ({"kubernetes": NEXT}, {"only": ["worker"]}, "newer"),
        ({"kubernetes": {"pod_cidr": "10.200.0.0/16"}}, {}, "pod_cidr"),
        ({"flannel": {"backend": "host-gw"}}, {}, "backend"),
        ({"etcd": {"peer_port": 12380}}, {}, "peer_port"),
        ({"etcd": {"client_port": 12379}}, {"only": ["m1"]}, "client_port"),
        ({"nodes": {"w2": None}}, {}, "no longer lists w2"),
        ({}, {"only": ["w11"]}, "w11"),
        ({}, {"only": []}, "empty"),
        ({}, {"skip": ["m1"]}, "only workers"),
    ],
)
def test_an_update_that_cannot_work_is_refused(lab, edit, given, words):
    assert words in lab.edit(**edit).refusal("update", **given)


def test_an_update_needs_a_cluster_and_adds_no_node(tmp_path, lab):
    assert "no record" in World(tmp_path / "empty").refusal("update")
    assert "saltern.orch.bootstrap" in lab.edit(nodes=W3).run("update").text
    assert lab.fleet.hosts["w3"].files == {}


def test_a_partial_update_leaves_other_nodes_and_new_ones_as_they_were(lab):
    lab.edit(kubelet=VERBOSE, nodes=W3).run("update", only=["w1"])
    lab.run("bootstrap")
    assert holding(lab, "--v=7") == ["w1"]
    lab.run("update")
    assert holding(lab, "--v=7") == ["m1", "m2", "m3", "w1", "w2", "w3"]
    assert_settled(lab)


def test_a_skipped_worker_catches_up_later(lab):
    lab.edit(kubernetes=NEXT).fleet.power_off("w2")
    assert '"skip": ["w2"]' in lab.refusal("update")
    lab.run("update", skip=["w2"])
    lab.fleet.power_on("w2")
    assert holding(lab, "1.33.4") == ["w2"]
    assert "w2" in lab.run("update").changed
    assert holding(lab, "1.33.4") == []
    assert_settled(lab)


@pytest.mark.parametrize("section", ["etcd", "api", "kubelet"])
def test_a_bad_setting_stops_at_the_first_node_which_is_rolled_back(lab, section):
    lab.fleet.poison = "--bad="
    outcome = lab.edit(**{section: {"extra_args": {"bad": 1}}}).attempt("update")
    assert not outcome.ok
    assert "Rolled back" in outcome.text
    assert len(set(played(lab, "etcd", "apiserver", "kubelet"))) == 1
    assert holding(lab, "--bad=") == []
    assert all(host.running == host.enabled for host in lab.fleet.hosts.values())
    lab.edit().run("update")
    assert_settled(lab)


def six_workers(directory, limit):
    more = {f"w{n}": {"address": f"192.0.2.2{n}", "roles": ["worker"]} for n in range(3, 7)}
    world = bootstrapped(directory, nodes=more)
    return world.edit(nodes=more, kubelet=VERBOSE, update={"max_unavailable": limit})


@pytest.mark.parametrize(
    ("limit", "sizes"), [(1, [1] * 6), (2, [1, 2, 2, 1]), ("34%", [1, 3, 2]), ("1%", [1] * 6)]
)
def test_workers_go_in_batches_after_one_alone(tmp_path, limit, sizes):
    steps = six_workers(tmp_path, limit).flow("update").preview().steps
    assert [len(step.work) for step in steps if "kubelet" in step.title] == [1, 1, 1, *sizes]


def test_a_silent_first_worker_stops_the_flow_with_the_others_untouched(tmp_path):
    world = six_workers(tmp_path, 3)
    world.fleet.after["m3", "kubelet"] = lambda: world.fleet.power_off("w1")
    outcome = world.attempt("update")
    assert not outcome.ok
    assert "restart kubelet on w1" in outcome.text
    assert played(world, "kubelet") == ["m1", "m2", "m3"]


def test_an_audit_policy_reaches_the_api_servers_alone(lab):
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}
    lab.edit(api={"audit_policy": policy}).run("update")
    assert holding(lab, '"level": "Metadata"') == ["m1", "m2", "m3"]
    assert lab.fleet.hosts["m1"].flag("apiserver", "audit-policy-file")


def test_a_node_that_dies_in_an_upgrade_is_replaced_and_the_upgrade_goes_on(lab):
    lab.edit(kubernetes=NEXT).fleet.after["m1", "apiserver"] = lambda: lab.fleet.power_off("m2")
    assert not lab.attempt("update").ok
    assert "saltern.orch.update" in lab.refusal("removal", target="w1")
    lab.run("removal", target="m2")
    lab.run("update")
    assert holding(lab, "1.33.4") == ["m2"]
    assert_settled(lab)


def test_no_member_restarts_while_another_is_down(lab):
    lab.fleet.after["m1", "snapshot"] = lambda: lab.fleet.power_off("m3")
    assert not lab.edit(etcd={"version": "3.5.21"}).attempt("update").ok
    assert [lab.starts()[node]["etcd"] for node in ("m1", "m2")] == [1, 1]


def test_every_client_follows_etcds_port_without_an_outage(lab):
    lab.edit(etcd={"client_port": 12379}).run("update")
    assert not any(re.search(r":2379\b", host.everything()) for host in lab.fleet.hosts.values())
    assert_settled(lab)


@pytest.mark.parametrize("key", ["port", "backend_port"])
def test_the_apis_ports_are_followed_or_refused(lab, key):
    old = lab.pillar.settings["api"][key]
    assert f"api.{key}" in lab.edit(api={key: old + 1000}).refusal("update")


def test_dex_comes_and_goes_with_its_secrets(lab):
    lab.edit(dex=DEX).run("update")
    assert holding(lab, "mockCallback") == ["m1", "m2", "m3"]
    lab.edit().run("update")
    assert holding(lab, "mockCallback") == holding(lab, "--oidc") == []
    assert_settled(lab)


def test_renewal_replaces_every_certificate_that_is_served(tmp_path):
    world = bootstrapped(tmp_path, dex=DEX)
    before = certificates(world)
    world.run("update", renew_certificates=True)
    for (node, component), renewed in certificates(world).items():
        assert not set(renewed.values()) & set(before[node, component].values())
        assert set(renewed.values()) <= set(world.fleet.hosts[node].files[component].values())
    assert_settled(world)


def test_certificates_near_their_end_are_renewed_unasked(tmp_path):
    world = bootstrapped(tmp_path, certificates={"days": 10, "renew_days": 1})
    before = certificates(world)
    world.edit().run("update")
    assert all(renewed != before[key] for key, renewed in certificates(world).items())
    assert_settled(world)


def test_an_unfinished_flow_does_not_hold_up_renewal(lab):
    lab.fleet.failing = {("admin", "drain")}
    assert not lab.attempt("removal", target="w1").ok
    before = certificates(lab)
    lab.edit(api=VERBOSE).run("update", renew_certificates=True)
    assert certificates(lab)["m1", "etcd"] != before["m1", "etcd"]
    assert holding(lab, "--v=7") == []
    assert "removal of w1" in lab.state.unfinished


def test_a_renewal_in_place_of_an_update_says_what_its_check_leaves_out(lab):
    lab.fleet.hosts["w1"].running.discard("kubelet")
    lab.fleet.power_off("w2")
    rest, left_out = lab.flow("update", renew_certificates=True).preview().warnings
    assert rest.startswith("Nothing else is updated")
    assert left_out == "Not Ready before this flow, so not checked: w1."


def test_a_patch_run_that_stopped_reboots_no_node_twice(lab):
    job = {"apply": ["os.patches"], "reboot": True}
    lab.fleet.failing = {("w1", "apply os.patches")}
    assert not lab.attempt("update", **job).ok
    lab.fleet.failing = set()
    lab.run("update", **job)
    assert played(lab, "apply os.patches") == ["w1", "w2", "admin"]
    assert {name: it.boots for name, it in lab.fleet.hosts.items() if it.boots != 1} == {"s1": 0}
    assert_settled(lab)


@pytest.mark.parametrize("flow", ["update", "bootstrap"])
def test_a_kubelet_whose_node_was_deleted_is_restarted(lab, flow):
    starts = lab.starts()
    del lab.fleet.nodes["w1"]
    assert "kubelet: its Node is missing" in lab.flow(flow).preview().render()
    lab.run(flow)
    assert lab.fleet.nodes["w1"]["labels"] == {"node-role.kubernetes.io/worker": ""}
    starts["w1"]["kubelet"] += 1
    assert lab.starts() == starts
    assert_settled(lab)


def test_the_quorum_gate_has_passed_before_a_users_states_are_sent(lab):
    lab.fleet.after["admin", "drain"] = lambda: lab.fleet.power_off("m3")
    outcome = lab.attempt("update", apply=["os.patches"], only=["m1"])
    assert "wait until etcd can do without m1" in outcome.text
    assert "Nothing was changed" not in outcome.text
    sent = [call.arguments["mods"] for _, call in lab.fleet.calls if call.function == "state.apply"]
    assert not any("os.patches" in mods for mods in sent)
