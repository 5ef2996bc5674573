import re
import socket
import subprocess
from contextlib import ExitStack

import pytest

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError, TimedOut
from saltern.node.kube import kubectl, network_check, nodes
from saltern_lab import artifacts
from tests.support import apiserver


@pytest.fixture
def api(request, tmp_path_factory):
    return apiserver.shared(request, tmp_path_factory)


def test_absent_is_none_and_an_error_is_not(api):
    api.add_node("cp10")
    assert api.kubectl.get(Deadline(60), "node", "cp1") is None
    with pytest.raises(kubectl.KubectlFailed, match="logged in"):
        api.kubectl_for(api.port, token="wrong").get(Deadline(60), "node", "cp1")


def test_an_api_that_stays_away_is_reported_at_the_deadline(api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(TimedOut, match=r"Waited 1 s for the Kubernetes API.*refused"):
            nodes.observe(api.kubectl_for(closed.getsockname()[1]), 1)


def test_an_api_that_never_answers_is_given_up(api):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        frozen = api.kubectl_for(silent.getsockname()[1])
        with pytest.raises(SalternError, match="no answer in 1 s"):
            frozen.run_once(1, "get", "nodes")


@pytest.mark.parametrize(
    "complaint",
    [
        "Unable to connect to the server: EOF",
        "Error from server: etcdserver: leader changed",
        "Error from server: rpc error: code = Unavailable desc = keepalive ping failed",
        "Error from server (ServiceUnavailable): the server is currently unable to handle it",
    ],
)
def test_a_passing_failure_is_ridden_out(tmp_path, complaint):
    stand_in = tmp_path / "kubectl"
    stand_in.write_text(
        f"#!/bin/sh\nmkdir $0.ran || exec echo ok\necho '{complaint}' >&2\nexit 1\n"
    )
    stand_in.chmod(0o755)
    assert kubectl.Kubectl(str(stand_in)).run(Deadline(60), "get") == "ok\n"


def test_a_missing_kubectl_is_named(tmp_path):
    with pytest.raises(SalternError, match=f"Cannot run {tmp_path}/kubectl"):
        nodes.observe(kubectl.Kubectl(f"{tmp_path}/kubectl"), 60)


def test_a_node_that_changes_between_reading_and_patching_is_read_again(api, monkeypatch):
    api.add_node("w1")
    read, reads = kubectl.Kubectl.get, []

    def read_then_let_a_controller_write(self, *arguments):
        reads.append(read(self, *arguments))
        if len(reads) == 1:
            self.run(Deadline(60), "taint", "node", "w1", "theirs:NoSchedule")
        return reads[-1]

    monkeypatch.setattr(kubectl.Kubectl, "get", read_then_let_a_controller_write)
    nodes.set_labels_and_taints(api.kubectl, Deadline(30), "w1", {"taints": ["ours:NoSchedule"]})
    assert {"ours", "theirs"} <= {taint["key"] for taint in api.node("w1")["spec"]["taints"]}


def test_observe_shows_only_managed_labels_and_taints_as_they_are_now(api):
    api.add_node("w1", labels={"theirs": "x"}, taints=[{"key": "theirs", "effect": "NoSchedule"}])
    wanted = {"labels": {"a": "", "b": "1"}, "taints": ["z:NoExecute", "gpu=yes:NoSchedule"]}
    nodes.set_labels_and_taints(api.kubectl, Deadline(60), "w1", wanted)
    api.request("PATCH", "/api/v1/nodes/w1", {"metadata": {"labels": {"b": "edited"}}})
    assert nodes.observe(api.kubectl, 60) == {
        "w1": {
            "ready": True,
            "ready_changed": 0.0,
            "fenced": False,
            "address": "",
            "unschedulable": False,
            "cordoned_by_saltern": False,
            "evicted": False,
            "version": "1.33.4",
            "boot_id": "boot-of-w1",
            "labels": {"a": "", "b": "edited"},
            "taints": ["gpu=yes:NoSchedule", "z:NoExecute"],
        }
    }


@pytest.mark.parametrize(
    ("usable", "also", "expected"),
    [
        (["m1"], [], ("m1", ["m1"])),
        (["w1", "w2", "m1"], [], ("w1", ["w2"])),
        (["w1", "w2", "m1"], ["w1", "m1"], ("w2", ["w1", "m1"])),
        (["w1", "w2"], ["w1", "w2"], ("w1", ["w2", "w1"])),
    ],
)
def test_the_check_crosses_nodes_when_it_can(usable, also, expected):
    assert network_check.places(usable, also) == expected


@pytest.fixture(scope="module")
def busybox():
    return artifacts.debian_packages("bookworm", "busybox-static") / "bin/busybox"


GOOD, SMALL, OTHER, SILENT = (f"127.0.0.{number}" for number in range(1, 5))
# The script takes two addresses for two families.
BOTH = {"POD_IPS": f"{GOOD} {GOOD}", "SERVICE_IPS": f"{GOOD} {GOOD}"}


@pytest.mark.parametrize(
    ("broken", "status", "seen"),
    [
        ({}, 0, "^$"),
        ({"POD_IPS": ""}, 0, "^$"),
        ({"POD_IPS": "", "SERVICE_IPS": SILENT}, network_check.NO_SERVER, "refused"),
        ({"POD_IPS": SILENT, "ANSWER": "NXDOMAIN"}, network_check.POD_LINK, "refused"),
        ({"POD_IPS": SMALL}, network_check.MTU_LINK, "an MTU of"),
        ({"SERVICE_IPS": OTHER}, network_check.SERVICE_LINK, "another server"),
        ({"ANSWER": "Address: 127.0.0.11"}, network_check.DNS_LINK, "127.0.0.11"),
        ({"TOKEN_FILE": "/nowhere"}, network_check.API_LINK, "no token is mounted"),
        ({"KUBERNETES_SERVICE_PORT": "{closed}"}, network_check.API_LINK, "refused"),
        ({"SERVICE_NAME": "", "ANSWER": "NXDOMAIN"}, 0, "^$"),
        ({"POD_IPS": f"{GOOD} {SILENT}"}, 0, "^$"),
        (BOTH, 0, "^$"),
        ({**BOTH, "POD_IPS": GOOD}, network_check.ONE_FAMILY, f"only {GOOD}"),
        ({**BOTH, "POD_IPS": f"{GOOD} {SILENT}"}, network_check.POD_LINK, f"^at {SILENT} "),
        ({**BOTH, "POD_IPS": f"{GOOD} {SMALL}"}, network_check.MTU_LINK, f"^at {SMALL} "),
        ({**BOTH, "SERVICE_IPS": f"{GOOD} {OTHER}"}, network_check.SERVICE_LINK, f"^at {OTHER} "),
        ({**BOTH, "SERVICE_IPS": f"{GOOD} {SMALL}"}, network_check.DNS_LINK, f"^at {SMALL} "),
    ],
)
def test_the_client_script_stops_at_the_first_broken_link(busybox, tmp_path, broken, status, seen):
    pages = {GOOD: f"token {GOOD}", SMALL: f"token {SMALL}", OTHER: "another server"}
    for address, text in pages.items():
        (tmp_path / address).mkdir()
        (tmp_path / address / "index.html").write_text(f"{text}\n")
    (tmp_path / GOOD / "large").write_bytes(bytes(32768))
    port, closed = apiserver.free_ports(2)
    variables = {
        "TOKEN": "token",
        "PATIENCE": "0",
        "PORT": str(port),
        "POD_IPS": GOOD,
        "SERVICE_IPS": GOOD,
        "ANSWER": f"Address: {GOOD}",
        "SERVICE_NAME": "name",
        "TOKEN_FILE": str(tmp_path / GOOD / "index.html"),
        "KUBERNETES_SERVICE_HOST": GOOD,
        "KUBERNETES_SERVICE_PORT": str(port),
        **{name: value.format(closed=closed) for name, value in broken.items()},
    }
    # Stand-ins: no real resolver is asked, and a loaded machine cannot cause a timeout.
    script = 'timeout() { shift; "$@"; }; nslookup() { echo "$ANSWER"; }\n' + network_check.CLIENT
    with ExitStack() as servers:
        for address in pages:
            serve = [busybox, "httpd", "-f", "-p", f"{address}:{port}", "-h", tmp_path / address]
            servers.callback(servers.enter_context(subprocess.Popen(serve)).kill)
            apiserver.eventually("httpd", lambda it=address: listens(it, port))
        done = subprocess.run(
            [busybox, "sh", "-c", script], env=variables, capture_output=True, text=True, timeout=60
        )
    assert done.returncode == status
    assert re.search(seen, done.stdout)


def listens(address, port):
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0
