"""Small changes to the pillar, which must touch what they concern and nothing else."""

import os
import re
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from saltern.common import paths, pki
from saltern.common.paths import HAPROXY_CONFIG
from saltern.record.store import Store
from saltern_lab.layout import MASTER
from saltern_lab.writer import API_URL
from tests.faults import checks
from tests.faults.rig import expect
from tests.faults.trial import Scenario

FLANNEL = "kube-flannel"
BAD_FLAG = "no-such-flag"
CONFIGURATION = ("/etc", "/usr/local/bin", "/root")
PRINT_CERTIFICATE = (
    "import ssl, sys; print(ssl.get_server_certificate((sys.argv[1], int(sys.argv[2])), timeout=9))"
)


def unchanged(trial):
    rig = trial.rig
    with trial.case("unchanged", reads=True) as row:
        units, pods = invocations(rig), _pods(rig)
        rig.finish("update")
        row.happened = "exit 0"
        _require_same(units, invocations(rig))
        _require_same(pods, _pods(rig))
        row.happened += "; nothing restarted"


def flannel_port(trial):
    rig = trial.rig
    with trial.case("flannel-port", reads=True) as row:
        units, pods = invocations(rig), _pods(rig)
        rig.configure(flannel={"healthz_port": rig.pillar()["flannel"]["healthz_port"] + 10})
        rig.finish("update")
        row.happened = "exit 0"
        after = _pods(rig)
        old, new = ({it[name][0] for name in it if name[0] == FLANNEL} for it in (pods, after))
        expect(old and len(new) == len(old) and not old & new, "Not every flannel Pod is new.")
        _require_same({name: it for name, it in pods.items() if name[0] != FLANNEL}, after)
        _require_same(units, invocations(rig))
        row.happened += f"; {len(new)} flannel Pods replaced, nothing else restarted"


def bad_flag(trial):
    rig = trial.rig
    with trial.case("bad-flag", reads=True) as row:
        units = invocations(rig)
        rig.configure(api={"extra_args": {BAD_FLAG: "true"}})
        try:
            result = rig.attempt("update")
        finally:
            rig.configure(api={"extra_args": {}})
        row.happened = f"exit {result.returncode}"
        rolled_back = re.search(r"Rolled back: (\w+)\.", result.output)
        expect(result.returncode and rolled_back, "The update did not fail and roll one node back.")
        row.happened += f"; {rolled_back[1]} rolled back"
        expect(f"unknown flag: --{BAD_FLAG}" in result.output, "The journal was not shown.")
        del units[rolled_back[1], "kube-apiserver"]
        _require_same(units, invocations(rig))
        checks.require_health(rig, seconds=5)
        rig.finish("update")


def haproxy_reload(trial):
    rig = trial.rig
    with trial.case("haproxy-reload", reads=True) as row, _watching_namespaces(rig) as events:
        units, workers = invocations(rig), _haproxy_workers(rig)
        configuration = rig.lab.path(MASTER, HAPROXY_CONFIG)
        intact = configuration.read_text()
        configuration.write_text(f"{intact}# An edit that the update must undo.\n")
        rig.finish("update")
        row.happened = "haproxy.cfg was edited; exit 0"
        expect(configuration.read_text() == intact, "The edit is still there.")
        expect(_haproxy_workers(rig) - workers, "haproxy did not reload.")
        _require_same(units, invocations(rig))
        mark = f"after-reload-{secrets.token_hex(4)}"
        rig.operator.kubectl("annotate", "--overwrite", "namespace/default", f"saltern-test={mark}")
        expect(any(mark in event for event in events), "The reload ended an open watch.")
        row.happened += "; a watch outlived the reload"


@contextmanager
def _watching_namespaces(rig):
    """Yield the lines of one watch. curl, unlike a Kubernetes client, never opens another."""
    directory = paths.directory("admin")
    argv = [
        *(
            "curl",
            "--silent",
            "--no-buffer",
            "--max-time",
            "300",
            "--cacert",
            f"{directory}/ca.crt",
        ),
        *("--cert", f"{directory}/client.crt", "--key", f"{directory}/client.key"),
        f"{API_URL}/api/v1/namespaces?watch=true",
    ]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with rig.lab.popen(MASTER, argv, **options) as curl:
        try:
            expect('"ADDED"' in curl.stdout.readline(), "The watch did not start.")
            yield curl.stdout
        finally:
            os.killpg(curl.pid, signal.SIGKILL)


def _haproxy_workers(rig):
    pid = rig.output(MASTER, "systemctl", "show", "--value", "--property=MainPID", "haproxy")
    return set(rig.output(MASTER, "cat", f"/proc/{pid}/task/{pid}/children").split())


