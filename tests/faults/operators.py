"""Stand-ins for operators that a drain has to get along with."""

import json
import threading
from contextlib import contextmanager, suppress

from saltern.common.errors import SalternError
from tests.faults import checks
from tests.faults.rig import expect

BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "primary"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "primary"}}},
}


@contextmanager
def database(rig):
    """Like Longhorn's, its budget has no owner, and allows no eviction until it sees the cordon.

    Yields the nodes on which it has freed its Pod.
    """
    kubectl, freed, stop = rig.operator.kubectl, [], threading.Event()
    kubectl("create", "deployment", "primary", f"--image={checks.busybox()}", "--", "sleep", "9999")
    patch = {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 0}}}}
    kubectl("patch", "deployment/primary", f"--patch={json.dumps(patch)}")
    kubectl("rollout", "status", "deployment/primary", "--timeout=90s")
    kubectl("apply", "-f-", input=json.dumps(BUDGET))

    def reconcile():
        found = checks.objects(rig, "pods,pdb,nodes")
        here = {it["spec"].get("nodeName") for it in found if "primary-" in it["metadata"]["name"]}
        cordoned = {it["metadata"]["name"] for it in found if it["spec"].get("unschedulable")}
        has_budget = any(it["metadata"]["name"] == "primary" for it in found)
        if has_budget and here & cordoned:
            kubectl("delete", "pdb/primary")
            freed.extend(here & cordoned)
        elif not has_budget and not here & cordoned:
            kubectl("apply", "-f-", input=json.dumps(BUDGET))

    def run():
        while not stop.wait(4):
            with suppress(SalternError):  # an API server is restarting
                reconcile()

    (thread := threading.Thread(target=run)).start()
    try:
        yield freed
    finally:
        stop.set()
        thread.join()
    kubectl("delete", "--ignore-not-found", "deployment/primary", "pdb/primary")


@contextmanager
def pipeline(rig, nodes):
    """Like a Tekton TaskRun, a ConfigMap owns a Pod on each node, and never makes another."""
    kubectl = rig.operator.kubectl
    owner = json.loads(kubectl("create", "configmap", "task-run", "--output=json"))["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "task-run", "uid": owner["uid"]}
    for node in nodes:
        overrides = {
            "metadata": {"ownerReferences": [{**reference, "controller": True}]},
            "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0},
        }
        options = ("--restart=Never", "--labels=app=task", f"--overrides={json.dumps(overrides)}")
        kubectl(
            "run", f"task-{node}", f"--image={checks.busybox()}", *options, "--", "sleep", "9999"
        )
    kubectl("wait", "pods", "--selector=app=task", "--for=condition=Ready", "--timeout=60s")
    yield
    expect(not checks.objects(rig, "pods", "--selector=app=task"), "Its Pods were not evicted.")
    kubectl("delete", "configmap/task-run")
