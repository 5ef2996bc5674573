"""Units, against stand-ins for systemctl and journalctl. The lab's tests use real systemd."""

import pytest

from saltern.common.errors import InvalidInput, TimedOut
from saltern.node import waits
from saltern.node.waits import units
from tests.support.servers import refusing, serve

LOADED = "LoadState=loaded\nSubState=running\n"


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    """Have systemctl print `properties`, in which `$n` counts its calls."""

    def install(properties):
        count = tmp_path / "count"
        count.write_text("0\n")
        scripts = {
            "systemctl": f'read n <{count}; n=$((n+1)); echo $n >{count}; echo "{properties}"',
            "journalctl": 'echo "panic, says $1"',
        }
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def test_a_steady_unit(systemd):
    systemd(f"{LOADED}ActiveState=active\nInvocationID=a")
    assert "(13 tries): active (running), 0 restarts" in waits.service("a@b", interval=0.01)


def test_a_unit_that_is_active_at_every_check_but_never_the_same_run(systemd):
    systemd(f"{LOADED}ActiveState=active\nInvocationID=$n\nNRestarts=7")
    with pytest.raises(TimedOut) as caught:
        waits.service("etcd", successes=2, timeout=1.5)
    assert "restarted between two checks, now active (running), 7 restarts" in str(caught.value)
    assert "panic, says --unit=etcd" in str(caught.value)


@pytest.mark.parametrize("kind", ["forking", "simple", "notify"])
def test_a_daemon_that_has_exited_is_not_ready(systemd, kind):
    systemd(f"LoadState=loaded\nActiveState=active\nSubState=exited\nType={kind}")
    with pytest.raises(TimedOut, match="It has no process"):
        waits.service("ntp", successes=1, timeout=0.5)


def test_a_oneshot_unit_that_has_exited_is_ready(systemd):
    systemd("LoadState=loaded\nActiveState=active\nSubState=exited\nType=oneshot")
    assert "active (exited)" in waits.service("mount-disks", successes=1)


def test_a_missing_unit(systemd):
    systemd("LoadState=not-found\nActiveState=inactive")
    with pytest.raises(TimedOut, match="Last seen: not installed"):
        waits.service("etcd", successes=1, timeout=1)


def test_a_crash_loop_ends_an_endpoints_wait_early(systemd, monkeypatch):
    monkeypatch.setattr(units, "WATCH_INTERVAL", 0.5)
    systemd(f"{LOADED}ActiveState=activating\nNRestarts=$((n*3))")
    with refusing() as address, pytest.raises(waits.CrashLoop, match=r"(?s)refused.*panic"):
        waits.port(address, unit="etcd", timeout=30)


def test_restarts_from_before_the_wait_do_not_count(systemd):
    systemd(f"{LOADED}ActiveState=active\nNRestarts=50")
    with refusing() as address, pytest.raises(TimedOut, match=r"(?s)50 restarts.*panic"):
        waits.http(f"http://{address}", unit="etcd", timeout=1.5)


@pytest.mark.usefixtures("systemd")
def test_a_host_without_systemd():
    with pytest.raises(InvalidInput, match="no systemctl"):
        waits.service("etcd")
    with serve() as server:
        assert "is ready" in waits.http(server.url, unit="etcd", successes=2)
