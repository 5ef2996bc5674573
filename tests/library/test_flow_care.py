"""What the master's scheduler does unasked, on stand-in hosts."""

import shutil
from datetime import datetime, timedelta, timezone

import pytest

from saltern.backup import catalog
from saltern.care.jobs import Care
from saltern.care.pillars import Pillars
from saltern.care.policy import Policy
from saltern.common import commands
from saltern.common.commands import Route
from saltern.common.errors import InvalidInput, Refused, SalternError
from saltern.engine.result import Result
from saltern.observe import master as clock
from saltern.record import lock
from tests.support.clusters import cluster
from tests.support.outcomes import Killed, kill
from tests.support.released import RELEASES
from tests.support.world import World, bootstrapped

SNAPSHOT, RENEWAL = ("snapshot", "complete"), ("renew", "complete")


@pytest.fixture(autouse=True)
def _own_route():
    token = commands.ROUTE.set(Route())
    yield
    commands.ROUTE.reset(token)


@pytest.fixture
def world(tmp_path):
    """With no snapshot."""
    world = bootstrapped(tmp_path)
    shutil.rmtree(world.store.snapshots, ignore_errors=True)
    return world


def care(world, option=None, *, pillars=None, test=False, patience=0, other_jobs=tuple):
    """As a master that has just started: it remembers nothing. `pillars` is by environment."""
    pillars = {None: world.pillar} if pillars is None else pillars

    def read(route):
        if route.pillarenv not in pillars:
            raise Refused("the master's pillar has no `saltern` key.")
        return pillars[route.pillarenv]

    def renew():
        try:
            return world.attempt("renew")
        except SalternError as error:
            return Result.refused("renew", None, error)

    found = Pillars(read, Route(), sorted(filter(None, pillars)))
    policy, master = Policy.read(option), lambda _: world.master()
    return list(
        Care(world.records, policy, found, master, renew, other_jobs, patience).run(test=test)
    )


def outcomes(world, *option, **how):
    return [(it.flow, it.outcome) for it in care(world, *option, **how)]


def assert_quiet(world, *option, **how):
    before = world.on_disk()
    world.fleet.calls.clear()
    assert care(world, *option, **how) == []
    assert (world.fleet.calls, world.on_disk()) == ([], before)


def later(monkeypatch, **time):
    monkeypatch.setattr(clock, "now", lambda: datetime.now(timezone.utc) + timedelta(**time))


def make_due(world, node="w1"):
    world.edit(certificates={"days": 20, "renew_days": 5})
    world.run("update", renew_certificates=True, only=[node])
    world.edit().snapshot()


def test_a_snapshot_is_due_by_the_age_of_the_newest(world, monkeypatch):
    assert outcomes(world) == [SNAPSHOT]
    later(monkeypatch, hours=5.9)
    monkeypatch.setattr(lock, "held", None)  # with nothing due, no lock is taken
    assert_quiet(world)
    assert outcomes(world, {"snapshot_hours": 1}, test=True) == [("snapshot", "planned")]
    later(monkeypatch, hours=6)
    assert outcomes(world, test=True) == [("snapshot", "planned")]
    assert len(catalog.newest_first(world.store.snapshots)) == 1


def test_a_snapshot_from_the_future_does_not_count(world, monkeypatch):
    world.snapshot()
    later(monkeypatch, minutes=-1)
    assert outcomes(world, {"renew": False}) == [SNAPSHOT]


def test_certificates_are_renewed_once_by_the_pillars_margin(world):
    make_due(world)
    assert_quiet(world.edit(certificates={"renew_days": 5}))
    [result] = care(world.edit())
    assert (result.outcome, result.changed) == ("complete", ["w1"])
    assert_quiet(world)


def test_a_renewal_that_fails_is_tried_again_only_after_hours(world, monkeypatch):
    make_due(world)
    world.fleet.power_off("w1")
    [result] = care(world)
    assert (result.cluster, result.outcome) == ("lab", "deferred")
    assert_quiet(world)
    world.fleet.power_on("w1")
    later(monkeypatch, hours=6.1)
    assert outcomes(world) == [SNAPSHOT, RENEWAL]


def test_a_renewal_that_was_killed_is_resumed_at_once(world):
    make_due(world)
    world.fleet.after["w1", "kubelet"] = kill
    with pytest.raises(Killed):
        care(world)
    assert outcomes(world) == [RENEWAL]
    assert world.state.unfinished == {}


def test_cas_near_their_end_are_a_failure(tmp_path, monkeypatch):
    world = bootstrapped(tmp_path, certificates={"days": 3650})
    later(monkeypatch, days=3640)
    [result] = care(world, {"snapshot_hours": 0})
    assert "the CAs end within 30 days" in result.error


