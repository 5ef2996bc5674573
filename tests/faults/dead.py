"""Hosts that are dead before a flow starts, or that stay dead."""

import json
import re

from saltern_lab.layout import API_NAME, MASTER
from tests.faults import checks
from tests.faults.kills import REPLACEMENT
from tests.faults.replacement import Replacement
from tests.faults.rig import PATIENCE, expect
from tests.faults.trial import Scenario

HOLD = "/etc/systemd/system/salt-master.service.d/hold.conf"
DEX_DISCOVERY = f"https://{API_NAME}:32000/.well-known/openid-configuration"


def frozen_member(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("frozen"))
    frozen, workers = replacement.target, rig.holders("worker")
    arguments = {"target": frozen}
    with trial.case("healthy-voter-refused") as row:
        rig.freeze(frozen)
        for worker in workers:
            rig.power_off(worker)
        checks.require_quorum(rig)
        healthy = replacement.staying[0]
        ending = rig.refusal("removal", {"target": healthy}, rf"Refused: .*\b{frozen}\b")
        row.happened = f"froze {frozen}, powered off the workers; removing {healthy}: {ending}"
    with trial.case("frozen-replaced") as row:
        output = rig.finish("removal", arguments)
        row.happened = f"replaced {frozen} with the workers off; exit 0"
        for worker in workers:
            expect(re.search(rf"Warning: .*\b{worker}\b", output), f"No warning names {worker}.")
        replacement.edit_pillar(rig)
        checks.require_health(rig)
    with trial.case("returned-cleaned") as row:
        rig.heal()
        checks.require_quorum(rig)
        checks.eventually("the workers", lambda: _require_rebooted_nodes(rig, workers))
        rig.finish("removal", arguments)
        row.happened = f"thawed {frozen} and removed it again; exit 0"
        replacement.take_back(rig)


def wiped_member(trial):
    rig = trial.rig
    host = trial.random("wiped").choice(rig.holders("etcd"))
    with trial.case("wiped") as row:
        before = checks.status(rig, host)["Status"]["header"]
        rig.lab.wipe(host)
        checks.require_quorum(rig)
        ending = rig.refusal("bootstrap", None, rf"orch\.removal .*\b{host}\b")
        row.happened = f"wiped {host}; bootstrap {ending}"
        checks.require_clean(rig, host)
        rig.finish("removal", {"target": host, "replacement": host})
        row.happened += "; it replaced itself"
        after = checks.status(rig, host)["Status"]["header"]
        expect(after["cluster_id"] == before["cluster_id"], "A second cluster formed.")
        expect(after["member_id"] != before["member_id"], f"{host} kept its old identity.")


def dead_learner(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("learner"))
    first = rig.holders("worker")[-1]
    with trial.case("another-replacement") as row:
        # The lab has one spare, so a worker serves as the other.
        rig.finish("removal", {"target": first})
        checks.require_clean(rig, first)
        rig.give_roles(first, [])
        rig.finish("bootstrap", {"target": first})

        with rig.start("removal", {"target": replacement.target, "replacement": first}) as run:
            run.reach_first("^promote ")
            rig.power_off(first)
            row.happened = f"powered off the learner ({first}); {run.kill_by(45)}"
        checks.require_quorum(rig)
        voters = rig.operator.voters(replacement.staying[0])
        expect(first not in voters, f"{first} was promoted while it was off.")

        rig.finish("removal", replacement.arguments)
        row.happened += f"; named {replacement.spare} instead"
        replacement.edit_pillar(rig)
        checks.require_health(rig)

        rig.heal()
        rig.finish("removal", {"target": first})
        checks.require_clean(rig, first)
        rig.give_roles(first, ["worker"])
        rig.finish("bootstrap", {"target": first})
        replacement.take_back(rig)


def leftover_pod(trial):
    """A deleted Node's Pods outlive it by a minute or more, and its name can be back by then."""
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("leftover"))
    with trial.case("leftover-pod") as row:
        pod = _dex_pod(rig, "leftover", replacement.spare)
        with rig.start("removal", replacement.arguments) as run:
            run.reach_first(REPLACEMENT["start-controllers"])
            rig.operator.kubectl("create", "--filename=-", input=json.dumps(pod))
            result = run.flow.wait(PATIENCE)
        row.happened = f"{replacement.spare} joined with an earlier Node's Dex Pod bound to it"
        expect(not result.returncode, f"The replacement failed:\n{result.output[-2500:]}")
        row.happened += "; exit 0"
        left = checks.objects(rig, "pods", "--namespace=dex")
        expect("leftover" not in [it["metadata"]["name"] for it in left], "The Pod is still there.")
        replacement.edit_pillar(rig)
        checks.require_health(rig)
        replacement.take_back(rig)


def _dex_pod(rig, name, node):
    [daemon_set] = checks.objects(rig, "daemonsets", "--namespace=dex")
    template = daemon_set["spec"]["template"]
    # With another controller, the DaemonSet cannot adopt it and race Saltern to delete it.
    uid = rig.operator.kubectl("get", "namespace", "dex", "--output=jsonpath={.metadata.uid}")
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "dex", "uid": uid, "controller": True}
    metadata = {"name": name, "namespace": "dex", "ownerReferences": [owner]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**template["metadata"], **metadata},
        "spec": {**template["spec"], "nodeName": node},
    }


def power_cycle(trial):
    rig, random = trial.rig, trial.random("power")
    hosts = list(rig.lab.hosts)
    with trial.case("power-cycle") as row:
        # The master's host loses power too, and the master must stay down when it boots.
        rig.write(MASTER, HOLD, f"[Unit]\nConditionPathExists=!{HOLD}\n")
        try:
            rig.output(MASTER, "systemctl", "stop", "salt-master")
            for host in random.sample(hosts, len(hosts)):
                rig.power_off(host)
            row.happened = f"no Salt master; every host off, then on: {', '.join(rig.down)}"
            rig.heal()
            nodes = rig.holders("control-plane", "worker")
            checks.eventually("the Nodes", lambda: _require_rebooted_nodes(rig, nodes))
            checks.require_health(rig)
            discover = ("curl", "--fail", "--silent", "--insecure", "--max-time", "5")
            checks.eventually("Dex", lambda: rig.output(MASTER, *discover, DEX_DISCOVERY))
            running = rig.succeeds(MASTER, "systemctl", "is-active", "salt-master")
            expect(not running, "The Salt master was running.")
        finally:
            rig.lab.start(MASTER)
            rig.lab.path(MASTER, HOLD).unlink()
            rig.output(MASTER, "systemctl", "daemon-reload")
            rig.output(MASTER, "systemctl", "start", "salt-master")
            rig.lab.start(MASTER)


def _require_rebooted_nodes(rig, hosts):
    """A Node's Ready may date from before the power cut, unless it has the new boot ID too."""
    seen = {
        node["metadata"]["name"]: node["status"]["nodeInfo"]["bootID"]
        for node in checks.objects(rig, "nodes")
    }
    ready = rig.operator.nodes()
    for host in hosts:
        expect(seen.get(host) == checks.boot_id(rig, host), f"{host} has not reported since boot.")
        expect(ready[host], f"{host} is not Ready.")


SCENARIOS = [
    Scenario(
        "dead", ["healthy-voter-refused", "frozen-replaced", "returned-cleaned"], frozen_member
    ),
    Scenario("dead", ["wiped"], wiped_member),
    Scenario("dead", ["another-replacement"], dead_learner),
    Scenario("dead", ["leftover-pod"], leftover_pod),
    Scenario("dead", ["power-cycle"], power_cycle),
]
