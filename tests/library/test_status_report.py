"""What status says about a cluster, and that the commands it gives do mend it."""

import json
import shlex
from datetime import timedelta

import pytest

from saltern.observe import master
from saltern.record import lock
from saltern.reports.status import screen
from tests.support.clusters import ldap
from tests.support.world import bootstrapped


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    world.snapshot()
    return world


def follow(world, command):
    _, runner, flow, *pillar = shlex.split(command)
    assert runner == "state.orchestrate"
    given = json.loads(pillar[0].removeprefix("pillar=")) if pillar else {}
    world.run(flow.removeprefix("saltern.orch."), **given)


def test_a_healthy_cluster(lab):
    before = lab.on_disk()
    report = lab.status()
    assert (lab.on_disk(), lab.fleet.log) == (before, [])
    assert json.loads(json.dumps(report)) == report
    assert list(report) == [
        *("format", "cluster", "time", "healthy", "problems", "nodes", "etcd", "certificate"),
        *("pending", "pending_templates", "running", "unfinished", "history", "snapshot"),
        *("state", "addons", "leaders", "host_settings", "virtual_ip", "drift"),
    ]
    assert (report["healthy"], report["problems"], report["pending"]) == (True, [], [])
    assert (report["etcd"]["leader"], report["etcd"]["can_lose"]) == ("m1", 1)
    assert report["nodes"]["m2"] == {
        "roles": ["control-plane", "etcd"],
        **{
            "answers": True,
            "ready": True,
            "cordoned": False,
            "fenced": False,
            "maintenance": False,
            "kubelet": "1.33.4",
            "etcd": "3.5.16",
        },
    }
    text = screen.render(report)
    assert text.startswith("Cluster lab is healthy.")
    assert "3 voters, can lose 1, no alarms" in text


def stop_unit(world):
    world.fleet.hosts["m2"].running.discard("etcd")


def stick_learner(world):
    world.fleet.failing = {("s1", "etcd")}
    world.attempt("removal", target="m1")
    world.fleet.failing.clear()


def come_back(world):
    world.fleet.power_off("w2")
    world.run("removal", target="w2")
    world.fleet.power_on("w2")


def stall_api(world):
    world.fleet.power_off("m2")
    world.fleet.hosts["admin"].facts["api"] = None
    world.fleet.after["s1", "host"] = world.fleet.hosts["admin"].facts.clear


def lose_quorum(world):
    world.fleet.wipe("m1")
    world.fleet.wipe("m2")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda world: world.fleet.power_off("m2"), "etcd on m2 is dead: timed out after 2 s."),
        (lambda world: world.fleet.power_off("w1"), "w1 does not answer"),
        (lambda world: world.fleet.wipe("m2"), "m2 has lost all that it was given."),
        (lambda world: world.fleet.wipe("w1"), "w1 has lost all that it was given."),
        (stop_unit, "Not running on m2: etcd."),
        (stall_api, "The API does not answer on admin."),
        (stick_learner, "is stuck as a learner"),
        (come_back, "w2 was removed, but is back"),
        (lose_quorum, "etcd has no quorum: no answer from m1"),
    ],
)
def test_a_fault_is_named_and_the_command_fixes_it(lab, fault, cause):
    fault(lab)
    report = lab.status()
    assert not report["healthy"]
    assert cause in screen.render(report)
    [command] = {it["command"] for it in report["problems"] if it["severity"] == "error"}
    follow(lab, command)
    assert lab.status()["healthy"]


def test_a_silent_minion_on_a_working_node_is_not_sent_for_removal(lab):
    lab.fleet.hosts["m2"].minion_up = lab.fleet.hosts["w1"].minion_up = False
    report = lab.status()
    assert [(it["severity"], it["command"]) for it in report["problems"]] == [
        ("unknown", "salt --timeout=60 m2 test.ping"),
        ("unknown", "salt --timeout=60 w1 test.ping"),
    ]
    assert (report["state"], report["healthy"]) == ("unknown", False)
    text = screen.render(report)
    assert text.startswith("Could not tell whether cluster lab is healthy.")
    assert "but its etcd member answers" in text
    assert "but its Node is Ready" in text
    assert report["etcd"]["can_lose"] == 1


@pytest.mark.parametrize(
    ("days", "words"), [(350, "expires in 14 days"), (370, "expired 5 days ago")]
)
def test_a_certificate_near_its_end(lab, monkeypatch, days, words):
    later = master.now() + timedelta(days=days)
    monkeypatch.setattr(master, "now", lambda: later)
    problem, snapshot = lab.status()["problems"]
    assert snapshot["what"] == f"The last snapshot is {days} days old."
    assert words in problem["what"]
    assert problem["command"] == "salt-run state.orchestrate saltern.orch.update"


