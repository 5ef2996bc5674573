"""Workloads in the way of a flow: its rehearsal, its drains, and cancelling it."""

import json
import re
import signal
from contextlib import contextmanager
from pathlib import Path
from string import Template

from saltern_lab.layout import MASTER
from tests.faults import checks, disasters, web
from tests.faults.replacement import Replacement
from tests.faults.rig import PATIENCE, expect
from tests.faults.trial import Scenario

MANIFESTS = Path(__file__).resolve().parent / "manifests"
IMPATIENT = {"saltern": {"timeouts": {"drain": 10}}}


@contextmanager
def deployed(rig, name, node):
    """The objects of `manifests/NAME.yaml`, with their Pods ready on `node`."""
    template = Template((MANIFESTS / f"{name}.yaml").read_text())
    manifest = template.substitute(image=checks.busybox(), node=node)
    rig.operator.kubectl("apply", "--filename=-", input=manifest)

    def is_ready():
        rig.operator.kubectl("wait", "pods", f"--selector=app={name}", "--for=condition=Ready")

    checks.eventually(f"{name} to be ready", is_ready)
    yield
    rig.operator.kubectl("delete", "--ignore-not-found", "--wait=false", "-f-", input=manifest)


def _preview(rig, flow, arguments):
    return rig.attempt(flow, arguments, test=True).output


def _take_back(rig, worker):
    rig.finish("bootstrap", {"target": worker})


def budget(trial):
    """A budget that a Pending replica has used up: it may yet allow the eviction."""
    rig, worker = trial.rig, trial.rig.holders("worker")[0]
    with trial.case("budget-cancelled") as row:
        web.deploy(rig)
        web.require_available(rig, 2)
        closed = "Warning: PodDisruptionBudget default/web-budget allows no eviction even"
        expect(closed in _preview(rig, "removal", {"target": worker}), "It was not foretold.")
        rig.operator.kubectl("scale", "deployment/web", "--replicas=3")
        rig.operator.kubectl("wait", "pdb/web-budget", "--for=jsonpath={.status.expectedPods}=3")
        foretold = "PodDisruptionBudget default/web-budget allows no eviction now"
        expect(foretold in _preview(rig, "removal", {"target": worker}), "It was not foretold.")
        result = rig.attempt("removal", {"target": worker, **IMPATIENT})
        cancel = {"target": worker, "cancel": True}
        expect(result.returncode and json.dumps(cancel) in result.output, "No cancel is offered.")
        rig.refusal("update", None, "Or cancel it")
        rig.finish("removal", cancel)
        rig.finish("update")
        row.happened = (
            f"foretold; the removal of {worker} stopped, was cancelled, and an update ran"
        )
        web.delete(rig)


def replacement_cancelled(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("cancelled"))
    cancel = {"target": replacement.target, "cancel": True}
    for case, title, number in (
        ("ctrl-c-learner", "^start etcd", signal.SIGINT),
        ("sigterm-voter", "^drain", signal.SIGTERM),
    ):
        with trial.case(case, reads=True) as row:
            with rig.start("removal", replacement.arguments) as run:
                step = run.reach_first(title)
                _signal_salt_run(rig, number)
                result = run.flow.wait(PATIENCE)
            said = result.output.partition("Stopped at step")[2]
            expect(result.returncode == 1 and number.name in said, "The cause is not named.")
            expect("Traceback" not in result.output, "It ends in a traceback.")
            expect(json.dumps(cancel) in said, "No cancel is offered.")
            rig.finish("removal", cancel)
            checks.require_health(rig)
            checks.require_clean(rig, replacement.spare)
            expect("Nothing to change" in _preview(rig, "bootstrap", None), "Something is left.")
            row.happened = f"{number.name} in `{step}`; cancelled, and {replacement.spare} is clean"


def _signal_salt_run(rig, number):
    """The flow's own process, which its lock names."""
    holder = rig.lab.path(MASTER, "/var/lib/saltern/.lab.flow").read_text()
    rig.output(
        MASTER, "sh", "-c", f"kill -{number.value} {re.search(r'process ([0-9]+)', holder)[1]}"
    )


def full_disk(trial):
    rig, history = trial.rig, "/var/lib/saltern/lab/history"
    with trial.case("full-disk") as row:
        rig.output(MASTER, "mount", "-t", "tmpfs", "-o", "size=4k", "full", history)
        try:
            rig.write(MASTER, f"{history}/filler", "x" * 4096)
            result = rig.attempt("update")
        finally:
            rig.output(MASTER, "umount", history)
        is_told = "No space left on device" in result.output and "orch.update" in result.output
        expect(result.returncode == 1 and is_told, "The cause and the command are not named.")
        expect("Traceback" not in result.output, "It ends in a traceback.")
        row.happened = "no space under the record: exit 1, with the cause and the command"


