"""Certificates that the master's scheduler renews, beside a change that is still pending."""

import json

from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.rig import expect
from tests.faults.trial import Scenario

SCHEDULE = "schedule: {saltern-renew: {function: saltern.renew, seconds: 3600, run_on_start: true}}"
CERTIFICATE = "/etc/saltern/kubelet/client.crt"


def scheduled_renewal(trial):
    rig = trial.rig
    with trial.case("renewed") as row:
        rig.configure(certificates={"days": 20, "renew_days": 5})
        rig.finish("update", {"renew_certificates": True, "only": ["w1"]})
        rig.configure(
            certificates={"days": 365, "renew_days": 30}, kubelet={"extra_args": {"v": 3}}
        )
        old, others = (
            rig.output("w1", "cat", CERTIFICATE),
            checks.process_ids(rig, "kubelet", ["m1", "w2"]),
        )

        def is_complete():
            flows = json.loads(disasters.runner(rig, "history", "--out=json").stdout)["flows"]
            last = flows[-1]["flow"], flows[-1]["outcome"]
            expect(last == ("renew", "complete"), f"The last flow is {last}.")

        with disasters.scheduled(rig, SCHEDULE):
            checks.eventually("the scheduled renewal", is_complete, 240)
        rig.lab.start(MASTER)
        expect(rig.output("w1", "cat", CERTIFICATE) != old, "It has the old certificate.")
        expect("--v=3" not in rig.output("w1", "systemctl", "cat", "kubelet"), "It has the flag.")
        expect(checks.process_ids(rig, "kubelet", ["m1", "w2"]) == others, "Others restarted.")
        rig.configure(kubelet={"extra_args": {}})
        row.happened = "the scheduler renewed w1's certificates; a pending flag stayed pending"


SCENARIOS = [Scenario("care", ["renewed"], scheduled_renewal)]
