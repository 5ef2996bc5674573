"""`SaltFleet` against a real master and minion."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import salt.utils.event

from saltern.observe.fleet import Call
from saltern.observe.observation import Observer
from saltern.observe.sync import RetryingFleet
from tests.support.etcd import eventually
from tests.support.salt_site import site_code, write_site

PATIENCE = 120


@pytest.fixture
def fleet(salt_fleet):
    return salt_fleet(silence=PATIENCE)


@pytest.fixture
def stopped(master, minion):
    """Minions whose keys are accepted, and which do not run."""
    accepted = Path(master.config["pki_dir"], "minions")
    keys = [accepted / name for name in ("cp1", "cp10", "cp[1]")]
    for key in keys:
        shutil.copy(accepted / minion.id, key)
    yield keys
    for key in keys:
        key.unlink(missing_ok=True)


def test_arguments_arrive_as_they_were_given(fleet, minion):
    arguments = {"a": "no", "b": "0123", "c": ["x=1", {"d": "{{ 1 }}"}], "e": None}
    reply = fleet.call({minion.id: Call("test.arg", arguments)}, PATIENCE)[minion.id]
    assert (reply.ok, reply.silence) == (True, "")
    assert {key: reply.value["kwargs"][key] for key in arguments} == arguments
    assert reply.sent < reply.received


@pytest.mark.parametrize(
    "call",
    [Call("test.exception"), Call("test.retcode", {"code": 3})],
    ids=lambda call: call.function,
)
def test_failure_is_not_success(fleet, minion, call):
    reply = fleet.call({minion.id: call}, PATIENCE)[minion.id]
    assert (reply.ok, reply.silence) == (False, "")


def test_the_deadline_holds_while_a_job_keeps_running(fleet, minion):
    reply = fleet.call({minion.id: Call("test.sleep", {"length": 30})}, 2)[minion.id]
    assert not reply.ok
    assert "still busy" in reply.silence
    running = {minion.id: Call("saltutil.running")}
    [job] = eventually(lambda: fleet.call(running, PATIENCE)[minion.id].value)
    assert job["fun"] == "test.sleep"
    fleet.call({minion.id: Call("saltutil.kill_job", {"jid": job["jid"]})}, PATIENCE)


def test_a_stopped_minion_is_silent_and_a_busy_one_is_not(salt_fleet, minion, stopped):
    calls = {minion.id: Call("test.sleep", {"length": 8}), "cp1": Call("test.ping")}
    replies = salt_fleet(silence=6).call(calls, PATIENCE)
    assert replies[minion.id].ok, replies
    assert not replies["cp1"].ok
    assert "silent" in replies["cp1"].silence


@pytest.mark.parametrize("name", ["stranger", "*", "mini*", "minion,minion"])
def test_only_an_exact_accepted_id_is_called(fleet, minion, name):
    replies = fleet.call({name: Call("test.ping")}, PATIENCE)
    assert list(replies) == [name]
    assert "no accepted Salt key" in replies[name].silence


def test_exactly_that_key_is_deleted(fleet, stopped):
    for name, left in [("cp*", "cp1 cp10 cp[1]"), ("cp[1]", "cp1 cp10"), ("cp1", "cp10")]:
        fleet.delete_key(name)
        assert [key.name for key in stopped if key.exists()] == left.split()


def test_a_busy_event_bus_neither_hides_a_minion_nor_keeps_a_dead_one_waiting(
    salt_fleet, master, minion, stopped
):
    def other_jobs_return():
        with salt.utils.event.get_master_event(
            master.config, master.config["sock_dir"], False
        ) as bus:
            while not quiet.wait(0.05):
                bus.fire_event({"id": "web1", "jid": "1", "return": True}, "salt/job/1/ret/web1")

    quiet, calls = threading.Event(), {minion.id: Call("test.sleep", {"length": 11})}
    with ThreadPoolExecutor() as pool:
        noise = pool.submit(other_jobs_return)
        try:
            replies = salt_fleet(silence=9).call({**calls, "cp1": Call("test.ping")}, PATIENCE)
        finally:
            quiet.set()
    noise.result()
    assert replies[minion.id].ok, replies
    assert "silent" in replies["cp1"].silence


def test_modules_that_have_gone_are_synced_again_beside_the_sites(fleet, master, minion):
    def answer(function, **arguments):
        reply = retrying.call({minion.id: Call(function, arguments)}, PATIENCE)[minion.id]
        assert reply.ok, reply
        return reply.value

    def clear_file_lists():
        shutil.rmtree(Path(master.config["cachedir"], "file_lists"), ignore_errors=True)

    root, retrying = Path(master.config["file_roots"]["prod"][0]), RetryingFleet(fleet)
    ours = Path(minion.config["extension_modules"], "modules/saltern_host.py")
    write_site(root, minion.id)
    clear_file_lists()
    try:
        answer("state.highstate")
        ours.unlink()
        # As between two steps: the next job has to render one of Saltern's SLS files.
        rendered = retrying.call({minion.id: Call("state.apply", {"mods": "saltern.stopped"})}, 120)
        assert "no saltern_node pillar" in rendered[minion.id].value[0]
        assert site_code(minion) == [True, True]
        answer("state.highstate")
        assert Observer(retrying).observe([minion.id], {}).silent == {}
        assert site_code(minion) == [True, True]
    finally:
        (root / "top.sls").unlink()
        clear_file_lists()


def test_a_state_run_takes_its_turn_after_two_of_the_sites(fleet, master, minion, tmp_path):
    """With Salt's own queue, it and the second would wait for each other."""

    def state(command, queue):
        arguments = {"fun": "cmd.run", "name": command, "queue": queue}
        return {minion.id: Call("state.single", arguments)}

    def running():
        return fleet.call({minion.id: Call("saltutil.running")}, PATIENCE)[minion.id].value

    waiting = f"touch {tmp_path}/begun; until test -e {tmp_path}/go; do sleep 0.1; done"
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(fleet.call, state(waiting, False), PATIENCE)
            eventually((tmp_path / "begun").exists)
            assert not fleet.call(state("true", False), 5)[minion.id].ok
            second = pool.submit(fleet.call, state("true", 5), PATIENCE)
            eventually(lambda: len(running()) > 1)
            ours = pool.submit(fleet.call, state("true", False), PATIENCE)
        finally:
            (tmp_path / "go").touch()
    assert [it.result()[minion.id].ok for it in (first, second, ours)] == [True] * 3
