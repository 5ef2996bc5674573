"""What a flow finds before its first change, and the removal of workers."""

import pytest

from saltern.common.errors import Refused
from tests.support import advice
from tests.support.outcomes import assert_settled, played
from tests.support.world import World, bootstrapped

WORKERS = {f"w{n}": {"address": f"192.0.2.2{n}", "roles": ["worker"]} for n in range(3, 7)}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def obstacle(kind, pod="web-1", cause="", node="w2"):
    return {"kind": kind, "node": node, "namespace": "app", "pod": pod, "cause": cause}


def test_a_refusal_has_the_causes_the_warnings_and_a_command_that_works(lab):
    lab.fleet.obstacles = [
        obstacle("no-controller", "debug"),
        obstacle("local-volume", "db-0", "db"),
    ]
    text = lab.refusal("removal", target="w2")
    assert text == (
        "Refused: w2 cannot be drained. Nothing was changed.\n\n"
        "  Pod app/debug has no controller, so nothing would bring it back.\n\n"
        "Warning: volume db is local to w2, so Pod app/db-0 cannot start elsewhere with its data. "
        "See `kubectl -n app describe pvc db`.\n\n"
        "Delete that Pod, or allow its eviction:\n"
        "  salt-run state.orchestrate saltern.orch.removal "
        """pillar='{"target": "w2", "evict_bare_pods": true}'"""
    )
    [(flow, given)] = advice.commands(text)
    assert "volume db is local" in lab.run(flow, **given).text


@pytest.mark.parametrize("given", [{"reboot": True}, {}])
def test_what_is_certain_refuses_an_update_and_its_preview(lab, given):
    lab.fleet.obstacles = [obstacle("no-controller")]
    assert lab.flow("update").preview().warnings == []
    lab.edit(**({} if given else {"kubernetes": {"version": "1.34.3"}}))
    assert "w2 cannot be drained" in lab.refusal("update", **given)
    with pytest.raises(Refused, match="Pod app/web-1"):
        lab.flow("update", **given).preview()


@pytest.mark.parametrize("kind", ["spent-budget", "no-other-node", "tolerates-cordon"])
def test_the_rest_is_a_warning_with_a_command(lab, kind):
    lab.fleet.obstacles = [obstacle(kind, cause="web")]
    [warning] = lab.flow("removal", target="w2").preview().warnings
    assert "Pod app/web-1" in warning
    assert "`kubectl -n app describe" in warning


@pytest.mark.parametrize("kind", ["closed-budget", "two-budgets", "runs-once"])
def test_what_an_operator_or_time_may_clear_is_left_to_the_drain(lab, kind):
    lab.fleet.obstacles = [obstacle(kind, cause="web")]
    [warning] = lab.run("removal", target="w2").warnings
    assert "Pod app/web-1" in warning


GONE = 'failed calling webhook "pods.example.test": Post: service "gone" not found'


def test_a_dead_webhook_refuses_a_gate_is_in_status_and_holds_up_no_recovery(lab):
    lab.fleet.admission = GONE
    assert "m1 cannot be taken through the gates" in lab.refusal(
        "update", restart=["api"], only=["m1"]
    )
    [problem] = [it for it in lab.status()["problems"] if it["severity"] == "error"]
    assert GONE in problem["what"]
    lab.fleet.power_off("m1")
    assert any(GONE in it for it in lab.flow("removal", target="m1").preview().warnings)


@pytest.mark.parametrize("admission", [None, 'failed calling webhook "a": no endpoints available'])
def test_a_webhook_that_may_come_back_is_a_warning(lab, admission):
    lab.fleet.admission = admission
    [warning] = lab.flow("update", restart=["api"]).preview().warnings
    assert (admission or "Could not tell") in warning


def test_what_the_api_would_deny_is_refused_before_the_first_change(lab):
    def addons(**values):
        item = {"apiVersion": "v1", "kind": "ConfigMap"}
        return {
            name: {"manifest": {**item, "metadata": {"name": name}, "data": {"a": value}}}
            for name, value in values.items()
        }

    lab.edit(addons=addons(same="1", web="1")).run("update")
    denied = [{"text": "it is denied", "is_certain": True}]
    lab.fleet.objections = dict.fromkeys(("secrets", "same", "web"), denied)
    assert "the Secrets cannot be rewritten" in lab.refusal("rotate", what=["encryption-key"])
    text = lab.edit(addons=addons(same="1", web="2")).refusal("update")
    assert text.startswith("Refused: addons.web cannot be applied.")


def test_no_workload_keeps_a_dead_node_in(lab):
    lab.fleet.obstacles = [obstacle("closed-budget"), obstacle("local-volume", cause="db")]
    lab.fleet.power_off("w2")
    assert "volume db is local to w2" in lab.run("removal", target="w2").text
    assert played(lab, "drain") == []


