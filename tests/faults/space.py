"""Fill etcd with real objects until it raises NOSPACE, and have one command cure it."""

import json
import secrets

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario

MIB = 2**20
QUOTA = 32 * MIB
MOST_WRITES = 400


def space(trial):
    rig = trial.rig
    set_quota(rig, QUOTA)
    rig.finish("update")

    with trial.case("defrag-in-service", reads=True) as row:
        for _ in range(MOST_WRITES):
            if _size(rig) < QUOTA * 0.7:
                _write(rig, "rewritten")
            else:
                break
        expect("% full" in _status(rig), "Status does not warn before the quota is reached.")
        leader = checks.leader(rig, rig.holders("etcd")[0])
        output = rig.finish("defrag")
        expect(f"3  defragment {leader}," in output, f"The leader {leader} was not last.")
        row.happened = f"status warned; {leader}, the leader, went last; exit 0"

    with trial.case("history") as row:
        fill(rig, lambda number: "rewritten")
        expect("salt-run saltern.defrag" in _status(rig), "Status does not name the cure.")
        rig.finish("defrag")
        require_writes(rig)
        row.happened = f"old revisions filled it; one `defrag` left {_size(rig) / MIB:.0f} MiB"

    with trial.case("objects") as row:
        count = fill(rig, "kept-{}".format)
        rig.refusal("update", None, "etcd takes no writes")
        set_quota(rig, 2 * QUOTA)
        rig.finish("update")
        require_writes(rig)
        row.happened = f"{count} ConfigMaps filled it; one `update` doubled the quota"

    with trial.case("dead-voter") as row:
        replacement = Replacement.choose(rig, trial.random("voter"))
        fill(rig, "more-{}".format)
        rig.power_off(replacement.target)
        result = rig.attempt("removal", replacement.arguments)
        voters = rig.operator.voters(replacement.spare)
        expect(voters == sorted([*replacement.staying, replacement.spare]), f"Voters: {voters}.")
        expect(result.returncode and "takes no writes" in result.output, "It claims success.")
        replacement.edit_pillar(rig)
        set_quota(rig, 0)
        rig.finish("update")
        require_writes(rig)
        rig.heal()
        row.happened = (
            f"{replacement.target} powered off and replaced under the alarm, exit 1; "
            "a larger quota and the same removal finished it"
        )
        replacement.finish(rig)
    rig.operator.kubectl("delete", "configmaps", "--selector=filler")


def set_quota(rig, octets):
    rig.configure(etcd={"extra_args": {"quota-backend-bytes": octets} if octets else {}})


def _write(rig, name):
    metadata = {"name": name, "labels": {"filler": "true"}}
    item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    text = json.dumps({**item, "data": {"text": secrets.token_hex(MIB // 5)}})
    return rig.lab.run(MASTER, ["kubectl", "apply", "--server-side", "--filename=-"], text)


def fill(rig, name):
    for number in range(MOST_WRITES):
        if "database space exceeded" in _write(rig, name(number)).stderr:
            checks.eventually("the alarm", lambda: expect("NOSPACE" in _alarms(rig), "None."))
            return number
    raise AssertionError("etcd did not fill up.")


def _member(rig):
    return next(host for host in rig.holders("etcd") if host not in rig.down)


def _alarms(rig):
    return rig.operator.etcdctl(_member(rig), "alarm", "list")


def _size(rig):
    return checks.status(rig, _member(rig))["Status"]["dbSize"]


def _status(rig):
    return rig.lab.run(MASTER, ["salt-run", "saltern.status"]).stdout


def require_writes(rig):
    expect(not _alarms(rig).strip(), "The alarm is still there.")
    expect(not (done := _write(rig, "afterwards")).returncode, done.stderr)


SCENARIOS = [Scenario("space", ["defrag-in-service", "history", "objects", "dead-voter"], space)]
