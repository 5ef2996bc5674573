"""The schedule that `saltern setup` wrote, across restarts, beside a change that is pending."""

import json
from contextlib import contextmanager

from saltern_lab.install import NO_CARE
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.rig import expect
from tests.faults.trial import Scenario

CERTIFICATE = "/etc/saltern/kubelet/client.crt"
RETURNS = "/root/scheduled.json"
# Nobody else hears what a scheduled job returns. The schedule itself stays as it is.
LISTENING = f"schedule_returner: rawfile_json\nrawfile_json.filename: {RETURNS}\n"


def unasked(trial):
    rig = trial.rig
    with _care_turned_on(rig):
        with trial.case("renewed") as row:
            _make_both_due(rig)
            rig.configure(kubelet={"extra_args": {"v": 3}})
            old, others = rig.output("w1", "cat", CERTIFICATE), _other_kubelets(rig)
            jobs = _restart_master(rig)
            expect(jobs == ["snapshot complete", "renew complete"], f"It ran {jobs}.")
            expect(rig.output(MASTER, "ls", disasters.SHELF), "There is no snapshot.")
            expect(rig.output("w1", "cat", CERTIFICATE) != old, "It has the old certificate.")
            expect("--v=3" not in rig.output("w1", "systemctl", "cat", "kubelet"), "It has --v=3.")
            expect(_other_kubelets(rig) == others, "Others restarted.")
            row.happened = (
                "the restarted master took a snapshot and renewed w1's certificates; "
                "a pending flag stayed pending"
            )
        with trial.case("restarted") as row:
            before = _record(rig)
            jobs = _restart_master(rig)
            expect(not jobs and _record(rig) == before, f"It ran {jobs}, or wrote to the record.")
            row.happened = "after another restart nothing was due, and nothing was written"
    rig.configure(kubelet={"extra_args": {}})


@contextmanager
def _care_turned_on(rig):
    off = rig.lab.path(MASTER, NO_CARE)
    before = off.read_text() if off.exists() else ""
    off.write_text(LISTENING)  # it counts from the next restart
    try:
        yield
    finally:
        off.write_text(before)
        rig.output(MASTER, "systemctl", "restart", "salt-master")
        rig.lab.start(MASTER)


def _make_both_due(rig):
    rig.configure(certificates={"days": 20, "renew_days": 5})
    rig.finish("update", {"renew_certificates": True, "only": ["w1"]})
    rig.configure(certificates={"days": 365, "renew_days": 30})
    rig.output(MASTER, "rm", "-rf", disasters.SHELF)
    # A renewal that an earlier case ran would put the next one off for hours.
    flows = json.loads(disasters.runner(rig, "history", "--out=json").stdout)["flows"]
    for jid in (it["jid"] for it in flows if it["flow"] == "renew"):
        rig.output(MASTER, "rm", f"{disasters.RECORD}/history/{jid}.json")


def _restart_master(rig):
    """Return what the first round of its scheduler did."""

    def jobs():
        lines = rig.output(MASTER, "cat", RETURNS).splitlines()
        lines = [line for line in lines if json.loads(line)["fun"] == "saltern.care"]
        expect(lines, "The job has not returned.")
        return json.loads(lines[0])["return"]["jobs"]

    rig.output(MASTER, "systemctl", "stop", "salt-master")
    rig.write(MASTER, RETURNS, "")
    rig.output(MASTER, "systemctl", "start", "salt-master")
    done = checks.eventually("the scheduled job", jobs, 300)
    return [f"{it['flow']} {it['error'] or it['outcome']}" for it in done]


def _other_kubelets(rig):
    others = set(rig.holders("control-plane", "worker")) - {"w1"}
    return checks.process_ids(rig, "kubelet", others)


def _record(rig):
    return rig.output(MASTER, "find", disasters.RECORD, "-printf", "%p %T@\n")


SCENARIOS = [Scenario("care", ["renewed", "restarted"], unasked)]
