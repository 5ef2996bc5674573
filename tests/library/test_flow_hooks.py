"""The site's own states, in every flow's plan."""

import pytest

from saltern.common.errors import InvalidInput
from tests.support.clusters import cluster
from tests.support.outcomes import Killed, assert_settled, kill
from tests.support.world import World, bootstrapped

HOOKS = {
    "before_join": ["disks"],
    "before_drain": [{"sls": "noout", "node": "admin"}],
    "after_return": ["healthy"],
    "after_flow": ["notify"],
}
PATCH = {"only": ["w1", "w2"], "apply": ["os.patches"]}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path).edit(hooks=HOOKS)


def story(world, *actions):
    """The hooks that ran, among these actions."""
    log = world.fleet.log
    return [f"{node}: {action}" for node, action in log if " for " in action or action in actions]


def test_an_update_runs_them_around_each_drain_and_after_the_check(lab):
    plan = lab.flow("update", **PATCH).preview().render()
    assert "before_drain: apply noout on admin for w2" in plan
    result = lab.run("update", **PATCH)
    turns = [
        [f"admin: noout for {it}", "admin: drain", "admin: uncordon", f"{it}: healthy for {it}"]
        for it in ("w1", "w2")
    ]
    ending = ["admin: verify-pods", "admin: notify for None"]
    assert story(lab, "drain", "uncordon", "verify-pods") == [*turns[0], *turns[1], *ending]
    assert (result.steps[1].action, result.steps[1].nodes) == ("before_drain", ["w1"])
    assert_settled(lab)
    assert lab.store.drained() == set()


def test_a_hook_has_the_flow_and_the_node_in_its_pillar(tmp_path):
    nodes = {"w1": {"node_name": "worker-one"}}
    world = bootstrapped(tmp_path, nodes=nodes).edit(nodes=nodes, hooks=HOOKS)
    world.run("removal", target="w1")
    pillars = (call.arguments.get("pillar", {}) for _, call in world.fleet.calls)
    assert next(it["saltern_hook"] for it in pillars if "saltern_hook" in it) == {
        **{"hook": "before_drain", "cluster": "lab", "flow": "removal"},
        **{"node": "w1", "node_name": "worker-one"},
    }
    assert world.store.drained() == set()


def test_only_a_new_host_is_prepared_and_before_anything_is_put_on_it(lab, tmp_path):
    lab.run("removal", target="m1", replacement="s1")
    assert story(lab, "host", "drain") == [
        *("s1: disks for s1", "s1: host"),
        *("admin: noout for m1", "admin: drain", "admin: notify for None"),
    ]
    new = World(tmp_path / "new", cluster(hooks={"before_join": "disks"}))
    new.run("bootstrap")
    assert story(new, "host")[:6] == [f"{it}: disks for {it}" for it in sorted(new.state.nodes)]
    assert new.run("bootstrap").changed == []


@pytest.mark.parametrize("how", ["fails", "is killed"])
def test_the_next_node_waits_for_a_hook_that_did_not_pass(lab, how):
    hook = ("w1", "healthy for w1")
    if how == "fails":
        lab.fleet.failing.add(hook)
        result = lab.attempt("update", **PATCH)
        assert result.outcome == "stopped"
        assert "after_return: apply healthy on w1.\n  w1: healthy: made to fail" in result.error
        lab.fleet.failing.clear()
    else:
        lab.fleet.after[hook] = kill
        with pytest.raises(Killed):
            lab.attempt("update", **PATCH)
    assert "admin: noout for w2" not in story(lab)
    lab.run("update", **PATCH)
    assert story(lab)[:2] == ["w1: healthy for w1", "admin: noout for w2"]
    assert_settled(lab)


@pytest.mark.parametrize("stop", ["noout for w1", "drain"])
@pytest.mark.parametrize(("flow", "given"), [("update", PATCH), ("removal", {"target": "w1"})])
def test_a_cancel_ends_what_before_drain_began(lab, flow, given, stop):
    lab.fleet.after["admin", stop] = kill
    with pytest.raises(Killed):
        lab.attempt(flow, **given)
    lab.run(flow, cancel=True, **({"target": "w1"} if flow == "removal" else {}))
    assert story(lab) == ["w1: healthy for w1", "admin: notify for None"]
    assert_settled(lab)


def test_a_failed_last_hook_stops_the_flow_and_holds_up_no_other(lab):
    lab.fleet.failing.add(("admin", "notify for None"))
    result = lab.attempt("removal", target="w1")
    assert (result.outcome, result.steps[-2].result) == ("stopped", True)
    assert "cancel" not in result.error
    assert lab.status()["unfinished"]
    lab.fleet.failing.clear()
    lab.run("removal", target="w1")
    assert story(lab) == ["admin: notify for None"]


