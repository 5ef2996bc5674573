"""`saltern.heal` on stand-in hosts, with a clock that only its own waits and the tests move."""

from datetime import datetime, timedelta, timezone

import pytest

from saltern.care.healing import Healing
from saltern.common.errors import InvalidInput, SalternError
from saltern.engine import history
from saltern.engine.result import Result
from saltern.observe import master as clock
from saltern.record import lock
from tests.support import advice
from tests.support.clusters import cluster
from tests.support.outcomes import Killed, assert_settled, kill, played
from tests.support.world import bootstrapped

ON = {"heal": {"enabled": True}, "hooks": {"fence": ["site.off"]}}
DB = {"kind": "stateful-pod", "node": "w2", "namespace": "app", "pod": "db-0", "cause": ""}


class Scheduler:
    def __init__(self, world):
        self.world, self.now, self.locked = world, datetime.now(timezone.utc), 0

    def sleep(self, seconds):
        # Real observations wait out a silent minion.
        self.now += timedelta(seconds=seconds + 10)

    def flow(self, test):
        try:
            if test:
                return self.world.flow("heal").show().result
            self.locked += 1
            return self.world.attempt("heal")
        except SalternError as error:
            return Result.refused("heal", None, error)

    def run(self, test=False):
        return Healing(self.world.pillar, self.world.master, self.flow, self.sleep).run(test=test)

    def minutes(self, count):
        """The last result, and all that the nodes were asked to do."""
        log = []
        for _ in range(count):
            self.world.fleet.log.clear()
            result, self.now = self.run(), self.now + timedelta(minutes=1)
            log += self.world.fleet.log
        self.world.fleet.log[:] = log
        return result


@pytest.fixture
def world(tmp_path):
    return bootstrapped(tmp_path).edit(**ON)


@pytest.fixture
def heal(world, monkeypatch):
    scheduler = Scheduler(world)
    monkeypatch.setattr(clock, "now", lambda: scheduler.now)
    return scheduler


def fenced(world):
    return [name for name, node in world.fleet.nodes.items() if node.get("fenced")]


def decisions(world):
    said = [data["why"] for tag, data in world.events if tag.endswith("/heal")]
    lines = history.listing(world.master(), world.pillar)[1]
    assert all(f"heal: {why}" in lines for why in said)
    return said


def test_it_is_idle_until_it_is_enabled(world, heal):
    world.edit().fleet.power_off("w2")
    before, world.fleet.calls = world.on_disk(), []
    assert heal.minutes(3).text == "Cluster lab: heal.enabled is false."
    assert (world.fleet.calls, world.on_disk()) == ([], before)


def test_it_needs_a_fence_hook():
    with pytest.raises(InvalidInput, match=r"hooks\.fence: is required with heal\.enabled"):
        cluster(heal={"enabled": True})


def test_with_nothing_to_do_it_sends_one_job(world, heal):
    world.fleet.calls.clear()
    assert heal.run().text == "Cluster lab: No node is down."
    assert [call.function for _, call in world.fleet.calls] == ["test.ping"] * 6
    assert decisions(world) == []


def test_a_dead_worker_is_fenced_in_time_and_returns_to_service(world, heal):
    world.fleet.power_off("w2")
    cut = heal.now
    assert heal.run().ok
    assert heal.now - cut == timedelta(seconds=30)
    assert world.fleet.log[:2] == [("admin", "site.off for w2"), ("admin", "out-of-service")]
    assert fenced(world) == ["w2"]
    assert world.status()["nodes"]["w2"]["fenced"]
    heal.minutes(5)
    assert world.fleet.log == []

    world.fleet.power_on("w2")
    heal.minutes(2)
    assert fenced(world) == []
    assert decisions(world) == [
        "w2 is down.",
        "w2 is fenced, and has not come back.",
        "w2 is back.",
        "No node is down.",
    ]
    assert_settled(world)


def test_the_clock_starts_only_once_the_node_is_not_ready_either(world, heal):
    world.fleet.hosts["w2"].minion_up = False
    heal.minutes(3)
    world.fleet.power_off("w2")
    world.fleet.nodes["w2"]["ready_changed"] = (changed := heal.now).timestamp()
    heal.run()
    assert (fenced(world), round((heal.now - changed).total_seconds())) == (["w2"], 30)


