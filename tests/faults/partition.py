"""Cut a host off from its peers or from the Salt master, during a removal or an update."""

import json
import re
from itertools import product

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.kills import REPLACEMENT
from tests.faults.replacement import Replacement
from tests.faults.rig import PATIENCE, expect
from tests.faults.trial import Scenario

VICTIMS = ("leader", "follower", "target")
CUTS = ("peers", "master")
CASES = [f"{victim}-from-{cut}" for victim, cut in product(VICTIMS, CUTS)]
SALT = ("tcp dport { 4505, 4506 }", "tcp sport { 4505, 4506 }")
# Where each cut strikes. A run resumes the last, so together they cover the whole replacement.
STRIKES = dict(
    zip(CASES, ("add-learner", "promote", "repoint", "repoint", "drain", "remove"), strict=True)
)
TITLES = {**REPLACEMENT, "repoint": "^reload ", "drain": "^drain "}


def _cut(rig, host, cut):
    peers = ", ".join(it for name, it in rig.lab.hosts.items() if name not in (host, MASTER))
    rules = (f"ip saddr {{ {peers} }}", f"ip daddr {{ {peers} }}")
    rig.cut_off(host, *(rules if cut == "peers" else SALT))


def removal(trial):
    rig, replacement = trial.rig, None
    for case in trial.cases:
        part, _, cut = case.removeprefix("removal-").partition("-from-")
        replacement = replacement or Replacement.choose(rig, trial.random(case))
        leader, follower = replacement.staying
        victim = {"leader": leader, "follower": follower, "target": replacement.target}[part]
        with trial.case(case) as row:
            checks.make_leader(rig, leader)
            with rig.start("removal", replacement.arguments) as run:
                steps = run.find(TITLES[STRIKES[case.removeprefix("removal-")]])
                title = run.reach(steps[0] if steps else 1)
                _cut(rig, victim, cut)
                result = run.flow.wait(PATIENCE)
            row.happened = f"{victim} cut off in `{title}`; {_ending(result)}"
            checks.require_quorum(rig)
            witness = next(it for it in replacement.staying if it != victim)
            voters = rig.operator.voters(witness)
            if result.returncode:
                _require_true_failure(result.output, victim, cut)
                is_offered = "Or cancel it" in result.output
                expect(not is_offered or replacement.target in voters, "It offers a late cancel.")
            else:
                expected = sorted([*replacement.staying, replacement.spare])
                expect(voters == expected, f"Exit 0, with the voters {voters}.")
            rig.heal()
            checks.await_recovery(rig, replacement.staying)
            if not result.returncode:
                replacement.finish(rig)
                replacement = None
    if replacement:
        replacement.finish(rig)


def update(trial):
    """The target is the member whose turn it is."""
    rig = trial.rig
    for number, case in enumerate(trial.cases):
        part, _, cut = case.removeprefix("update-").partition("-from-")
        members, count = rig.holders("etcd"), str(20000 + number)
        with trial.case(case) as row:
            checks.make_leader(rig, members[-1])
            victim = dict(zip(("target", "follower", "leader"), members, strict=True))[part]
            rig.configure(etcd={"extra_args": {"snapshot-count": count}})
            with rig.start("update") as run:
                title = run.reach_first("^restart etcd")
                _cut(rig, victim, cut)
                result = run.flow.wait(PATIENCE)
            row.happened = f"{victim} cut off in `{title}`; {_ending(result)}"
            checks.require_quorum(rig)
            expect(result.returncode == 1, "It claims success with a member that it cannot reach.")
            _require_true_failure(result.output, victim, cut)
            _require_true_list(rig, result.output, f"--snapshot-count={count}")
            rig.heal()
            checks.await_recovery(rig, members)
            rig.finish("update")


def removed_alive(trial):
    """Its peers cannot probe it and Salt cannot reach it, but its API server still reaches them."""
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("alive"))
    target, address = replacement.target, rig.lab.hosts[replacement.target]
    with trial.case("removed-alive") as row:
        checks.make_leader(rig, replacement.staying[0])
        probes = (f"ip daddr {address} tcp dport 2379", "tcp dport 2380", "tcp sport 2380")
        rig.cut_off(target, *probes, *SALT)
        output = rig.finish("removal", replacement.arguments)
        expect(f"{target} still runs" in output, "The result does not say that it still runs.")
        status = rig.lab.run(MASTER, ["salt-run", "saltern.status", "--out=json"])
        said = [it["what"] for it in json.loads(status.stdout)["problems"]]
        is_named = any(f"{target} was removed, but still runs" in it for it in said)
        expect(status.returncode and is_named, f"Status says {said}.")
        row.happened = f"{target} removed while cut off; the result and status say to power it off"
        rig.heal()
    replacement.finish(rig)


def _ending(result):
    stop = re.search(r"Stopped at step \d+ of \d+: (.*)\.", result.output)
    return f"exit {result.returncode}" + (f" at `{stop[1].rpartition(': ')[2]}`" if stop else "")


def _require_true_failure(output, victim, cut):
    stop = output.partition("Stopped at step")[2]
    expect(stop and "Nothing was changed" not in stop, "It did not stop at a step.")
    expect("the same command finishes the job" in stop, "It does not say how to go on.")
    if cut == "master":
        expect(f"{victim}: its minion was silent" in stop, f"It does not say {victim} was silent.")


def _require_true_list(rig, output, flag):
    """Each member that is said to run the old or the new settings has such a unit."""
    listing = re.search(r"What runs what now:\s+etcd: (.*)", output)
    expect(listing, "It does not say what runs what now.")
    for entry in listing[1].split("; "):
        state, _, names = entry.partition(" on ")
        for host in re.split(", | and ", names) if state in ("old", "new") else ():
            is_new = flag in rig.lab.path(host, "/etc/systemd/system/etcd.service").read_text()
            expect(is_new == (state == "new"), f"{host} is said to run the {state} settings.")


SCENARIOS = [
    Scenario("partition", [f"removal-{it}" for it in CASES], removal, separable=True),
    Scenario("partition", [f"update-{it}" for it in CASES], update, separable=True),
    Scenario("partition", ["removed-alive"], removed_alive),
]
