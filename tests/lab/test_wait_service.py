"""The waits against real systemd."""

import json
import re

import pytest

HOST = "w2"
CRASHING = "wait-test-crashing"
STEADY = "wait-test-steady"
EXITED = {"forking": "wait-test-died", "oneshot": "wait-test-done"}


@pytest.fixture(scope="module")
def results(lab):
    """One Salt run waits for a steady unit and a crashing one, by state ID."""

    def run(*argv):
        done = lab.run(HOST, list(argv))
        assert done.returncode == 0, done.stdout + done.stderr

    waits = {
        "steady": ("service", {"name": STEADY}),
        "crashing": ("service", {"name": CRASHING, "timeout": 4}),
        "endpoint": ("port", {"name": "127.0.0.1:1", "unit": CRASHING, "timeout": 60}),
        "missing": ("service", {"name": "wait-test-missing", "successes": 1, "timeout": 1}),
        **{
            kind: ("service", {"name": unit, "successes": 1, "timeout": 2})
            for kind, unit in EXITED.items()
        },
    }
    high = {
        state: {"wait_for": [function, *({key: value} for key, value in arguments.items())]}
        for state, (function, arguments) in waits.items()
    }
    restarting = ["-pRestart=always", "-pRestartSec=100ms", "-pStartLimitIntervalSec=0"]
    crash = "echo out of cheese; sleep 0.5; exit 3"
    run("salt-call", "saltutil.sync_all")
    try:
        run("systemd-run", "--collect", f"--unit={STEADY}", "sleep", "120")
        run("systemd-run", "--collect", f"--unit={CRASHING}", *restarting, "sh", "-c", crash)
        for kind, unit in EXITED.items():  # systemd makes a forking one of a SysV script
            run("systemd-run", f"--unit={unit}", f"-pType={kind}", "--remain-after-exit", "true")
        done = lab.run(HOST, ["salt-call", "--out=json", "state.high", json.dumps(high)])
    finally:
        lab.run(HOST, ["systemctl", "stop", STEADY, CRASHING, *EXITED.values()])
    return {state["__id__"]: state for state in json.loads(done.stdout)["local"].values()}


def test_a_steady_unit_passes(results):
    assert (results["steady"]["result"], results["steady"]["changes"]) == (True, {})


def test_a_crash_loop_fails_with_its_restarts_and_journal(results):
    assert results["crashing"]["result"] is False
    assert re.search(r"[1-9]\d* restart", results["crashing"]["comment"])
    assert "out of cheese" in results["crashing"]["comment"]


def test_a_crash_loop_ends_an_endpoints_wait_early(results):
    assert results["endpoint"]["result"] is False
    assert f"{CRASHING} keeps crashing" in results["endpoint"]["comment"]
    assert "out of cheese" in results["endpoint"]["comment"]


def test_a_missing_unit_is_named_as_such(results):
    assert results["missing"]["result"] is False
    assert "not installed" in results["missing"]["comment"]


def test_only_a_oneshot_unit_is_ready_with_no_process(results):
    assert (results["oneshot"]["result"], results["forking"]["result"]) == (True, False)
    assert "active (exited)" in results["forking"]["comment"]