@pytest.mark.parametrize("target", ["m1", "w2"])
def test_a_node_that_stays_down_is_fenced_again_and_replaced(world, heal, target):
    world.fleet.power_off(target)
    roles = world.state.nodes[target].node.roles
    heal.minutes(13)
    assert target in world.state.nodes
    heal.minutes(3)
    assert world.fleet.log[0] == ("admin", f"site.off for {target}")
    assert (target in world.state.removed, world.state.nodes["s1"].node.roles) == (True, roles)
    assert len(world.fleet.voters) == 3
    assert_settled(world)


def test_a_replacement_runs_the_hooks_of_a_removal(world, heal):
    hooks = {"fence": ["site.off"], "before_join": ["site.new"], "after_removal": ["site.gone"]}
    world.edit(heal={"enabled": True, "replace_after": 1}, hooks=hooks).fleet.power_off("m1")
    heal.minutes(2)
    assert played(world, "site.new for s1", "site.gone for m1") == ["s1", "admin"]


def test_an_etcd_only_node_is_down_when_its_member_is(tmp_path, monkeypatch):
    nodes = {"m3": {"roles": ["etcd"]}}
    world = bootstrapped(tmp_path, nodes=nodes).edit(nodes=nodes, **ON)
    heal = Scheduler(world)
    monkeypatch.setattr(clock, "now", lambda: heal.now)
    world.fleet.power_off("m3")
    heal.minutes(1)
    assert played(world, "site.off for m3") == ["admin"]
    world.fleet.power_on("m3")
    heal.minutes(1)
    assert not world.state.nodes["m3"].fenced
    world.fleet.power_off("m3")
    heal.minutes(17)
    assert world.fleet.voters == ["m1", "m2", "s1"]


def silence(*names):
    return lambda world: [setattr(world.fleet.hosts[it], "minion_up", False) for it in names]


def only_its_member_answers(world):
    silence("m1")(world)
    world.fleet.hosts["m1"].running.discard("kubelet")


def beside_a_stopped_update(world):
    world.fleet.failing = {("w1", "kubelet")}
    assert not world.attempt("update", restart="kubelet", only="w1").ok
    world.fleet.failing = set()
    world.fleet.power_off("w2")


def in_maintenance(world):
    world.run("maintenance", target="w2")
    world.fleet.power_off("w2")


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        (silence("w2"), "w2 is left alone: only its minion is silent."),
        (only_its_member_answers, "m1 is left alone: only its minion is silent."),
        (lambda world: world.fleet.hosts["w2"].running.discard("kubelet"), "No node is down."),
        (lambda world: world.fleet.power_off("admin"), "nothing else can tell"),
        (silence("admin", "m1", "m2", "m3", "w1", "w2", "s1"), "more than a third"),
        (lambda world: world.fleet.power_off("m1", "w1", "w2"), "more than a third"),
        (lambda world: world.fleet.power_off("m1", "m2"), "that etcd has a quorum"),
        (beside_a_stopped_update, "the update has not finished. Finish it: salt-run"),
        (in_maintenance, "No node is down."),
    ],
)
def test_it_does_no_harm(world, heal, fault, why):
    fault(world)
    assert why in heal.minutes(17).text
    assert (world.fleet.log, heal.locked) == ([], 0)
    assert len(decisions(world)) <= 1
    assert why in heal.run(test=True).text


def test_it_does_nothing_beside_a_running_flow(world, heal):
    world.fleet.power_off("w2")
    with lock.held(world.master().lock_of(world.pillar), "update"):
        assert "beside another flow: update" in heal.run().text


@pytest.mark.parametrize("sls", ["site.off", "site.nothing"])
def test_after_a_failed_fence_it_waits_for_a_person(world, heal, sls):
    """An SLS with no state for that node proves nothing."""
    world.edit(heal={"enabled": True}, hooks={"fence": [sls]})
    world.fleet.failing = {("admin", "site.off for w2")}
    world.fleet.power_off("w2")
    assert heal.run().outcome == "stopped"
    world.edit(**ON).fleet.failing = set()
    waiting = heal.minutes(17).text
    assert (world.fleet.log, fenced(world)) == ([], [])
    [(flow, given)] = advice.commands(waiting)
    world.run(flow, **given)
    heal.minutes(1)
    assert "w2" in world.state.removed