def etcd_port(trial):
    rig = trial.rig
    with trial.case("etcd-port-and-certificates") as row:
        old = rig.pillar()["etcd"].get("client_port", 2379)
        expect(_files_naming(rig, old), f"No file names port {old} even before the change.")
        before = _served_certificates(rig, old)
        rig.configure(etcd={"client_port": old + 100})
        rig.finish("update", {"renew_certificates": True})
        row.happened = f"port {old} to {old + 100}; exit 0"
        expect(not (files := _files_naming(rig, old)), f"Port {old} is still in {files}.")
        after = _served_certificates(rig, old + 100)
        stale = [name for name, certificate in after.items() if certificate in before.values()]
        expect(not stale, f"Old certificates are served by {stale}.")
        row.happened += f"; {len(after)} endpoints serve new certificates"


def expired(trial):
    """The lab cannot move its clock, so the nodes are given certificates that have run out."""
    rig = trial.rig
    store = Store(rig.lab.path(MASTER, "/var/lib/saltern/lab"))
    with trial.case("expired-certificates") as row:
        record = store.load()
        for host, held in record.assignments.items():
            current = {
                name: _expire(rig, record.keyring, host, name, assignment)
                for name, assignment in held.current.items()
            }
            store.save_assignments(host, replace(held, current=current))
        for host in rig.holders("etcd"):
            rig.output(host, "systemctl", "restart", "etcd")
        expect(not checks.api_answers(rig), "The API answers although its certificates expired.")
        rig.finish("update")
        row.happened = "every certificate expired and the API was down; exit 0"


def _expire(rig, keyring, host, component, assignment):
    certificates, long_ago = {}, datetime.now(timezone.utc) - timedelta(days=400)
    for name, identity in assignment.spec.identities.items():
        key = pki.public_key_of(rig.lab.path(host, paths.key(component, name)).read_text())
        certificates[name] = keyring.authorities[identity.authority].issue(
            identity, key, long_ago, 365
        )
        rig.write(host, paths.certificate(component, name), certificates[name])
    return replace(assignment, certificates=certificates)


def invocations(rig):
    """(host, unit) -> an ID that changes whenever the unit starts."""
    show = ("systemctl", "show", "--value", "--property=InvocationID")
    hosts = rig.holders("admin", "etcd", "control-plane", "worker")
    return {(host, unit): rig.output(host, *show, unit) for host in hosts for unit in checks.UNITS}


def _pods(rig):
    """(namespace, name) -> UID and restarts, for the Pods that are meant to stay."""
    return {
        (meta["namespace"], meta["name"]): (
            meta["uid"],
            sum(it["restartCount"] for it in pod["status"].get("containerStatuses", ())),
        )
        for pod in checks.objects(rig, "pods", "--all-namespaces")
        if (meta := pod["metadata"])["namespace"] in (FLANNEL, "kube-system", "dex")
        and "ownerReferences" in meta
        and "deletionTimestamp" not in meta
    }


def _require_same(before, after):
    changed = [name for name, it in before.items() if after.get(name) != it]
    expect(not changed, f"Restarted: {changed}.")


def _files_naming(rig, port):
    grep = ["grep", "-rlIsE", rf":{port}\b", *CONFIGURATION]
    found = {host: rig.lab.run(host, grep).stdout.split() for host in rig.lab.hosts}
    return [f"{host}:{path}" for host, files in found.items() for path in files]


def _served_certificates(rig, etcd_port):
    endpoints = {("etcd", host): etcd_port for host in rig.holders("etcd")}
    endpoints |= {("kube-apiserver", host): 6444 for host in rig.holders("control-plane")}
    endpoints["Dex", MASTER] = 32000
    return {name: _certificate(rig, name[1], port) for name, port in endpoints.items()}


def _certificate(rig, host, port):
    argv = [sys.executable, "-c", PRINT_CERTIFICATE, rig.lab.hosts[host], str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    output, _ = rig.lab.popen_in_network(argv, **pipes, text=True).communicate(timeout=60)
    expect("BEGIN CERTIFICATE" in output, f"{host}:{port} serves no certificate:\n{output}")
    return output


SCENARIOS = [
    Scenario("update-small", ["unchanged"], unchanged),
    Scenario("update-small", ["flannel-port"], flannel_port),
    Scenario("update-small", ["bad-flag"], bad_flag),
    Scenario("update-small", ["haproxy-reload"], haproxy_reload),
    Scenario("update-small", ["etcd-port-and-certificates"], etcd_port),
    Scenario("update-small", ["expired-certificates"], expired),
]
