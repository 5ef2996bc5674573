"""An admin node that also holds etcd: dead, replaced, and lost along with the Salt master."""

import json
import shlex

from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.rig import SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario

ROLES = ["admin", "etcd"]


def no_special_node(trial):
    rig = trial.rig
    try:
        _dead(trial)
    finally:
        rig.operator.kubectl_host = MASTER
    with trial.case("master-lost", loses_writes=True) as row:
        row.happened = _master_lost(rig)


def _dead(trial):
    """With no name for the API, so its address and Dex's issuer have to move."""
    rig, pillar = trial.rig, trial.rig.pillar()
    rig.write_pillar(
        {**pillar, "nodes": {it: pillar["nodes"][it] for it in (MASTER, "m1", "m2", "w1", "w2")}}
    )
    rig.give_roles(MASTER, [])
    rig.give_roles("w2", ROLES)
    rig.configure(api={"external_fqdn": None})
    rig.finish("bootstrap")
    rig.configure(timeouts=SHORT_TIMEOUTS)
    rig.power_off("w2")
    rig.operator.kubectl_host = "m1"
    with trial.case("dead", loses_writes=True) as row:
        checks.eventually("kubectl on m1", rig.operator.nodes)
        disasters.write_secret(rig, "before")
        _, command = disasters.diagnosis(rig, "etcd on w2 is dead")
        row.happened = "kubectl on m1 writes, and status names the removal"
    with trial.case("replaced", loses_writes=True) as row:
        done = rig.lab.run(MASTER, shlex.split(command))
        (rig.logs / "admin-replaced.log").write_text(done.stderr + done.stdout)
        expect(not done.returncode and "saltern.orch.rotate" in done.stdout, done.stdout)
        rig.delete_from_pillar("w2")
        rig.give_roles(MASTER, ROLES)
        rig.operator.kubectl_host = MASTER
        checks.require_health(rig)
        expect(disasters.secrets(rig) == {"before": "before"}, "The Secret is gone.")
        disasters.require_healthy_status(rig)
        row.happened = "that one command: exit 0; the spare has both roles, and Dex's issuer"


def _master_lost(rig):
    """As the manual has it. Every Salt key is new, the master's and the minions'."""
    key, pillar = disasters.export_key(rig), rig.pillar()
    minions = sorted(pillar["nodes"])
    rig.lab.wipe(MASTER)
    rig.write_pillar(pillar)
    rig.write(MASTER, disasters.KEY, key)
    _forget_keys(rig, MASTER, "master")
    rig.output(MASTER, "systemctl", "start", "salt-master")
    for host in minions:
        _forget_keys(rig, host, "minion")
    rig.succeeds(MASTER, "salt-key", "--yes", f"--delete={','.join(minions)}")
    for host in minions:
        rig.output(host, "systemctl", "start", "salt-minion")

    def accepted():
        rig.succeeds(MASTER, "salt-key", "--yes", f"--accept={','.join(minions)}")
        ping = ("salt", "--out=json", "--static", "--list", ",".join(minions), "test.ping")
        expect(json.loads(rig.output(MASTER, *ping)) == dict.fromkeys(minions, True), "not all")

    checks.eventually("the minions' new keys", accepted)
    before = checks.process_ids(rig, "kube-apiserver", ["m1", "m2"])
    rig.finish("restore", {"record_only": True, "key": disasters.KEY})
    rig.finish("removal", {"target": MASTER, "replacement": MASTER})
    expect(checks.process_ids(rig, "kube-apiserver", ["m1", "m2"]) == before, "One restarted.")
    expect(disasters.secrets(rig) == {"before": "before"}, "The Secret is gone.")
    disasters.require_healthy_status(rig)
    return (
        "with new Salt keys, the record came from a node's copy and the host replaced itself; "
        "no API server restarted"
    )


def _forget_keys(rig, host, daemon):
    rig.output(host, "systemctl", "stop", f"salt-{daemon}")
    rig.output(host, "rm", "-r", f"/etc/salt/pki/{daemon}")


CASES = ["dead", "replaced", "master-lost"]
SCENARIOS = [
    Scenario("admin", CASES, no_special_node, fresh=True, spends_lab=True, loses_writes=True)
]
