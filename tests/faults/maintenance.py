"""Nodes that stay in the cluster: one is out for a repair, and one loses some of its roles."""

from tests.faults import checks, disasters
from tests.faults.replacement import ROLES
from tests.faults.rig import expect
from tests.faults.trial import Scenario

FLAG = "--v=1"


def planned_absence(trial):
    rig = trial.rig
    name, other, _ = reversed(rig.holders("etcd"))
    with trial.case("out") as row:
        checks.make_leader(rig, name)
        disasters.paste(rig, f"salt-run saltern.maintenance {name}")
        expect(checks.leader(rig, other) != name, f"{name} still leads.")
        expect(checks.cordoned(rig) == {name}, f"Cordoned: {checks.cordoned(rig)}.")
        rig.power_off(name)
        status = disasters.runner(rig, "status").stdout
        expect(f"{name} is in maintenance" in status and "remove" not in status, status)
        rig.refusal("maintenance", {"target": other}, "would have no quorum")
        row.happened = f"{name} led etcd, and was taken out and powered off; {other} was refused"
    with trial.case("updated-around") as row:
        rig.configure(kubelet={"extra_args": {"v": 1}})
        rig.finish("update")
        expect(FLAG in rig.output("w1", "systemctl", "cat", "kubelet"), "w1 was not updated.")
        row.happened = "every other kubelet took a new flag; exit 0"
    with trial.case("back") as row:
        rig.heal()
        disasters.paste(rig, f"salt-run saltern.maintenance {name} end=true")
        expect(FLAG in rig.output(name, "systemctl", "cat", "kubelet"), f"{name} is out of date.")
        _require_nothing_to_update(rig)
        row.happened = f"{name} returned with that flag; an update then had nothing to do"


def roles(trial):
    rig = trial.rig
    name, spare = rig.holders("etcd")[0], rig.spare()
    with trial.case("etcd-moved") as row:
        before = checks.process_ids(rig, "kube-apiserver", [name])
        disasters.paste(rig, f"salt-run saltern.remove {name} roles=etcd")
        expect(checks.process_ids(rig, "kube-apiserver", [name]) == before, "Its API restarted.")
        expect(not rig.succeeds(name, "test", "-e", "/var/lib/etcd/member"), "It has etcd's data.")
        _require_nothing_to_update(rig)
        rig.give_roles(name, ["control-plane"])
        rig.give_roles(spare, ["etcd"])
        checks.require_health(rig)
        row.happened = f"etcd moved from {name} to {spare}; {name}'s API server never stopped"
    with trial.case("control-plane-off") as row:
        rig.give_roles(name, [*ROLES])
        rig.finish("bootstrap", {"target": name})
        rig.finish("removal", {"target": name, "roles": ["control-plane"], "replacement": spare})
        rig.give_roles(name, ["etcd"])
        rig.give_roles(spare, ROLES)
        checks.require_health(rig)
        expect(not rig.succeeds(name, "test", "-e", "/etc/saltern/apiserver"), "It has its keys.")
        _require_nothing_to_update(rig)
        row.happened = f"{name} got etcd back, and lost its control plane and its Node"
    rig.finish("removal", {"target": name, "shrink": True})
    rig.give_roles(name, [])
    checks.require_clean(rig, name)
    rig.finish("bootstrap", {"target": name})


def _require_nothing_to_update(rig):
    plan = rig.attempt("update", test=True).output
    expect("Nothing to change" in plan, plan)


SCENARIOS = [
    Scenario("maintenance", ["out", "updated-around", "back"], planned_absence),
    Scenario("roles", ["etcd-moved", "control-plane-off"], roles),
]
