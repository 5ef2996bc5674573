"""Planned replacements, which the API servers that stay should not notice."""

from saltern.common.deadline import Deadline
from tests.faults import checks
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario

CASES = ["follower", "leader", "follower-again", "leader-again", "in-use"]


def replacements(trial):
    rig = trial.rig
    for case in trial.cases:
        replacement = Replacement.choose(rig, trial.random(case))
        if case == "in-use":
            _have_a_client_on(rig, replacement)
        is_leader = case.startswith("leader")
        checks.make_leader(rig, replacement.target if is_leader else replacement.staying[0])
        with trial.case(case) as row:
            before = checks.process_ids(rig, "kube-apiserver", replacement.staying)
            clock = Deadline(0)
            rig.finish("removal", replacement.arguments)
            row.happened = f"{replacement.target} replaced in {clock.elapsed:.0f} s"
            after = checks.process_ids(rig, "kube-apiserver", replacement.staying)
            expect(after == before, f"The API servers were {before}, and are {after}.")
            row.happened += "; the other API servers kept their process IDs"
            replacement.edit_pillar(rig)
            replacement.take_back(rig)
            if trial.report().failed:
                print(*trial.report().errors, sep="\n")


def _have_a_client_on(rig, replacement):
    """While its own member is down an API server moves to the others, and stays there."""
    for host in replacement.staying:
        rig.output(host, "sh", "-c", "systemctl stop etcd && sleep 6 && systemctl start etcd")
        checks.eventually(
            f"etcd on {host}", lambda it=host: expect(checks.commits(rig, it), "no write commits")
        )
    peers = rig.output(replacement.target, "ss", "-Htn", "state", "established", "sport = :2379")
    is_used = any(f"{rig.lab.hosts[host]}:" in peers for host in replacement.staying)
    expect(is_used, f"No other API server uses {replacement.target}'s member.")


SCENARIOS = [Scenario("steady", CASES, replacements, separable=True)]