@pytest.mark.parametrize(
    ("option", "done"),
    [
        (False, []),
        ({"skip": ["lab"]}, []),
        ({"renew": False}, [SNAPSHOT]),
        ({"snapshot_hours": 0}, [RENEWAL]),
        ({"skip": "other"}, [SNAPSHOT, RENEWAL]),
    ],
)
def test_a_site_can_turn_it_off(world, option, done):
    make_due(world)
    shutil.rmtree(world.store.snapshots)
    assert outcomes(world, option) == done


@pytest.mark.parametrize(
    "option",
    ["never", [], {"renew": "x"}, {"snapshot_hours": -1}, {"snapshot_hours": "6h"}, {1: 2}],
)
def test_an_unclear_option_is_refused(option):
    with pytest.raises(InvalidInput, match="saltern_care"):
        Policy.read(option)


@pytest.mark.parametrize("kind", ["flow", "snapshot"])
def test_a_flow_or_a_snapshot_that_is_running_is_no_failure(world, kind):
    with lock.held(world.master().lock_of(world.pillar, kind), "somebody"):
        assert_quiet(world)


def test_nor_is_a_flow_that_takes_the_lock_first(world, monkeypatch):
    make_due(world)
    held, attempt = lock.held(world.master().lock_of(world.pillar), "somebody"), world.attempt

    def overtaken(flow):
        held.__enter__()
        return attempt(flow)

    monkeypatch.setattr(world, "attempt", overtaken)
    assert care(world) == []
    held.__exit__(None, None, None)


def test_what_is_no_cluster_yet_or_any_more_is_no_failure(world, tmp_path):
    new = World(tmp_path / "new")
    assert_quiet(new)
    new.fleet.failing.add(("m2", "apiserver"))
    assert not new.attempt("bootstrap").ok
    assert_quiet(new)

    shutil.copytree(world.store.directory, world.records / "lab.copy")
    (world.records / "lost+found").mkdir()
    world.fleet.failing.add(("m1", "clean"))
    assert not world.attempt("reset", confirm="lab").ok
    assert_quiet(world)
    world.fleet.failing.clear()
    world.run("reset", confirm="lab")
    assert_quiet(world)


def test_a_stopped_restore_keeps_its_latest_snapshot(world, monkeypatch):
    world.snapshot()
    world.fleet.failing.add(("m1", "kubelet"))
    assert not world.attempt("restore", snapshot="latest", confirm="lab").ok
    kept = catalog.newest_first(world.store.snapshots)
    later(monkeypatch, hours=7)
    [result] = care(world)
    assert "the restore has not finished" in result.error
    assert catalog.newest_first(world.store.snapshots) == kept


def test_one_clusters_failure_costs_no_other_its_snapshot(world):
    (world.records / "broken").mkdir()
    (world.records / "broken/cluster.json").write_text("{")
    failed, taken = care(world, {"renew": False})
    assert (failed.cluster, taken.cluster, taken.ok) == ("broken", "lab", True)
    assert "damaged" in failed.error


def test_a_cluster_with_no_quorum_is_a_failure(world):
    world.fleet.power_off("m1", "m2")
    [result] = care(world, patience=0.1)
    assert "no voter in a quorum" in result.error


def test_it_waits_for_minions_to_connect(world):
    def connect():
        for host in world.fleet.hosts.values():
            host.minion_up = True
        return []

    for host in world.fleet.hosts.values():
        host.minion_up = False
    assert outcomes(world, patience=60, other_jobs=connect) == [SNAPSHOT]


def test_it_waits_for_the_sites_own_job_and_does_not_repeat_its_work(world):
    seen = iter([lambda: ["saltern-snapshot"], lambda: world.snapshot() and []])
    assert care(world, patience=60, other_jobs=lambda: next(seen)()) == []
    assert len(catalog.newest_first(world.store.snapshots)) == 1


def test_a_missing_pillar_is_a_failure_once_something_is_due(world):
    [result] = care(world, pillars={"prod": cluster(name="other")})
    assert "no pillar that the master can read defines cluster lab" in result.error
    world.snapshot()
    assert_quiet(world, pillars={})


def test_the_last_flow_says_which_of_two_environments_is_the_clusters(world):
    pillars = {"dev": cluster(certificates={"renew_days": 5}), "prod": world.pillar}
    [result] = care(world, pillars=pillars)
    assert "dev and prod each define cluster lab" in result.error
    commands.ROUTE.set(Route("prod", "live"))
    make_due(world)
    commands.ROUTE.set(Route())
    assert outcomes(world, pillars=pillars) == [RENEWAL]
    last = [*world.store.history().values()][-1]
    assert (last["flow"], last["pillarenv"], last["saltenv"]) == ("renew", "prod", "live")


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_an_earlier_releases_cluster_is_found_with_no_flow_first(release, tmp_path):
    world = release.load("idle", tmp_path)
    shutil.rmtree(world.store.snapshots)
    pillars = {"base": cluster(name="other"), "prod": world.pillar}
    assert outcomes(world, {"renew": False}, pillars=pillars) == [SNAPSHOT]
    assert_quiet(world, pillars=pillars)