def test_a_second_fence_that_fails_removes_nothing(world, heal):
    world.fleet.power_off("m1")
    heal.minutes(1)
    world.fleet.failing = {("admin", "site.off for m1")}
    heal.minutes(17)
    assert world.fleet.log == [("admin", "site.off for m1")]
    assert list(world.state.unfinished) == ["repair of m1"]
    assert "powered_off" not in str([it.get("text") for it in world.store.history().values()])
    assert "s1" not in world.state.nodes


def test_a_replacement_that_is_killed_is_finished_as_a_removal(world, heal):
    world.fleet.power_off("m1")
    world.fleet.after["s1", "etcd"] = kill
    with pytest.raises(Killed):
        heal.minutes(17)
    [(flow, given)] = advice.commands(heal.minutes(2).text)
    assert world.fleet.log == []
    assert (flow, given["replacement"]) == ("removal", "s1")
    world.run(flow, **given)
    assert_settled(world)


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ({"nodes": {"s1": None}}, "no spare can take its roles"),
        ({"nodes": {"s1": {"pool": "gpu"}}, "pools": {"gpu": {}}}, "no spare can take its roles"),
        ({"heal": {"enabled": True, "replace_after": None}}, "heal.replace_after is null"),
    ],
)
def test_it_never_shrinks_the_cluster(world, heal, edit, why):
    world.edit(**ON | edit).fleet.power_off("m1")
    assert why in heal.minutes(17).text
    assert (world.fleet.voters, fenced(world)) == (["m1", "m2", "m3"], ["m1"])


def test_it_abandons_no_volume_and_keeps_no_flow_out_meanwhile(world, heal):
    world.fleet.obstacles = [{**DB, "kind": "lost-volume", "pod": "", "cause": "db"}]
    world.fleet.power_off("w2")
    assert "would lose the data in PersistentVolume db" in heal.minutes(20).text
    assert ("w2" in world.state.nodes, heal.locked) == (True, 2)
    world.fleet.obstacles = []
    heal.minutes(1)
    assert "w2" in world.state.removed


def test_a_gap_between_its_runs_starts_the_clocks_again(world, heal):
    world.fleet.power_off("w2")
    heal.minutes(1)
    heal.now += timedelta(hours=1)
    assert "It is replaced in 900 s" in heal.run().text


def test_a_preview_changes_nothing(world, heal):
    world.fleet.power_off("w2")
    before = world.on_disk()
    assert "w2 is down. It is fenced in 30 s" in heal.run(test=True).text
    assert (world.on_disk(), world.fleet.log, world.events) == (before, [], [])


@pytest.mark.parametrize("hooks", [{}, ON["hooks"]])
def test_status_names_a_stuck_pod_and_the_commands_that_free_it_and_its_node(world, hooks):
    world.edit(hooks=hooks).fleet.obstacles = [DB]
    world.fleet.power_off("w2")

    def follow(words):
        [command] = [it["command"] for it in world.status()["problems"] if words in it["what"]]
        [(flow, given)] = advice.commands(command)
        world.run(flow, **given)

    follow("will not move Pod app/db-0")
    assert (fenced(world), bool(played(world, "site.off for w2"))) == (["w2"], bool(hooks))
    assert "db-0" not in str(world.status()["problems"])
    world.fleet.power_on("w2")
    follow("w2 is back, and still fenced")
    assert world.status()["healthy"]
    assert_settled(world)


@pytest.mark.parametrize(
    ("fault", "given", "reason"),
    [
        (lambda world: None, {"target": "w2"}, "its minion answers"),
        (silence("w2"), {"target": "w2"}, "its Node is Ready"),
        (lambda world: None, {"target": "w9"}, "which is no node"),
        (lambda world: world.fleet.power_off("w2"), {"target": "w2"}, "hooks.fence has no entry"),
        (lambda world: None, {"target": "w2", "powered_off": "w1"}, "must name the target"),
        (lambda world: None, {}, "heal.enabled is false"),
    ],
)
def test_by_hand_it_fences_only_what_is_down_and_known_to_be_off(world, fault, given, reason):
    fault(world.edit())
    assert reason in world.refusal("heal", **given)


def test_a_host_that_takes_over_a_fenced_node_does_not_keep_its_taint(world):
    world.fleet.power_off("w2")
    world.run("heal", target="w2")
    world.fleet.wipe("w2")
    world.run("removal", target="w2", replacement="w2")
    assert (fenced(world), world.state.nodes["w2"].fenced) == ([], False)
