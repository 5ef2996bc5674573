"""Hosts die with nobody typing: only the schedule that `saltern setup` wrote runs."""

import json
import time
from contextlib import contextmanager
from datetime import datetime

from saltern.common.deadline import Deadline
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario
from tests.faults.workloads import deployed

FENCE_AFTER = 30
TAINT = "node.kubernetes.io/out-of-service"
# A stand-in for a site's power switch: the test makes this file once it has cut the power.
SWITCH = "/run/off-{}"
FENCE = """\
The power is off:
  file.exists:
    - name: /run/off-{{ pillar.saltern_hook.node }}
"""


@contextmanager
def healing(rig, replace_after):
    before = rig.pillar()
    rig.write(MASTER, "/srv/salt/power/off.sls", FENCE)
    rig.output(MASTER, "salt-run", "fileserver.clear_file_list_cache")
    rig.configure(hooks={"fence": ["power.off"]})
    rig.configure(heal={"enabled": True, "replace_after": replace_after})
    try:
        yield
    finally:
        rig.write_pillar({**before, "nodes": rig.pillar()["nodes"]})


def switch_off(rig, host):
    rig.power_off(host)
    rig.output(MASTER, "touch", SWITCH.format(host))


def switch_on(rig, host):
    rig.output(MASTER, "rm", "-f", SWITCH.format(host))
    rig.heal()


def _history(rig):
    """Read from the disk, since `salt-run` costs the lab seconds of CPU."""
    files = sorted(rig.lab.path(MASTER, f"{disasters.RECORD}/history").iterdir())
    return [json.loads(path.read_text())["data"] for path in files]


def _await_entry(rig, since, words, seconds=240):
    def check():
        texts = [it.get("text", "") for it in _history(rig)[since:]]
        last = [text for text in texts if words in text or text.startswith("Stopped")]
        expect(last, f"The history has: {texts}")
        return last[0]

    text = checks.eventually(f"heal to say {words!r}", check, seconds)
    expect(words in text, text)


def _node(rig, name):
    return json.loads(rig.operator.kubectl("get", "node", name, "--output=json"))


def _fenced(rig):
    nodes = checks.objects(rig, "nodes")
    return [it["metadata"]["name"] for it in nodes if TAINT in str(it["spec"].get("taints"))]


def _changed(item):
    [ready] = [it for it in item["status"]["conditions"] if it["type"] == "Ready"]
    return datetime.fromisoformat(ready["lastTransitionTime"].replace("Z", "+00:00")).timestamp()


def _store(rig):
    [pod] = checks.objects(rig, "pods", "--selector=app=store") or [None]
    return pod


def worker(trial):
    rig = trial.rig
    with healing(rig, None), deployed(rig, "store", "w2"):
        with trial.case("pod-moved") as row:
            expect(_store(rig)["spec"]["nodeName"] == "w2", "The Pod is not on w2.")
            since, cut = len(_history(rig)), time.time()
            switch_off(rig, "w2")
            _await_entry(rig, since, "w2 is fenced.")
            rig.operator.kubectl("wait", "pod/store-0", "--for=condition=Ready", "--timeout=30s")
            pod, due = _store(rig), _changed(_node(rig, "w2")) + FENCE_AFTER
            expect(pod["spec"]["nodeName"] == "w1", "The Pod has not moved.")
            late = _changed(pod) - due
            expect(0 <= late <= 30, f"It ran {late:.0f} s after fence_after had run out.")
            row.happened = (
                f"w2 lost power; its StatefulSet's Pod ran on w1 {_changed(pod) - cut:.0f} s later,"
                f" {late:.0f} s after `fence_after` ran out"
            )
        with trial.case("returned") as row:
            since, clock = len(_history(rig)), Deadline(0)
            switch_on(rig, "w2")
            _await_entry(rig, since, "w2 is in service again")
            expect(not _fenced(rig), "It is still tainted.")
            row.happened = f"w2 booted, and was in service {clock.elapsed:.0f} s later"


def lose_a_control_plane(rig):
    """Return the replacement, and the seconds from the cut until there are three voters again."""
    replacement = Replacement.of(rig, checks.leader(rig, rig.holders("etcd")[0]))
    witness, wanted = replacement.staying[0], sorted([*replacement.staying, replacement.spare])
    with healing(rig, replace_after=FENCE_AFTER):
        since, clock = len(_history(rig)), Deadline(0)
        switch_off(rig, replacement.target)
        _await_entry(rig, since, f"{replacement.target} is fenced.")

        def check():
            expect(rig.operator.voters(witness) == wanted, "etcd has other voters.")

        checks.eventually("three voters", check, 300)
        seconds = clock.elapsed
        _await_entry(rig, since, f"{replacement.target} has left, {replacement.spare} took")
    replacement.edit_pillar(rig)
    checks.require_health(rig)
    return replacement, seconds


def make_it_the_spare(rig, replacement):
    switch_on(rig, replacement.target)
    rig.finish("removal", {"target": replacement.target})
    replacement.take_back(rig)


def control_plane(trial):
    with trial.case("replaced") as row:
        replacement, seconds = lose_a_control_plane(trial.rig)
        row.happened = f"etcd's leader lost power; three voters again {seconds:.0f} s later"
    make_it_the_spare(trial.rig, replacement)


def no_harm(trial):
    rig = trial.rig
    nodes = rig.holders("control-plane", "worker")

    def require_untouched(since):
        flows = [it for it in _history(rig)[since:] if it["outcome"] == "complete" and it["steps"]]
        expect(not flows and not _fenced(rig), f"It ran {flows}, or fenced {_fenced(rig)}.")
        expect(sorted(rig.operator.nodes()) == nodes, "A Node is gone.")

    with healing(rig, replace_after=1):
        with trial.case("minion-stopped") as row:
            since = len(_history(rig))
            rig.output(MASTER, "touch", SWITCH.format("w1"))  # a fence would pass
            rig.output("w1", "systemctl", "stop", "salt-minion")
            _await_entry(rig, since, "only its minion is silent")
            time.sleep(FENCE_AFTER + 60)
            require_untouched(since)
            rig.output("w1", "systemctl", "start", "salt-minion")
            row.happened = "w1's minion stopped; it was left alone"
        with trial.case("master-cut-off") as row:
            since = len(_history(rig))
            rig.output(MASTER, "touch", *map(SWITCH.format, nodes))
            # The master's own runners reach it over loopback.
            rig.cut_off(MASTER, "meta iiftype ether tcp dport {4505, 4506}")
            _await_entry(rig, since, "more than a third of the nodes look dead")
            rig.heal()
            _await_entry(rig, since, "No node is down.", 400)
            require_untouched(since)
            rig.output(MASTER, "rm", *map(SWITCH.format, nodes))
            row.happened = "no minion reached the master; nothing was done"
        with trial.case("fence-failed") as row:
            since = len(_history(rig))
            rig.power_off("w1")
            _await_entry(rig, since, "Stopped at step 1", 400)
            _await_entry(rig, len(_history(rig)), "the repair of w1 has not finished")
            require_untouched(since)
            switch_on(rig, "w1")
            _, command = disasters.diagnosis(rig, "The repair of w1")
            disasters.paste(rig, command)
            row.happened = "the hook failed; w1 was neither tainted nor removed, and heal waited"


SCENARIOS = [
    Scenario("heal", ["pod-moved", "returned"], worker),
    Scenario("heal", ["replaced"], control_plane),
    Scenario("heal", ["minion-stopped", "master-cut-off", "fence-failed"], no_harm),
]
