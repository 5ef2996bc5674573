"""SIGKILL a flow at each of its steps in turn, and run the same command again."""

from contextlib import ExitStack

from tests.faults import checks
from tests.faults.replacement import Replacement
from tests.faults.rig import SHORT_TIMEOUTS
from tests.faults.trial import Scenario

# A killed flow leaves its job running, so only this stops the replacement amid its daemons.
POWER_CUT = "power-cut"
BOOTSTRAP = {
    "install": "^install packages",
    "start-etcd": "^start etcd on",
    "start-apiserver": "^start .*kube-apiserver",
    "start-controllers": "^start .*kube-controller-manager",
    "start-kubelet": "^start .*containerd",
    "label": "^label and taint",
    "addons": "^apply ",
    "check": "^check the cluster",
}
REPLACEMENT = {
    "install": "^install ",
    "first-snapshot": "^take a snapshot",
    "add-learner": "as a learner$",
    "start-etcd": "^start etcd on",
    "promote": "^promote ",
    POWER_CUT: "^start .*kube-apiserver",
    "start-daemons": "^(re)?start .*kube",
    "reload-proxies": "^reload etcd-proxy and haproxy",
    "ready": "to be Ready$",
    "drain": "^drain ",
    "stop": "^stop Kubernetes",
    "delete-node": "^delete Node",
    "move-leader": "^move leadership",
    "second-snapshot": "^take a snapshot",
    "release-clients": "^move etcd's clients",
    "remove": "from etcd$",
    "clean": "^clean ",
    "check": "^check the cluster",
}


def kill_bootstrap(trial):
    _kill_in_turn(trial, "bootstrap", None, BOOTSTRAP, without_etcd=("install", "start-etcd"))
    trial.rig.finish("bootstrap")
    trial.rig.configure(timeouts=SHORT_TIMEOUTS)


def kill_replacement(trial):
    rig, names = trial.rig, list(REPLACEMENT)
    replacement = Replacement.choose(rig, trial.random("target"))

    def lead(case):
        if names.index(case) <= names.index("move-leader"):
            checks.make_leader(rig, replacement.target)

    _kill_in_turn(trial, "removal", replacement.arguments, REPLACEMENT, before_run=lead)
    replacement.finish(rig)


def _kill_in_turn(trial, flow, arguments, steps, before_run=lambda case: None, without_etcd=()):
    run = None
    with ExitStack() as runs:
        for case in trial.cases:
            with trial.case(case) as row:
                if run is None:
                    before_run(case)
                    run = runs.enter_context(trial.rig.start(flow, arguments))
                if not (numbers := run.find(steps[case])):
                    row.failure = "its step did not occur"  # this run serves the next case
                    continue
                number = numbers[-1 if case == "second-snapshot" else 0]
                title = run.reach(number)
                if case == POWER_CUT:
                    _cut_power_as_kubelet_starts(trial.rig, arguments["replacement"])
                # A step that ends within the delay must not cost the next one its turn.
                ending = run.kill_by(trial.random(case).random(), number + 1)
                row.happened = ending if f"`{title}`" in ending else f"`{title}` ended; {ending}"
                if not ending.startswith("killed"):
                    row.failure = "the flow ended before it could be killed"
                run = None
                trial.rig.heal()
                if case not in without_etcd:
                    checks.require_quorum(trial.rig)


def _cut_power_as_kubelet_starts(rig, host):
    unit = "/etc/systemd/system/kubelet.service"
    rig.output(host, "sh", "-c", f"until test -e {unit}; do sleep 0.1; done")
    rig.power_off(host)


SCENARIOS = [
    Scenario("kill-bootstrap", list(BOOTSTRAP), kill_bootstrap, fresh=True, separable=True),
    Scenario("kill-replacement", list(REPLACEMENT), kill_replacement, separable=True),
]