def test_a_ready_worker_is_drained_without_its_minion(lab):
    lab.fleet.obstacles = [obstacle("closed-budget", cause="web")]
    lab.fleet.hosts["w2"].minion_up = False
    assert "Warning: PodDisruptionBudget app/web" in lab.run("removal", target="w2").text
    assert [action for _, action in lab.fleet.log][:3] == ["drain", "may-leave", "delete-node"]


def test_an_sls_that_does_not_render_is_refused_once_for_all_nodes(lab):
    lab.fleet.broken_sls = {"os.pathces": "No matching sls found"}
    text = lab.refusal("update", apply=["os.pathces"])
    assert text.startswith("Refused: admin, m1, m2 and 3 more cannot be patched.")
    assert text.count("apply os.pathces: No matching sls found") == 1


def test_too_little_disk_is_refused_and_barely_enough_is_a_warning(lab, tmp_path):
    lab.fleet.hosts["s1"].free = 100 * 10**6
    assert "s1 has 100.0 MB free" in lab.refusal("removal", target="m1")
    lab.fleet.hosts["s1"].free = 500 * 10**6
    [warning] = lab.flow("removal", target="m1").preview().warnings
    assert "needs about" in warning
    lab.fleet.hosts["m2"].free = 1000
    assert "for a snapshot" in lab.refusal("removal", target="m1")
    new = World(tmp_path / "new")
    new.fleet.hosts["w1"].free = 0
    assert "for binaries" in new.refusal("bootstrap")


def test_a_pillar_with_no_node_for_dns_is_refused_but_blocks_no_removal(lab, tmp_path):
    def tainted(taint):
        return {"nodes": {it: {"taints": [taint]} for it in ("m1", "m2", "m3", "w1", "w2")}}

    assert "CoreDNS" in World(tmp_path / "new").edit(**tainted("a:NoSchedule")).refusal("bootstrap")
    assert "CoreDNS" in lab.edit(**tainted("a=b:NoExecute")).refusal("update")
    lab.flow("removal", target="w2").preview()
    for taint in ("CriticalAddonsOnly=true:NoSchedule", "a:PreferNoSchedule"):
        lab.edit(**tainted(taint)).flow("update").preview()


@pytest.fixture
def six(tmp_path):
    return bootstrapped(tmp_path, nodes=WORKERS).edit(nodes=WORKERS, update={"max_unavailable": 2})


def test_workers_leave_in_batches_that_wait_for_their_workloads(six):
    targets = ["w2", "w3", "w4", "w5"]
    titles = [
        part.title
        for it in six.flow("removal", target=targets).preview().steps
        for part in it.parts
    ]
    assert [it for it in titles if it.startswith(("drain", "wait"))] == [
        "drain w2",
        "wait for the workloads from w2",
        "drain w3 and w4",
        "wait for the workloads from w3 and w4",
        "drain w5",
    ]
    assert "delete w2; delete w3; delete w4; delete w5" in six.run("removal", target=targets).text
    assert sorted(six.fleet.nodes) == ["m1", "m2", "m3", "w1", "w6"]
    assert not any(six.fleet.hosts[name].files for name in targets)
    assert six.run("removal", target=targets).changed == []
    assert_settled(six)


@pytest.mark.parametrize("way", [0, 1])
def test_a_list_that_stopped_is_finished_or_cancelled(six, way):
    six.fleet.failing = {("w3", "stop")}
    outcome = six.attempt("removal", target=["w2", "w3", "w4", "w5"])
    six.fleet.failing = set()
    flow, given = advice.commands(outcome.text)[way]
    six.run(flow, **given)
    assert {"w2", "w3", "w4", "w5"} & six.fleet.nodes.keys() == [set(), {"w3", "w4", "w5"}][way]
    assert_settled(six)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"target": ["w1", "m1"]}, "only workers"),
        ({"target": ["w1", "w2"]}, "w2 is the last worker"),
        ({"target": ["w1", "w22"]}, "Did you mean w2?"),
        ({"target": ["w1", "s1"]}, "s1 is a spare"),
        ({"target": ["w1", "w2"], "replacement": "s1"}, "one node"),
        ({"target": []}, "needs a target"),
    ],
)
def test_a_list_that_cannot_go_is_refused_whole(lab, given, words):
    assert words in lab.refusal("removal", **given)


def test_a_removed_server_that_still_runs_is_named(lab):
    lab.fleet.cut_off.add("m1")
    lab.fleet.hosts["m1"].minion_up = False
    lab.fleet.power_on()
    assert "Warning: m1 still runs" in lab.run("removal", target="m1").text
    said = " ".join(it["what"] for it in lab.status()["problems"] if it["severity"] == "error")
    assert "m1 was removed, but still runs" in said
    assert "kube-scheduler is led from m1" in said
    lab.fleet.power_off("m1")
    assert lab.status()["healthy"]
