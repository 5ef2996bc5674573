"""Kill a flow at every moment that leaves something else behind, and run the same command again."""

import pytest

from saltern.common import atomic
from tests.support.clusters import cluster
from tests.support.fleet import StandInFleet
from tests.support.kubeadm import KubeadmWorld
from tests.support.world import World, bootstrapped

SMALL = {"w2": None}


def moments(world, flow, given):
    """What a SIGKILL would leave before and after each fleet call and each write of the record."""
    found = []

    def capture(label):
        captured = world.capture()
        if not found or captured != found[-1][1]:
            found.append((label, captured))

    def watched(function, label):
        def wrapper(*arguments):
            capture(f"before {label(*arguments)}")
            result = function(*arguments)
            capture(f"after {label(*arguments)}")
            return result

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atomic, "write", watched(atomic.write, lambda path, _: path.name))
        call = watched(StandInFleet.call, lambda _, calls, __: f"a call to {list(calls)}")
        patch.setattr(StandInFleet, "call", call)
        world.run(flow, **given)
    return found


def end_state(world):
    """All but what is random: keys, certificates and IDs."""
    fleet, held = world.fleet, world.store.load()
    random = (".crt", ".key", "encryption.yaml", "owner.json")
    files = {
        name: {k: v for it in host.files.values() for k, v in it.items() if not k.endswith(random)}
        for name, host in fleet.hosts.items()
    }
    hosts = {name: (it.on, it.running, sorted(it.stamps)) for name, it in fleet.hosts.items()}
    record = held and [
        getattr(held.state, it) for it in ("nodes", "removed", "unfinished", "established")
    ]
    return fleet.voters, fleet.learners, fleet.nodes, fleet.outages, hosts, record, files


def assert_every_rerun_converges(world, flow, every=1, **given):
    found = moments(world, flow, given)[::every]
    expected, failures = end_state(world), []
    assert len(found) > 20
    for number, (label, captured) in enumerate(found):
        again = world.restored(world.directory / str(number), captured)
        try:
            again.run(flow, **given)
            assert end_state(again) == expected
        except Exception as error:  # noqa: BLE001 - every moment that fails is reported together
            failures.append(f"killed {label} (moment {number}): {error!s:.1500}")
    assert not failures, "\n\n".join(failures)


def test_a_first_bootstrap(tmp_path):
    assert_every_rerun_converges(World(tmp_path, cluster(nodes=SMALL)), "bootstrap")


def test_a_bootstrap_that_adds_a_member(tmp_path):
    world = bootstrapped(tmp_path, nodes=SMALL).edit(nodes=SMALL | {"s1": {"roles": ["etcd"]}})
    assert_every_rerun_converges(world, "bootstrap")


def test_replacing_a_healthy_node(tmp_path):
    assert_every_rerun_converges(bootstrapped(tmp_path, nodes=SMALL), "removal", target="m1")


def test_replacing_a_dead_node(tmp_path):
    world = bootstrapped(tmp_path, nodes=SMALL)
    world.fleet.power_off("m1")
    assert_every_rerun_converges(world, "removal", target="m1", replacement="s1")


@pytest.mark.parametrize(
    "taken", [{"address": "192.0.2.11"}, {"address": "192.0.2.11", "node_name": "m1"}], ids=str
)
def test_a_spare_that_takes_over_from_a_dead_node(tmp_path, taken):
    world = bootstrapped(tmp_path, nodes=SMALL)
    world.fleet.power_off("m1")
    del world.fleet.hosts["s1"]
    world.edit(nodes=SMALL | {"m1": None, "s1": taken})
    assert_every_rerun_converges(world, "removal", target="m1")


def test_a_removal_under_an_old_record(tmp_path):
    world = bootstrapped(tmp_path, nodes=SMALL)
    _, old, _ = world.capture()
    world.run("removal", target="m2")
    world.fleet.power_off("m3")
    pillar, _, fleet = world.capture()
    assert_every_rerun_converges(
        World.restored(tmp_path / "old", (pillar, old, fleet)), "removal", target="m3", shrink=True
    )


def test_a_rebuilt_host_replacing_itself(tmp_path):
    world = bootstrapped(tmp_path, nodes=SMALL)
    world.fleet.wipe("m1")
    assert_every_rerun_converges(world, "removal", target="m1", replacement="m1")


def test_an_update_that_moves_etcds_port(tmp_path):
    nodes = SMALL | {name: {"roles": ["etcd"]} for name in ("m2", "m3")}
    world = bootstrapped(tmp_path, nodes=nodes).edit(nodes=nodes, etcd={"client_port": 12379})
    assert_every_rerun_converges(world, "update")


def test_a_restore_after_two_members_were_wiped(tmp_path):
    world = bootstrapped(tmp_path, nodes=SMALL)
    world.snapshot()
    world.fleet.wipe("m1")
    world.fleet.wipe("m2")
    # With confirm, a run after the very last moment is not refused.
    assert_every_rerun_converges(world, "restore", snapshot="latest", confirm="lab")


def test_bringing_back_the_record(tmp_path):
    world = bootstrapped(tmp_path, nodes=SMALL)
    world.snapshot()
    (world.store.directory / "cluster.json").unlink()
    world.fleet.wipe("admin")
    assert_every_rerun_converges(world, "restore", snapshot="latest", record_only=True)


def test_a_reset(tmp_path):
    assert_every_rerun_converges(bootstrapped(tmp_path, nodes=SMALL), "reset", confirm="lab")


def test_an_adoption(tmp_path):
    assert_every_rerun_converges(KubeadmWorld.new(tmp_path), "adopt", every=13)