def stateful(trial):
    rig, worker = trial.rig, trial.rig.holders("worker")[0]
    removal = {"target": worker}
    with (
        trial.case("bare-pod-and-volume") as row,
        deployed(rig, "debug", worker),
        deployed(rig, "db", worker),
        deployed(rig, "operator", worker),
    ):
        rig.refusal("removal", removal, rf"db is local to {worker}(?s:.*)abandon_volumes")
        removal["abandon_volumes"] = True
        result = rig.attempt("removal", removal)
        expect(result.output.count("Refused") == 1, "The refusal is not printed exactly once.")
        for words in ("default/debug has no controller", f"data-db-0 is local to {worker}"):
            expect(words in result.output, f"The refusal does not say {words!r}.")
        expect(not checks.cordoned(rig), "The refusal left a cordon.")
        output = rig.finish("removal", {**removal, "evict_bare_pods": True})
        expect("tolerates the cordon" in output, "The Pod that came back was not warned of.")
        row.happened = "refused for each; removed with `abandon_volumes` and `evict_bare_pods`, "
        row.happened += "beside a Deployment that tolerates every taint"
    _take_back(rig, worker)


def silent_worker(trial):
    rig, worker = trial.rig, trial.rig.holders("worker")[1]
    with trial.case("silent-worker") as row:
        web.deploy(rig)
        web.require_available(rig, 2)
        rig.output(worker, "systemctl", "stop", "salt-minion")
        result = rig.attempt("removal", {"target": worker, **IMPATIENT})
        expect(result.returncode and "is held by" in result.output, "The budget was ignored.")
        web.require_available(rig, 1)
        rig.finish("removal", {"target": worker})
        row.happened = f"{worker}'s minion stopped; its drain kept to the budget, and then finished"
        web.delete(rig)
        rig.output(worker, "systemctl", "start", "salt-minion")
        rig.lab.start(worker)
        rig.finish("removal", {"target": worker})
    _take_back(rig, worker)


def several_workers(trial):
    rig, spare = trial.rig, trial.rig.spare()
    targets = [spare, rig.holders("worker")[0]]
    with trial.case("several-workers") as row:
        rig.give_roles(spare, ["worker"])
        rig.finish("bootstrap")
        with deployed(rig, "slow", spare), rig.start("removal", {"target": targets}) as run:
            run.reach_first(f"^drain {targets[1]}")
            ready = rig.operator.kubectl("get", "deploy/slow", "-ojsonpath={.status.readyReplicas}")
            result = run.flow.wait(PATIENCE)
        expect(ready == "1", "The next drain began before the evicted workload was ready.")
        expect(not result.returncode, result.output[-2000:])
        expect(not {*targets} & rig.operator.nodes().keys(), "A Node is left.")
        row.happened = (
            f"{' and '.join(targets)} removed, the second once a slow Pod was ready again"
        )
    rig.give_roles(spare, [])
    _take_back(rig, targets[1])
    _take_back(rig, spare)


def misspelt_sls(trial):
    rig = trial.rig
    with trial.case("bad-sls") as row:
        rig.write(MASTER, "/srv/salt/broken.sls", "{{ no_such_variable.here }}\n")
        rig.output(MASTER, "salt-run", "fileserver.clear_file_list_cache")
        rig.refusal("update", {"apply": ["os.pathces"]}, "No matching sls found for 'os.pathces'")
        ending = rig.refusal("update", {"apply": ["broken"]}, "no_such_variable")
        row.happened = f"one that is missing and one that does not render: {ending}"


def admission(trial):
    rig = trial.rig
    manifest = (MANIFESTS / "admission.yaml").read_text()
    with trial.case("admission-rules") as row:
        rig.operator.kubectl("apply", "--filename=-", input=manifest)
        bare = [
            "kubectl",
            "-n",
            "kube-system",
            "create",
            "job",
            "bare",
            "--image=x",
            "--dry-run=server",
        ]
        checks.eventually(
            "the policy", lambda: expect(not rig.succeeds(MASTER, *bare), "Admitted.")
        )
        try:
            first = rig.holders("control-plane")[0]
            daemons = ["kube-apiserver", "kube-scheduler", "kubelet", "kube-proxy"]
            rig.finish("update", {"only": [first], "restart": daemons})
        finally:
            rig.operator.kubectl("delete", "--filename=-", input=manifest)
        row.happened = "gates and the final check passed a quota and a policy in kube-system"


def obstructed(trial):
    rig = trial.rig
    manifest = (MANIFESTS / "obstructions.yaml").read_text()
    with trial.case("webhook-and-policy") as row:
        rig.operator.kubectl("apply", "--filename=-", input=manifest)
        try:
            rig.refusal("update", {"restart": ["kube-apiserver"]}, 'webhook "pods.example.test"')
            disasters.diagnosis(rig, 'webhook "pods.example.test"')
            rig.refusal("rotate", {"what": ["encryption-key"]}, "\"sealed\".*Policy 'sealed'")
        finally:
            rig.operator.kubectl("delete", "--filename=-", input=manifest)
        row.happened = "a dead webhook refuses an update, and a guarded Secret a rotation"


SCENARIOS = [
    Scenario("workloads", ["budget-cancelled"], budget),
    Scenario("workloads", ["ctrl-c-learner", "sigterm-voter"], replacement_cancelled),
    Scenario("workloads", ["full-disk"], full_disk),
    Scenario("workloads", ["bad-sls"], misspelt_sls),
    Scenario("workloads", ["admission-rules"], admission),
    Scenario("workloads", ["webhook-and-policy"], obstructed),
    Scenario("workloads", ["bare-pod-and-volume"], stateful),
    Scenario("workloads", ["silent-worker"], silent_worker),
    Scenario("workloads", ["several-workers"], several_workers),
]
