"""`SaltFleet` against a real master and minion."""

import shutil
from pathlib import Path

import pytest

from saltern.observe.fleet import Call
from tests.support.etcd import eventually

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
