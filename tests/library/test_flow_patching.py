"""`update apply=...` also upgrades the packages that Saltern holds, and nothing else."""

import pytest

from saltern.flows import update
from saltern.flows.update.patching import PatchPackages
from tests.library.test_flow_resuming import moments
from tests.support import advice
from tests.support.outcomes import assert_settled, played
from tests.support.world import World, bootstrapped

PATCH = {"apply": ["os.patches"]}
NEXT = {"version": "1.34.3"}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def packages(world, **given):
    steps = world.flow("update", **given).preview().steps
    return {
        node: sorted(action.packages)
        for step in steps
        for node, action in step.all_actions
        if isinstance(action, PatchPackages)
    }


def test_packages_are_upgraded_on_a_drained_node_behind_the_gate(lab):
    starts = lab.starts()
    lab.run("update", **PATCH, only=["w1"])
    log = [action for _, action in lab.fleet.log]
    order = ["drain", "apply os.patches", "patch-packages", "containerd", "gate-kubelets", "stamp"]
    found = [log.index(action) for action in [*order, "uncordon"]]
    assert found == sorted(found)
    starts["w1"].update(["containerd", "haproxy"])
    assert lab.starts() == starts
    assert_settled(lab)


def test_each_node_upgrades_what_it_holds(lab):
    runtime = {name: ["containerd", "haproxy", "runc"] for name in ("m1", "m2", "m3", "w1", "w2")}
    assert packages(lab, **PATCH) == {"admin": ["haproxy"], **runtime}
    assert packages(lab, reboot=True) == {}


@pytest.mark.parametrize("containerd", [{"version": "2.1.4"}, {"managed": False}])
def test_a_pinned_or_unmanaged_containerd_is_left_alone(tmp_path, containerd):
    world = World(tmp_path).edit(containerd=containerd)
    for host in world.fleet.hosts.values():
        host.running.add("containerd")
    world.run("bootstrap")
    starts = world.fleet.hosts["w1"].starts["containerd"]
    assert packages(world, **PATCH, only=["w1"]) == {"w1": ["haproxy"]}
    world.run("update", **PATCH, only=["w1"])
    assert world.fleet.hosts["w1"].starts["containerd"] == starts


def test_a_package_that_fails_the_gate_costs_one_node_which_stays_drained(lab):
    lab.fleet.failing = {("admin", "gate-kubelets")}
    for _ in range(2):
        assert "The gate failed" in lab.attempt("update", **PATCH, only=["w1", "w2"]).error
        assert [name for name, it in lab.fleet.nodes.items() if it["unschedulable"]] == ["w1"]
    lab.fleet.failing = set()
    lab.run("update", **PATCH, only=["w1", "w2"])
    assert played(lab, "apply os.patches") == ["w2"]
    assert played(lab, "patch-packages") == ["w1", "w2"]
    assert_settled(lab)


@pytest.mark.parametrize("reboot", [{}, {"reboot": True}])
def test_wherever_it_is_killed_the_same_command_upgrades_every_node(lab, reboot):
    given = {**PATCH, **reboot, "only": ["m1", "w1"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            type(lab.fleet),
            "_do_patch_packages",
            lambda fleet, host, step: fleet.data.update({host.name: "upgraded"}),
        )
        found = moments(lab, "update", given)
        assert len(found) > 20
        for number, (label, captured) in enumerate(found[::2]):
            again = World.restored(lab.directory / str(number), captured)
            again.run("update", **given)
            assert sorted(again.fleet.data) == given["only"], label
            assert_settled(again)


@pytest.mark.parametrize("given", [PATCH, {"reboot": True}])
@pytest.mark.parametrize("edit", [{"kubernetes": NEXT}, {"etcd": {"version": "3.6.4"}}])
def test_patching_refuses_a_pending_minor_upgrade(tmp_path, edit, given):
    lab = bootstrapped(tmp_path, etcd={"version": "3.5.32"})
    text = lab.edit(**{"etcd": {"version": "3.5.32"}, **edit}).refusal("update", **given)
    assert "new minor version" in text
    assert advice.commands(text) == [("update", {})]
    lab.run("update")
    lab.run("update", **given)


def test_a_new_patch_version_goes_along(lab):
    lab.edit(kubernetes={"version": "1.33.5"}).run("update", **PATCH)
    assert lab.fleet.nodes["w1"]["version"] == "1.33.5"


def test_a_minor_upgrade_does_not_slip_into_a_resumed_run(lab):
    lab.fleet.failing = {("w1", "apply os.patches")}
    assert not lab.attempt("update", **PATCH).ok
    text = lab.edit(kubernetes=NEXT).refusal("update", **PATCH)
    assert advice.commands(text) == [("update", {"cancel": True})]
    lab.run("update", cancel=True)
    lab.run("update")


def test_a_run_that_began_with_both_can_be_finished(lab, monkeypatch):
    lab.edit(kubernetes=NEXT).fleet.failing = {("m2", "apiserver")}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(update, "require_no_minor", lambda *_: None)
        assert not lab.attempt("update", **PATCH).ok
    lab.fleet.failing = set()
    lab.run("update", **PATCH)
    assert_settled(lab)
