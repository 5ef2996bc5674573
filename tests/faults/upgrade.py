"""Upgrade Kubernetes and etcd under a Service that has a disruption budget."""

import json

from tests.faults import checks, web
from tests.faults.rig import SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario

KUBERNETES, ETCD = "1.34.3", "3.5.16"


def upgrade(trial):
    rig = trial.rig
    rig.configure(kubernetes={"version": "1.33.4"}, etcd={"version": "3.4.23"})
    rig.finish("bootstrap")
    rig.configure(timeouts=SHORT_TIMEOUTS)
    url = web.deploy(rig)

    with trial.case("skipped-minor", reads=True) as row:
        rig.configure(kubernetes={"version": "1.35.0"})
        try:
            ending = rig.refusal("update", None, r"skips a minor.*1\.34")
        finally:
            rig.configure(kubernetes={"version": "1.33.4"})
        row.happened = f"1.33.4 to 1.35.0: {ending}"

    rig.configure(kubernetes={"version": KUBERNETES}, etcd={"version": ETCD})
    with trial.case("killed", reads=True) as row, web.calling(rig, url, row):
        with rig.start("update") as run:
            run.reach_first("^restart .*kube-apiserver")
            row.happened = run.kill_by(trial.random("kill").random())
        expect(row.happened.startswith("killed"), "The update ended before it could be killed.")
        checks.require_quorum(rig)

    with trial.case("blocked-drain", reads=True) as row, web.calling(rig, url, row):
        web.require_available(rig, 2)
        ending = rig.refusal("update", None, r"default/web-budget allows no eviction.*default/web-")
        row.happened = f"the budget allows no eviction: {ending}"
        expect(not (left := checks.cordoned(rig)), f"Left cordoned: {sorted(left)}.")

    with trial.case("finished", reads=True) as row, web.calling(rig, url, row):
        web.require_available(rig, 1)
        rig.finish("update")
        row.happened = f"budget relaxed; Kubernetes {KUBERNETES}, etcd {ETCD}; exit 0"
        require_versions(rig)
    web.delete(rig)

    with trial.case("addon-repaired", reads=True) as row:
        revisions = len(checks.objects(rig, "controllerrevisions", "--namespace=kube-flannel"))
        rig.operator.kubectl("delete", "clusterrolebinding", "saltern:flannel")
        rig.finish("update")
        rig.operator.kubectl("get", "clusterrolebinding", "saltern:flannel")
        row.happened = f"flannel has {revisions} revisions; its deleted binding is back; exit 0"


def require_versions(rig, kubernetes=KUBERNETES):
    for node in checks.objects(rig, "nodes"):
        version = node["status"]["nodeInfo"]["kubeletVersion"]
        expect(kubernetes in version, f"kubelet on {node['metadata']['name']} is {version}.")
    for host in rig.holders("control-plane"):
        version = json.loads(checks.ask_api_server(rig, host, "/version"))["gitVersion"]
        expect(kubernetes in version, f"kube-apiserver on {host} is {version}.")
    for host in rig.holders("etcd"):
        version = checks.status(rig, host)["Status"]["version"]
        expect(version == ETCD, f"etcd on {host} is {version}.")


CASES = ["skipped-minor", "killed", "blocked-drain", "finished", "addon-repaired"]
SCENARIOS = [Scenario("upgrade", CASES, upgrade, fresh=True)]