def test_a_hook_that_cannot_run_is_refused_beforehand(lab):
    lab.fleet.broken_sls["healthy"] = "No matching sls found for 'healthy'"
    assert "hooks.after_return: healthy on w2: No matching" in lab.refusal("update", **PATCH)
    lab.edit(hooks={"after_flow": {"sls": "notify", "node": "s1"}})
    lab.fleet.power_off("s1")
    assert "notify on s1: its minion was silent" in lab.refusal("update")


def test_the_hooks_of_a_silent_node_do_not_keep_it_in_the_cluster(lab):
    lab.edit(hooks={"before_drain": ["flush", {"sls": "noout", "node": "admin"}]})
    lab.fleet.hosts["w1"].minion_up = False
    result = lab.run("removal", target="w1")
    assert story(lab, "drain") == ["admin: noout for w1", "admin: drain"]
    assert "w1 does not answer, so its hook flush is skipped." in result.warnings


@pytest.mark.parametrize(("flow", "given"), [("update", PATCH), ("removal", {"target": "w1"})])
def test_after_drain_runs_on_the_empty_node_before_anything_else(lab, flow, given):
    lab.edit(hooks={"after_drain": "detach"})
    lab.fleet.failing.add(("w1", "detach for w1"))
    assert lab.attempt(flow, **given).outcome == "stopped"
    assert lab.fleet.log[-2:] == [("admin", "drain"), ("w1", "detach for w1")]
    lab.fleet.failing.clear()
    lab.run(flow, **given)
    assert story(lab, "drain")[:2] == ["admin: drain", "w1: detach for w1"]


@pytest.mark.parametrize("target", ["w1", "m1"])
@pytest.mark.parametrize("fault", ["power_off", "wipe"])
def test_a_dead_nodes_hooks_run_elsewhere_before_it_loses_its_node(lab, target, fault):
    elsewhere = {"sls": "noout", "node": "admin"}
    lab.edit(hooks={"before_drain": ["flush", elsewhere], "after_drain": [elsewhere]})
    getattr(lab.fleet, fault)(target)
    result = lab.run("removal", target=target)
    assert story(lab, "drain", "delete-node")[:2] == [
        f"admin: noout for {target}",
        "admin: delete-node",
    ]
    assert story(lab) == [f"admin: noout for {target}"]
    assert any(it.endswith("so its hook flush is skipped.") for it in result.warnings)


@pytest.mark.parametrize("is_dead", [False, True])
@pytest.mark.parametrize("targets", [["w1"], ["m1"], ["w1", "w2"]])
def test_after_removal_runs_on_an_admin_node_until_it_has_passed(tmp_path, targets, is_dead):
    nodes = {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}
    lab = bootstrapped(tmp_path, nodes=nodes).edit(nodes=nodes, hooks={"after_removal": "forget"})
    if is_dead:
        lab.fleet.power_off(targets[0])
    lab.fleet.failing.add(("admin", f"forget for {targets[-1]}"))
    result = lab.attempt("removal", target=targets)
    assert (result.outcome, "cancel" in result.error) == ("stopped", False)
    assert lab.fleet.nodes.keys().isdisjoint(targets)
    lab.fleet.failing.clear()
    lab.run("removal", target=targets)
    assert story(lab) == [f"admin: forget for {name}" for name in targets]
    lab.run("removal", target=targets)
    assert story(lab) == []


def test_after_removal_is_not_run_for_a_node_that_stays(lab):
    lab.edit(hooks={"after_removal": "forget"})
    lab.fleet.after["admin", "drain"] = kill
    with pytest.raises(Killed):
        lab.attempt("removal", target="w1")
    lab.run("removal", target="w1", cancel=True)
    assert story(lab) == []
    lab.fleet.wipe("m2")
    lab.run("removal", target="m2", replacement="m2")
    assert story(lab) == []


def test_a_hook_has_its_own_deadline(lab):
    lab.edit(hooks={"after_flow": "notify"}, timeouts={"hook": 7})
    assert [part.timeout for part in lab.flow("update").preview().after[0].parts] == [7]


@pytest.mark.parametrize("flow", ["defrag", "restore", "reset", "verify"])
def test_every_flow_ends_with_after_flow(lab, flow):
    lab.snapshot()
    given = {"restore": {"snapshot": "latest", "confirm": "lab"}, "reset": {"confirm": "lab"}}
    lab.run(flow, **given.get(flow, {}))
    assert story(lab) == ["admin: notify for None"]


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ({"before_drian": ["a"]}, "before_drain"),
        ({"after_flow": ["a, b"]}, "not the name of one SLS"),
        ({"after_flow": ["site.*"]}, "not the name of one SLS"),
        ({"after_flow": [{"sls": "a", "nodes": "m1"}]}, "unknown key"),
        ({"after_flow": [{"node": "m1"}]}, r"after_flow\[0\]\.sls"),
    ],
)
def test_a_mistyped_hook_is_explained(hooks, cause):
    with pytest.raises(InvalidInput, match=cause):
        cluster(hooks=hooks)
