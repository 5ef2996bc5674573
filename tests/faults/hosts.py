"""Power off or freeze a host as etcd's membership changes, or restart the Salt master."""

from functools import partial
from itertools import product

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.kills import REPLACEMENT
from tests.faults.replacement import Replacement
from tests.faults.rig import Rig, expect
from tests.faults.trial import Scenario

STEPS = ("add-learner", "promote", "move-leader", "remove")
FAULTS = {"powered off": Rig.power_off, "froze": Rig.freeze}
VICTIMS = ("target", "replacement", "leader", "bystander")
ROUNDS = (1, 2, 3)
MASTER_CASE = "1-restart-master"
REACTION = 30


def pairing(random):
    """Case -> (fault, victim), with every pair at least once."""
    cases = [f"{number}-{step}" for number in ROUNDS for step in STEPS]
    pairs = list(product(FAULTS, VICTIMS))
    pairs += random.sample(pairs, len(cases) - len(pairs))
    random.shuffle(pairs)
    return dict(zip(cases, pairs, strict=True))


def replace(number, trial):
    rig, pairs = trial.rig, pairing(trial.random("pairing"))
    replacement = Replacement.choose(rig, trial.random(number))
    for case in trial.cases:
        with trial.case(case) as row:
            if case == MASTER_CASE:
                _restart_master(rig, replacement, row)
            else:
                _break_host(rig, replacement, row, case.partition("-")[2], *pairs[case])
            checks.await_recovery(rig, replacement.staying)
    replacement.finish(rig)


def _break_host(rig, replacement, row, step, fault, part):
    # Leadership moves only from a target that leads. Elsewhere the leader is a host of its own.
    leads = replacement.target if step == "move-leader" else replacement.staying[0]
    checks.make_leader(rig, leads)
    with rig.start("removal", replacement.arguments) as run:
        run.reach_first(REPLACEMENT[step])
        victim = _victim(rig, replacement, part)
        FAULTS[fault](rig, victim)
        row.happened = f"{fault} the {part} ({victim})"
        row.happened += f"; {_react(run, after=step)}"
    # There are three or four voters throughout, so one fault alone never costs quorum.
    checks.require_quorum(rig)
    rig.heal()


def _victim(rig, replacement, part):
    if part in ("target", "replacement"):
        return replacement.arguments[part]
    leader = checks.eventually("a leader", lambda: checks.leader(rig, replacement.staying[0]))
    return leader if part == "leader" else next(it for it in replacement.staying if it != leader)


def _restart_master(rig, replacement, row):
    with rig.start("removal", replacement.arguments) as run:
        title = run.reach_first(REPLACEMENT["start-etcd"])
        with rig.lab.popen(MASTER, ["systemctl", "restart", "salt-master"]) as restart:
            row.happened = f"restarted the Salt master in `{title}`; {_react(run, 'add-learner')}"
    expect(restart.returncode == 0, "The Salt master did not restart.")
    checks.require_quorum(rig)
    rig.lab.start(MASTER)


def _react(run, after):
    """Let the flow go on for a while, but leave the later membership steps to later cases."""
    later = [n for step in STEPS[STEPS.index(after) + 1 :] for n in run.find(REPLACEMENT[step])]
    return run.kill_by(REACTION, min(later, default=None))


def _cases(number):
    cases = [f"{number}-{step}" for step in STEPS]
    return [cases[0], MASTER_CASE, *cases[1:]] if number == 1 else cases


SCENARIOS = [Scenario("hosts", _cases(n), partial(replace, n), separable=True) for n in ROUNDS]
