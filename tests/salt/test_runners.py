"""Saltern's runners, with their output taken as a shell's `>` would take it."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.clusters import lab_pillar, merged

USER_DATA = {"master": "127.0.0.1", "subnets": {"192.0.2.0/24": {"interface": "ens3"}}}


@pytest.fixture
def runner(master, pillar_roots):
    root = pillar_roots["base"]
    nodes = {"007": {"address": "192.0.2.40"}}
    pillar = merged(lab_pillar(), {"nodes": nodes, "user_data": USER_DATA})
    (root / "top.sls").write_text(yaml.safe_dump({"base": {f"{master.id}*": ["cluster"]}}))
    (root / "cluster.sls").write_text(yaml.safe_dump({"saltern": pillar}))

    def run(function, *arguments, status=0):
        # Not the factory's client, which asks for JSON.
        salt_run = [Path(sys.executable).with_name("salt-run"), "-c", master.config_dir]
        ran = subprocess.run(
            [*salt_run, f"saltern.{function}", *arguments],
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert ran.returncode == status, ran
        assert "Traceback" not in ran.stdout + ran.stderr
        return ran.stdout

    yield run
    for path in root.glob("*.sls"):
        path.unlink()


@pytest.fixture
def user_data(runner):
    return functools.partial(runner, "user_data")


def test_a_minion_with_the_printed_configuration_trusts_the_master(user_data, master, records):
    printed = user_data("'007'")
    assert printed.startswith("#cloud-config\n")
    assert not (records / "lab").exists()
    files = {file["path"]: file["content"] for file in yaml.safe_load(printed)["write_files"]}
    settings = yaml.safe_load(files["/etc/salt/minion.d/saltern.conf"])
    assert (settings["id"], settings["master"]) == ("007", "127.0.0.1")

    def ping(name, finger):
        overrides = {**settings, "id": name, "master_finger": finger, "enable_fqdns_grains": False}
        minion = master.salt_minion_daemon(name, overrides=overrides)
        return minion.salt_call_cli(timeout=180).run("test.ping")

    assert ping("trusting", settings["master_finger"]).data is True
    misled = ping("misled", ":".join(["ab"] * 32))
    assert misled.returncode != 0
    assert "fingerprint" in misled.stderr


def test_the_network_config(user_data):
    network = yaml.safe_load(user_data("w1", "part=network"))
    assert (network["version"], list(network["ethernets"])) == (2, ["ens3"])
    assert network["ethernets"]["ens3"]["addresses"] == ["192.0.2.21/24"]


def test_an_unknown_node_is_refused(user_data):
    assert "cluster lab has no node 'w3'" in user_data("w3", status=1)


@pytest.mark.parametrize("function", ["status", "snapshot", "kubeconfig"])
def test_a_failure_is_plain_text_and_exit_1(runner, function):
    assert runner(function, status=1).startswith(("Refused: this master has no", "Cluster lab has"))


def test_status_keeps_its_json_when_it_cannot_look(runner):
    report = json.loads(runner("status", "--out=json", status=1))
    assert list(report) == ["format", "healthy", "state", "problems", "retcode"]
    assert report["healthy"] is False
    assert report["problems"][0]["command"].endswith("saltern.orch.bootstrap")


def test_a_mistyped_argument_is_no_success(runner):
    assert "no argument named pilarenv" in runner("snapshot", "pilarenv=prod", status=1)
