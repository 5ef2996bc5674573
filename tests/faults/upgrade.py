"""Upgrade Kubernetes and etcd under a Service that has a disruption budget."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from string import Template

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario

HERE = Path(__file__).resolve().parent
NODE_PORT = 30080
KUBERNETES, ETCD = "1.34.3", "3.5.16"


def upgrade(trial):
    rig = trial.rig
    rig.configure(kubernetes={"version": "1.33.4"}, etcd={"version": "3.4.23"})
    rig.finish("bootstrap")
    rig.configure(timeouts=SHORT_TIMEOUTS)
    url = _deploy(rig)

    with trial.case("skipped-minor", reads=True) as row:
        rig.configure(kubernetes={"version": "1.35.0"})
        try:
            ending = rig.refusal("update", None, r"skips a minor.*1\.34")
        finally:
            rig.configure(kubernetes={"version": "1.33.4"})
        row.happened = f"1.33.4 to 1.35.0: {ending}"

    rig.configure(kubernetes={"version": KUBERNETES}, etcd={"version": ETCD})
    with trial.case("killed", reads=True) as row, _calling(rig, url, row):
        with rig.start("update") as run:
            run.reach_first("^restart .*kube-apiserver")
            row.happened = run.kill_by(trial.random("kill").random())
        expect(row.happened.startswith("killed"), "The update ended before it could be killed.")
        checks.require_quorum(rig)

    with trial.case("blocked-drain", reads=True) as row, _calling(rig, url, row):
        result = rig.attempt("update")
        row.happened = f"the budget allows no eviction; exit {result.returncode}"
        stop = result.output.partition("Stopped at step")[2]
        expect(result.returncode and re.match(r".*: drain ", stop), "It did not stop at a drain.")
        pods = [it["metadata"]["name"] for it in checks.objects(rig, "pods", "--selector=app=web")]
        named = "web-budget" in stop and any(pod in stop for pod in pods)
        expect(named, "The Pod and its budget were not named.")
        expect(not (left := checks.cordoned(rig)), f"Left cordoned: {sorted(left)}.")

    with trial.case("finished", reads=True) as row, _calling(rig, url, row):
        relaxed = json.dumps({"spec": {"minAvailable": 1}})
        rig.operator.kubectl("patch", "pdb", "web-budget", "--type=merge", f"--patch={relaxed}")
        rig.finish("update")
        row.happened = f"budget relaxed; Kubernetes {KUBERNETES}, etcd {ETCD}; exit 0"
        _require_versions(rig)
    rig.operator.kubectl("delete", "deployment/web", "service/web", "pdb/web-budget")

    with trial.case("addon-repaired", reads=True) as row:
        revisions = len(checks.objects(rig, "controllerrevisions", "--namespace=kube-flannel"))
        rig.operator.kubectl("delete", "clusterrolebinding", "saltern:flannel")
        rig.finish("update")
        rig.operator.kubectl("get", "clusterrolebinding", "saltern:flannel")
        row.happened = f"flannel has {revisions} revisions; its deleted binding is back; exit 0"


def _deploy(rig):
    manifest = Template((HERE / "web.yaml").read_text()).substitute(
        image=checks.busybox(), workers=json.dumps(rig.holders("worker")), port=NODE_PORT
    )
    rig.operator.kubectl("apply", "--filename=-", input=manifest)
    rig.operator.kubectl("rollout", "status", "deployment/web", "--timeout=90s")
    url = f"http://{rig.lab.hosts[rig.holders('control-plane')[0]]}:{NODE_PORT}/"
    curl = ("curl", "--fail", "--silent", "--max-time", "3", url)
    checks.eventually("the Service", lambda: rig.output(MASTER, *curl))
    return url


@contextmanager
def _calling(rig, url, row):
    """One failed call fails the case, but the upgrade goes on."""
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


def _require_versions(rig):
    for node in checks.objects(rig, "nodes"):
        version = node["status"]["nodeInfo"]["kubeletVersion"]
        expect(KUBERNETES in version, f"kubelet on {node['metadata']['name']} is {version}.")
    for host in rig.holders("control-plane"):
        version = json.loads(checks.ask_api_server(rig, host, "/version"))["gitVersion"]
        expect(KUBERNETES in version, f"kube-apiserver on {host} is {version}.")
    for host in rig.holders("etcd"):
        version = checks.status(rig, host)["Status"]["version"]
        expect(version == ETCD, f"etcd on {host} is {version}.")


CASES = ["skipped-minor", "killed", "blocked-drain", "finished", "addon-repaired"]
SCENARIOS = [Scenario("upgrade", CASES, upgrade, fresh=True)]
