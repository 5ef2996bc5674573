"""An update's gates, its account of a failure, `restart`, and the binaries that it prunes."""

import pytest

from tests.support.outcomes import Killed, assert_settled, holding, kill, played
from tests.support.world import bootstrapped

NEXT = {"version": "1.34.3"}
VERBOSE = {"extra_args": {"v": 7}}
BAD = {"extra_args": {"bad": 1}}
SECTIONS = {
    "etcd": "etcd",
    "api": "kube-apiserver",
    "controller_manager": "kube-controller-manager",
    "scheduler": "kube-scheduler",
    "kubelet": "kubelet",
    "kube_proxy": "kube-proxy",
}


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    world.fleet.useless = "--bad="
    return world


@pytest.mark.parametrize(("section", "unit"), SECTIONS.items())
def test_a_daemon_that_lives_and_is_useless_costs_one_node(lab, section, unit):
    outcome = lab.edit(**{section: BAD}).attempt("update")
    [node] = set(played(lab, "apiserver" if section == "api" else section))
    assert not outcome.ok
    assert f"The journal of {unit} on {node}." in outcome.text
    assert f"Rolled back: {node}." in outcome.text
    assert f"  {unit}: old on m1, m2" in outcome.text
    assert holding(lab, "--bad=") == []
    lab.edit().run("update")
    assert_settled(lab)


@pytest.mark.parametrize("section", ["scheduler", "kubelet"])
def test_a_flow_killed_before_the_gate_does_not_pass_it(lab, section):
    lab.fleet.after["m1", section] = kill
    with pytest.raises(Killed):
        lab.edit(**{section: BAD}).attempt("update")
    assert holding(lab, "--bad=") == ["m1"]
    assert "Rolled back: m1." in lab.attempt("update").text
    assert holding(lab, "--bad=") == []


def test_a_gate_whose_minion_goes_silent_rolls_nothing_back(lab):
    admin = lab.fleet.hosts["admin"]
    lab.fleet.after["m1", "kubelet"] = lambda: setattr(admin, "minion_up", False)
    outcome = lab.edit(kubelet=VERBOSE).attempt("update")
    assert "Could not tell whether this gate passes: the kubelet" in outcome.text
    assert "  kubelet: new but unchecked on m1; old on" in outcome.text
    assert "The gate failed" not in outcome.text
    assert holding(lab, "--v=7") == ["m1"]
    admin.minion_up = True
    lab.run("update")
    assert_settled(lab)


def test_the_node_of_a_batch_that_fails_its_gate_is_the_one_to_be_named(tmp_path):
    third = {"w3": {"address": "192.0.2.23", "roles": ["worker"], "node_name": "third"}}
    pools = {"pools": {"bad": {"kubelet": BAD}}, "update": {"max_unavailable": 2}}
    lab = bootstrapped(tmp_path, nodes=third)
    lab.fleet.useless = "--bad="
    lab.edit(nodes={"w3": {**third["w3"], "pool": "bad"}}, kubelet=VERBOSE, **pools)
    outcome = lab.attempt("update")
    assert "\n  w3: The gate failed" in outcome.text
    assert "The journal of kubelet on w3." in outcome.text
    assert "Rolled back: w2 and w3." in outcome.text


def test_only_the_first_changed_instance_is_tried_as_the_leader(lab):
    lab.edit(scheduler=VERBOSE).run("update", only=["m2", "m3"])
    assert [
        it for it in lab.fleet.log if it[1] in ("scheduler", "yield-leases", "gate-leaders")
    ] == [
        ("m2", "scheduler"),
        ("m1", "yield-leases"),
        ("m3", "yield-leases"),
        ("admin", "gate-leaders"),
        ("m3", "scheduler"),
    ]


def test_a_failure_on_the_third_node_lists_what_runs_what(lab):
    lab.fleet.after["m3", "kubelet"] = lambda: lab.fleet.failing.add(("admin", "gate-kubelets"))
    outcome = lab.edit(kubelet=VERBOSE).attempt("update", skip=["w2"])
    assert "  kubelet: left out on w2; new on m1 and m2; old on m3 and w1\n" in outcome.text
    assert holding(lab, "--v=7") == ["m1", "m2"]


def test_a_step_that_fails_before_it_assigns_goes_back_to_nothing_older(lab):
    lab.edit(kubelet=VERBOSE).run("update")
    lab.fleet.after["w1", "haproxy"] = lambda: setattr(lab.fleet.hosts["admin"], "minion_up", False)
    lab.fleet.hosts["w1"].running.discard("haproxy")
    assert "Rolled back" not in lab.edit(kubelet={"extra_args": {"v": 8}}).attempt("update").text
    assert holding(lab, "--v=7") == ["m1", "m2", "m3", "w1", "w2"]


def test_a_drained_node_is_back_with_its_workloads_before_the_next_goes(lab):
    lab.edit(kubernetes=NEXT).fleet.after["admin", "uncordon"] = kill
    with pytest.raises(Killed):
        lab.attempt("update")
    lab.run("update")
    turns = [action for _, action in lab.fleet.log if action in ("drain", "workloads-ready")]
    assert turns == ["workloads-ready", *["drain", "workloads-ready"] * 4]


def test_restart_takes_each_daemon_once_even_if_resumed(lab):
    before, job = lab.starts(), {"restart": ["kubelet", "api"]}
    lab.fleet.failing = {("w1", "kubelet")}
    assert not lab.attempt("update", **job).ok
    lab.fleet.failing = set()
    lab.run("update", **job)
    added = {name: dict(it - before[name]) for name, it in lab.starts().items()}
    assert added["m1"] == added["m3"] == {"kubelet": 1, "kube-apiserver": 1}
    assert (added["w2"], added["admin"]) == ({"kubelet": 1}, {})
    assert_settled(lab)
    assert "w2" in lab.run("update", **job).changed
    assert "kube-scheduler" in lab.refusal("update", restart=["kube-schedular"])


def test_binaries_stay_for_one_rollback_and_then_go(lab):
    def versions():
        return sorted(
            it.partition("saltern/")[2] for it in lab.fleet.hosts["w1"].binaries if "kube" in it
        )

    lab.fleet.hosts["w1"].binaries.add("/opt/saltern/site/tools")
    lab.edit(kubernetes=NEXT).run("update")
    assert versions() == ["kubernetes/1.33.4", "kubernetes/1.34.3"]
    lab.edit(kubernetes={"version": "1.34.4"}).run("update")
    assert versions() == ["kubernetes/1.34.3", "kubernetes/1.34.4"]
    assert "/opt/saltern/site/tools" in lab.fleet.hosts["w1"].binaries
    assert_settled(lab)
