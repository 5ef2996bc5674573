"""Upgrade Kubernetes and etcd under a Service that has a disruption budget."""

import json
import re

from tests.faults import checks, disasters, operators, web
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

    canary = rig.holders("control-plane")[0]
    with trial.case("canary", reads=True) as row, web.calling(rig, url, row):
        rig.configure(kubernetes={"version": KUBERNETES})
        rig.finish("update", {"only": [canary]})
        expect(_upgraded(rig) == [canary], f"Upgraded: {_upgraded(rig)}.")
        status = disasters.runner(rig, "status").stdout
        expect(f"{canary} is a canary for {KUBERNETES}" in " ".join(status.split()), status)
        row.happened = f"{canary}'s API server runs {KUBERNETES} beside two on 1.33.4"

    with trial.case("taken-back", reads=True) as row, web.calling(rig, url, row):
        rig.configure(kubernetes={"version": "1.33.4"})
        rig.finish("update")
        expect(not _upgraded(rig), f"Upgraded: {_upgraded(rig)}.")
        row.happened = "with the pillar reverted, an update took it back"

    with trial.case("changed-plan", reads=True) as row:
        rig.configure(kubernetes={"version": KUBERNETES})
        earlier = _reviewed(rig)
        rig.configure(etcd={"version": ETCD})
        ending = rig.refusal("update", earlier, rf"no longer the one(?s:.*)3\.4\.23 -> {ETCD}")
        row.happened = f"etcd's version was edited after the preview: {ending}"

    # The same command does all of the rest.
    reviewed = _reviewed(rig)
    with trial.case("killed", reads=True) as row, web.calling(rig, url, row):
        with rig.start("update", reviewed) as run:
            run.reach_first("^restart .*kube-apiserver")
            row.happened = run.kill_by(trial.random("kill").random())
        expect(row.happened.startswith("killed"), "The update ended before it could be killed.")
        checks.require_quorum(rig)

    with trial.case("blocked-drain", reads=True) as row, web.calling(rig, url, row):
        web.require_available(rig, 2)
        result = rig.attempt("update", {**reviewed, "saltern": {"timeouts": {"drain": 30}}})
        foretold, _, ending = result.output.partition("Stopped at step")
        expect("web-budget allows no eviction" in foretold, "It was not foretold.")
        expect("held by PodDisruptionBudget default/web-budget" in ending, result.output[-2500:])
        expect(not (left := checks.cordoned(rig)), f"Left cordoned: {sorted(left)}.")
        row.happened = (
            "the budget allows no eviction: foretold, and stopped at the drain's deadline"
        )

    with (
        trial.case("finished", reads=True) as row,
        operators.database(rig) as freed,
        operators.pipeline(rig, rig.holders("worker")),
        web.calling(rig, url, row),
    ):
        web.require_available(rig, 1)
        output = rig.finish("update", reviewed)
        expect(freed and "default/primary allows no eviction" in output, "No budget held.")
        require_versions(rig)
        row.happened = (
            f"Kubernetes {KUBERNETES}, etcd {ETCD}; exit 0 beside Pods that run once, and an "
            f"operator that freed its budget at the cordon of {' and '.join(freed)}"
        )
    web.delete(rig)

    with trial.case("addon-repaired", reads=True) as row:
        revisions = len(checks.objects(rig, "controllerrevisions", "--namespace=kube-flannel"))
        rig.operator.kubectl("delete", "clusterrolebinding", "saltern:flannel")
        rig.finish("update")
        rig.operator.kubectl("get", "clusterrolebinding", "saltern:flannel")
        row.happened = f"flannel has {revisions} revisions; its deleted binding is back; exit 0"


def _reviewed(rig):
    return {"plan": re.search(r'"plan": "(\w+)"', rig.attempt("update", test=True).output)[1]}


def _upgraded(rig):
    hosts = rig.holders("control-plane")
    return [host for host in hosts if KUBERNETES in checks.ask_api_server(rig, host, "/version")]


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


CASES = [
    *("skipped-minor", "canary", "taken-back", "changed-plan"),
    *("killed", "blocked-drain", "finished", "addon-repaired"),
]
SCENARIOS = [Scenario("upgrade", CASES, upgrade, fresh=True)]
