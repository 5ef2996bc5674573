"""A Service with a replica on each worker and a disruption budget, and a client that calls it."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from string import Template

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import expect

HERE = Path(__file__).resolve().parent
NODE_PORT = 30080


def deploy(rig):
    manifest = Template((HERE / "manifests/web.yaml").read_text()).substitute(
        image=checks.busybox(), workers=json.dumps(rig.holders("worker")), port=NODE_PORT
    )
    rig.operator.kubectl("apply", "--filename=-", input=manifest)
    rig.operator.kubectl("rollout", "status", "deployment/web", "--timeout=90s")
    url = f"http://{rig.lab.hosts[rig.holders('control-plane')[0]]}:{NODE_PORT}/"
    curl = ("curl", "--fail", "--silent", "--max-time", "3", url)
    checks.eventually("the Service", lambda: rig.output(MASTER, *curl))
    return url


@contextmanager
def calling(rig, url, row):
    """One failed call fails the case, but the flow goes on."""
    log = rig.logs / f"{row.name.replace('/', '-')}-calls.log"
    argv = [sys.executable, HERE / "caller.py", url]
    with (
        log.open("w") as output,
        rig.lab.popen_in_network(argv, stdin=subprocess.PIPE, stdout=output) as caller,
    ):
        yield
    calls = log.read_text().splitlines()
    expect(calls and not caller.returncode, "The Service's client ended early.")
    failures = [call for call in calls if call != "ok"]
    row.happened += f"; {len(failures)} of {len(calls)} Service calls failed"
    if failures:
        row.failure = f"a call to the Service failed: {failures[0]}"


def require_available(rig, count):
    """Set the budget, and wait until its controller has counted anew."""
    patch = json.dumps({"spec": {"minAvailable": count}})
    rig.operator.kubectl("patch", "pdb", "web-budget", "--type=merge", f"--patch={patch}")
    rig.operator.kubectl(
        "wait", "pdb/web-budget", f"--for=jsonpath={{.status.desiredHealthy}}={count}"
    )


def delete(rig):
    rig.operator.kubectl("delete", "deployment/web", "service/web", "pdb/web-budget")
