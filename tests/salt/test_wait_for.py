import inspect
import runpy
from pathlib import Path

import pytest
from salt.exceptions import SaltInvocationError

from saltern.node import waits
from tests.support.certificates import Authority
from tests.support.servers import answer, refusing, serve


@pytest.fixture
def secure(tmp_path):
    """The arguments of a wait for a server that demands a client certificate."""
    ca = Authority(tmp_path)
    reply = answer(body='{"health": "true", "reason": ""}')
    with serve(reply, tls=ca.issue("server", ["api.test"]), client_ca=ca.cert) as server:
        yield {
            "name": "https://api.test/health",
            "connect_to": server.address,
            "json": {"health": "true"},
            "ca_bundle": ca.cert,
            **vars(ca.issue("client")),
        }


def test_success_changes_nothing(states, secure):
    ret = states.wait_for.http(**secure)
    assert (ret.result, ret.changes) == (True, {})
    assert states.wait_for.port(name=secure["connect_to"]).result is True


def test_failure_gives_the_cause_and_no_credentials(states):
    with serve(answer(404, "gone")) as server:
        ret = states.wait_for.http(name=f"http://me:hunter@{server.address}/?t=hunter", timeout=1)
    assert ret.result is False
    assert "status 404, not 200. Body: gone" in ret.comment
    assert "hunter" not in ret.name + ret.comment


def test_test_mode_connects_to_nothing(states):
    with serve() as server:
        ret = states.wait_for.http(name=server.url, test=True)
    assert (ret.result, ret.changes, server.requests) == (None, {}, [])
    ret = states.wait_for.service(name="getty@tty1", test=True)
    assert (ret.result, ret.name) == (None, "getty@tty1")


@pytest.mark.parametrize("test", [True, False])
def test_bad_arguments_fail(states, test):
    with serve() as server:
        ret = states.wait_for.port(name=server.address, test=test, timeout="soon")
        with pytest.raises(SaltInvocationError, match="'timout' is an invalid keyword"):
            states.wait_for.port(name=server.address, test=test, timout=1)
    assert ret.result is False
    assert "timeout: must be a number" in ret.comment


@pytest.mark.parametrize("function", ["http", "port", "service"])
@pytest.mark.parametrize("tree", ["_modules", "_states"])
def test_adapters_pass_on_every_argument_with_the_librarys_default(tree, function):
    adapters = runpy.run_path(str(Path(__file__).parents[2] / tree / "wait_for.py"))
    adapter = adapters[function]
    expected = defaults(getattr(waits, function))
    del expected["dry_run"]
    assert defaults(adapter) == expected

    adapter.__globals__["_run"] = lambda wait, name, **arguments: arguments
    marked = {name: object() for name in expected}
    assert adapter("name", **marked) == marked


def defaults(function):
    _, *optional = inspect.signature(function).parameters.values()
    return {parameter.name: parameter.default for parameter in optional}


def test_masterless_failure_exits_non_zero(masterless):
    with refusing() as address:
        ret = masterless.salt_call_cli(timeout=120).run(
            "--local", "wait_for.port", address, "timeout=1"
        )
    assert ret.returncode == 1
    assert f"connection refused at {address}" in ret.stderr
    assert "Traceback" not in ret.stderr


def test_through_a_master(master, minion, secure):
    salt = master.salt_cli(timeout=120)
    ret = salt.run("state.single", "wait_for.http", minion_tgt=minion.id, **secure)
    assert ret.returncode == 0, ret
    assert [state["result"] for state in ret.data.values()] == [True]

    del secure["cert"], secure["key"]
    ret = salt.run("wait_for.http", "timeout=1", minion_tgt=minion.id, **secure)
    assert ret.returncode == 1
    assert "wants a client certificate" in ret.stdout