def test_strangers_and_alarms(lab):
    lab.fleet.seats.append(seat := lab.fleet._seat("https://192.0.2.99:2380", learner=True))
    lab.fleet.nodes["a b"] = dict(lab.fleet.nodes["w1"])
    alarmed = {**lab.fleet.survey().to_dict(), "alarms": ["NOSPACE"]}
    lab.fleet.hosts["m1"].facts = lab.fleet.hosts["m2"].facts = lab.fleet.hosts["m3"].facts = {
        "etcd": alarmed
    }
    assert [it["command"] for it in lab.status()["problems"]] == [
        "salt-run state.orchestrate saltern.orch.defrag",
        f"etcdctl member remove {seat.id}",
        "kubectl delete node 'a b'",
    ]


def test_pending_changes_are_warnings_that_name_keys_and_no_values(lab):
    connector = ldap(bindPW="hunter2")
    nodes = {"s1": {"roles": ["worker"]}, "w1": {"labels": {"a": "b"}}}
    report = lab.edit(dex={"connectors": [connector]}, nodes=nodes).status()
    assert report["healthy"]
    assert report["pending"] == ["dex.connectors", "nodes.w1.labels.a", "nodes.s1.roles"]
    assert "hunter2" not in repr(report)
    for problem in report["problems"]:
        follow(lab, problem["command"])
    assert lab.status()["problems"] == []


def test_a_running_flow_is_shown_and_its_learner_is_not_stuck(lab):
    stick_learner(lab)
    with lock.held(lab.master().lock_of(lab.pillar), "removal, run by root"):
        report = lab.status()
    assert report["running"] == "removal, run by root"
    assert not any("learner" in it["what"] or "finished" in it["what"] for it in report["problems"])


def test_a_large_broken_cluster_fits_one_screen(tmp_path):
    workers = {f"x{n}": {"address": f"198.51.100.{n}", "roles": ["worker"]} for n in range(1, 31)}
    world = bootstrapped(tmp_path, nodes=workers)
    world.fleet.power_off(*list(workers)[20:])
    lines = screen.render(world.status()).splitlines()
    assert len(lines) < 45
    assert any(line.split()[:3] == ["x30", "worker", "silent"] for line in lines)


def with_api(world, **seen):
    """Lay this over what the admin node reports of the API."""
    admin = world.fleet.hosts["admin"]
    admin.facts["api"] = {**world.fleet._observe(admin, {}, [], kubectl=["admin"])["api"], **seen}
    return world.status()


@pytest.mark.parametrize(
    ("addon", "state", "words"),
    [
        ({"pods": {"Deployment kube-system/coredns": [0, 2]}}, "unhealthy", "CoreDNS 0/2 ready"),
        ({"pods": {"Deployment kube-system/coredns": [1, 2]}}, "healthy", "has 1 of 2 Pods ready"),
        (
            {"drifted": ["ConfigMap kube-system/coredns"]},
            "healthy",
            "ConfigMap kube-system/coredns",
        ),
        ({"unknown": "no answer in 8 s"}, "unknown", "Could not tell: Could not compare CoreDNS"),
    ],
)
def test_an_add_on_is_ready_drifted_or_not_compared(lab, addon, state, words):
    report = with_api(lab, addons={"addon_coredns": addon})
    assert (report["state"], report["healthy"]) == (state, state == "healthy")
    assert words in screen.render(report)
    plan = lab.flow("update").preview()
    assert bool(plan.steps) == ("drifted" in addon)
    assert ("Could not compare CoreDNS" in plan.render()) == ("unknown" in addon)


def test_leases_name_the_leaders(lab):
    assert lab.status()["leaders"] == {"kube-controller-manager": "m1", "kube-scheduler": "m1"}
    stale = {**lab.fleet._leaders(), "kube-scheduler": {"host": "m1", "current": False}}
    [problem] = with_api(lab, leaders=stale)["problems"]
    assert (problem["severity"], problem["what"][:23]) == ("error", "No kube-scheduler leads")
    report = with_api(lab, leaders=None)
    assert (report["state"], report["leaders"]) == ("unknown", None)


def test_a_host_setting_that_was_changed_is_named_and_put_back(lab):
    lab.fleet.hosts["w1"].sysctls["net.ipv4.ip_forward"] = "0"
    report = lab.status()
    assert (report["healthy"], report["host_settings"]["w1"]) == (False, ["net.ipv4.ip_forward"])
    follow(lab, report["problems"][0]["command"])
    lab.fleet.hosts["w1"].facts["swap"] = True
    report = lab.status()
    assert (report["healthy"], report["host_settings"]["w1"]) == (True, ["swap"])


def test_silent_members_are_not_taken_for_a_lost_quorum(lab):
    for name in ("m1", "m2", "m3"):
        lab.fleet.hosts[name].minion_up = False
    report = lab.status()
    assert report["state"] == "unknown"
    assert "orch" not in str(report["problems"])
