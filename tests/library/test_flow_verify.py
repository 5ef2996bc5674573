"""The final check alone, from every node."""

import pytest

from saltern.plan import actions
from tests.support.world import bootstrapped


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def clients(world, **given):
    check = world.flow("verify", **given).preview().check
    [pods] = (it for _, it in check.all_actions if isinstance(it, actions.VerifyPods))
    return sorted(pods.also)


def test_every_node_runs_a_client_and_nothing_is_restarted(lab):
    assert clients(lab) == ["m1", "m2", "m3", "w1", "w2"]
    before = lab.starts(), lab.state
    result = lab.run("verify")
    assert (result.has_changes, result.summary) == (False, "Cluster lab works from every node.")
    assert (lab.starts(), lab.state) == before


def test_status_reports_a_failure_which_holds_up_no_other_flow(lab):
    lab.fleet.failing.add(("admin", "verify-pods"))
    assert lab.attempt("verify").outcome == "stopped"
    assert lab.status()["unfinished"] == ["salt-run state.orchestrate saltern.orch.verify"]
    lab.fleet.failing.clear()
    lab.run("removal", target="w1")
    assert lab.status()["unfinished"] == []


@pytest.mark.parametrize("node", ["w1", "m2", "admin"])
def test_a_node_that_is_down_has_to_be_skipped_by_name(lab, node):
    lab.fleet.power_off(node)
    assert f'"skip": ["{node}"]' in lab.refusal("verify")
    assert node not in clients(lab, skip=node)
    assert lab.run("verify", skip=node).summary.endswith(f"apart from {node}.")


def test_a_member_that_was_dead_beforehand_fails_it(lab):
    lab.fleet.hosts["m2"].running.discard("etcd")
    assert lab.attempt("verify").outcome == "stopped"


def test_a_mistyped_name_is_refused(lab):
    assert "Did you mean 'admin'?" in lab.refusal("verify", skip="admn")
