"""The lab's hosts, before any flow has run."""

import json
import subprocess
import sys
from importlib import metadata

import pytest

from saltern.common import tree
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError


def saltern(*arguments, **options):
    main = "import sys; from saltern_cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", main, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def in_network(lab, *argv):
    process = lab.popen_in_network(argv, stdout=subprocess.PIPE, text=True)
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    return output


def test_the_network_has_no_way_out(lab):
    for host in lab.hosts:
        routes = json.loads(lab.run(host, ["ip", "--json", "route"], check=True).stdout)
        assert {(route["dst"], route.get("gateway")) for route in routes} == {
            ("default", "192.0.2.1"),
            ("192.0.2.0/24", None),
        }
    routes = json.loads(in_network(lab, "ip", "--json", "route"))
    assert [route["dst"] for route in routes] == ["192.0.2.0/24"]
    links = json.loads(in_network(lab, "ip", "--json", "link"))
    # The kernel gives every namespace some unused tunnel devices, which stay down.
    assert {link["ifname"] for link in links if "UP" in link["flags"]} == {
        "lo",
        "switch",
        *(f"to-{host}" for host in lab.hosts),
    }


def test_minions_have_salt_and_nothing_that_saltern_brings(lab):
    assert metadata.version("salt") in lab.run("w1", ["salt-call", "--version"]).stdout
    for module in ("saltern", "pyrage"):
        ask = ["salt", "--static", "--out=json", "--timeout=60", "--list", "admin,w1"]
        pythons = json.loads(lab.run("admin", [*ask, "grains.get", "pythonexecutable"]).stdout)
        for host in ("admin", "w1"):
            done = lab.run(host, [pythons[host], "-c", f"import salt, {module}"])
            assert f"No module named '{module}'" in done.stderr
    assert not lab.path("w1", "/opt/salt-master").exists()


def test_the_master_has_this_code_as_a_package_and_has_been_set_up(lab):
    script = "import pyrage, saltern.common.tree as it; print(it.code_digest())"
    done = lab.run("admin", ["/opt/salt-master/bin/python3", "-c", script], check=True)
    assert done.stdout.strip() == tree.code_digest()
    assert "already in place" in lab.run("admin", ["saltern", "setup"], check=True).stdout
    assert lab.run("admin", ["salt-run", "saltern.care"]).stdout == "Nothing is due.\n"


def test_hosts_cannot_change_their_programs_or_the_kernel(lab):
    for path in ("/opt/salt-master", "/opt/salt", "/proc/sys/vm/swappiness"):
        assert lab.path("admin", path).exists()
        options = lab.run("admin", ["findmnt", "-no", "OPTIONS", "--target", path], check=True)
        assert options.stdout.splitlines()[-1].startswith("ro,"), path


def test_exec_passes_arguments_input_and_exit_code_through(lab):
    script = 'hostname; printf "[%s]" "$@"; cat; echo "$HOME ${LEAK-}" >&2; exit 7'
    done = saltern(
        *("lab", "exec", "m2", "--", "sh", "-c", script, "sh", "a b", "--", "$x", "", "-h"),
        input="typed",
        env={"LEAK": "leaked"},
    )
    assert done.stdout == "m2\n[a b][--][$x][][-h]typed"
    assert done.stderr == "/root \n"
    assert done.returncode == 7


def test_a_command_that_times_out_is_ended(lab):
    with pytest.raises(subprocess.TimeoutExpired):
        lab.run("m2", ["sh", "-c", "sleep 600 & sleep 600"], timeout=0.5)

    def ended():
        if survivors := lab.run("m2", ["pgrep", "--exact", "sleep"]).stdout:
            raise NotYet(survivors)

    until(Deadline(30), "the command to end", ended)


def test_mistakes_are_explained(lab):
    with pytest.raises(SalternError, match="already up"):
        lab.up()
    with pytest.raises(SalternError, match="no host 'm9'"):
        lab.stop("m9")
    assert lab.is_up


def test_a_frozen_host_makes_no_progress_until_thawed(lab):
    with lab.popen("s1", ["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as echo:
        echo.stdin.write(b"started\n")
        echo.stdin.flush()
        assert echo.stdout.readline() == b"started\n"
        lab.freeze("s1")
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                echo.communicate(b"waited\n", timeout=0.5)
            with pytest.raises(SalternError, match="s1 is frozen"):
                lab.run("s1", ["true"])
        finally:
            lab.thaw("s1")
        assert echo.communicate(timeout=30)[0] == b"waited\n"


def test_a_disk_outlasts_power_cuts_but_not_a_wipe(lab):
    key = lab.path("s1", "/etc/salt/pki/minion/minion.pub").read_text()
    lab.path("s1", "/etc/note").write_text("kept")
    # As etcd does without its peers, this unit keeps the next boot from finishing.
    lab.path("s1", "/etc/systemd/system/stuck.service").write_text(
        "[Service]\nType=oneshot\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    )
    lab.run("s1", ["systemctl", "enable", "stuck"], check=True)

    lab.stop("s1")
    with pytest.raises(SalternError, match="s1 is stopped"):
        lab.run("s1", ["true"])
    lab.start("s1")
    assert lab.run("s1", ["cat", "/etc/note"]).stdout == "kept"

    def powered_off():
        if lab.is_running("s1"):
            raise NotYet("it is running")

    lab.run("s1", ["systemctl", "poweroff"])
    until(Deadline(120), "s1 to power off", powered_off)

    lab.wipe("s1")
    assert not lab.path("s1", "/etc/note").exists()
    assert lab.path("s1", "/etc/salt/pki/minion/minion.pub").read_text() == key
    assert lab.run("admin", ["salt", "--out=txt", "s1", "test.ping"]).stdout == "s1: True\n"


def test_a_container_with_limits_runs_from_a_preloaded_image(lab):
    ctr = ["ctr", "--namespace=k8s.io"]
    lab.run("s1", ["systemctl", "start", "containerd"], check=True)
    try:
        names = lab.run("s1", [*ctr, "images", "list", "--quiet"], check=True).stdout.split()
        (image,) = (name for name in names if "busybox" in name)
        done = lab.run("s1", [*ctr, "run", "--rm", "--cpus=1", image, "test", "echo", "hello"])
        assert done.stdout == "hello\n", done.stderr
    finally:
        lab.run("s1", ["systemctl", "stop", "containerd"], check=True)
