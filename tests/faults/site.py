"""Flows on a master that has work of its own: it runs as `salt`, caches pillar, and mixes Salts."""

import json
import time
from contextlib import suppress

from saltern.common.errors import SalternError
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.replacement import Replacement
from tests.faults.rig import PATIENCE, SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario

ON_3006 = ("m2", "s1", "w1")
STORAGE = "storage"
DEGRADED = "/var/lib/storage/degraded-{}"
HIGHSTATE_EVERY = 3  # steps; one after each would take both cores for most of the flow
OWN_REMOVAL = """\
include:
  - saltern.orch.removal

The storage has moved:
  salt.function:
    - name: cmd.run
    - tgt: storage
    - arg: [test -e /run/moved]
    - require: [Drain the target]
    - require_in: [Take the target out of the cluster]
"""


def site(trial):
    rig = trial.rig
    rig.replace_lab(site=True, salt_3006=ON_3006)
    rig.spend()
    rig.output(MASTER, "salt", "*", "--timeout=60", "state.highstate")
    logged = [{"sls": "storage.log", "node": STORAGE}]
    rig.configure(hooks={"after_flow": logged})
    rig.finish("bootstrap")
    _, export = disasters.diagnosis(rig, "recovery key")
    disasters.paste(rig, export)  # to a place that the master's user can write to
    rig.configure(timeouts={**SHORT_TIMEOUTS, "step": 60, "etcd": 30})

    with trial.case("replacement") as row:
        replacement = Replacement.of(rig, "m1")
        rig.configure(hooks={"before_join": logged, "before_drain": logged})
        runs = _beside_highstates(rig, "removal", replacement.arguments)
        replacement.edit_pillar(rig)
        checks.require_health(rig)
        seen = rig.output(STORAGE, "cat", "/var/log/hooks").splitlines()
        wanted = ["after_flow bootstrap -", "before_join removal s1", "before_drain removal m1"]
        expect(seen == [*wanted, "after_flow removal -"], f"The hooks that ran: {seen}.")
        row.happened = f"exit 0, with {runs} highstates on its nodes"

    with trial.case("update") as row:
        rig.configure(kubelet={"extra_args": {"v": 1}}, scheduler={"extra_args": {"v": 1}})
        runs = _beside_highstates(rig, "update", None)
        _require_site_intact(rig)
        row.happened = f"exit 0, with {runs} highstates; the site's module and grain are intact"

    with trial.case("hook-killed") as row:
        _hold_and_kill(rig, row)

    with trial.case("own-state") as row:
        rig.configure(hooks={name: [] for name in rig.pillar()["hooks"]})
        replacement.take_back(rig)
        _stop_after_the_drain(rig, row)


def _stop_after_the_drain(rig, row):
    replacement = Replacement.of(rig, "m3")
    rig.write(MASTER, "/srv/salt/storage/removal.sls", OWN_REMOVAL)
    rig.output(MASTER, "salt-run", "fileserver.clear_file_list_cache")
    stopped = rig.attempt("storage.removal", replacement.arguments)
    is_named = "stop Kubernetes on m3." in stopped.output and "The storage has" in stopped.output
    expect(stopped.returncode and is_named, f"It did not stop there:\n{stopped.output[-2500:]}")
    expect("m3" in rig.operator.voters("m2"), "m3 has left etcd.")
    expect(checks.cordoned(rig) and rig.operator.nodes()["m3"], "m3 is not drained and Ready.")
    rig.output(STORAGE, "touch", "/run/moved")
    rig.finish("storage.removal", replacement.arguments)
    replacement.edit_pillar(rig)
    checks.require_health(rig)
    checks.require_clean(rig, "m3")
    row.happened = (
        "it failed after the drain, with m3 still a voter; the same command then finished"
    )


def _beside_highstates(rig, flow, arguments):
    """A highstate waits for the step that it finds running, and the next step waits for it."""
    nodes, before = [*rig.holders("etcd", "worker", "admin"), rig.spare()], _highstates(rig)
    highstate = ["salt", "--async", "--list", ",".join(nodes), "state.highstate", "queue=True"]
    with rig.start(flow, arguments) as run:
        with suppress(SalternError):  # the flow has ended
            for number in range(1, 100, HIGHSTATE_EVERY):
                run.reach(number)
                rig.output(MASTER, *highstate)
        result = run.flow.wait(PATIENCE)
    expect(not result.returncode, f"{flow} exited with 1:\n{result.output[-2500:]}")
    runs = _highstates(rig) - before
    expect(runs >= len(nodes), f"Only {runs} highstates ran.")
    return runs


def _highstates(rig):
    logs = (rig.lab.path(host, "/var/log/highstates").read_text() for host in rig.lab.hosts)
    return sum(log.count("platform r1") for log in logs)


def _require_site_intact(rig):
    jobs = ("salt", "*", "--static", "--out=json", "--timeout=30", "saltutil.is_running", "state.*")
    checks.eventually(
        "the highstates to end",
        lambda: expect(not any(json.loads(rig.output(MASTER, *jobs)).values()), "Some run."),
    )
    _runner(rig, "saltern.status")
    ask = ("salt", "*", "--static", "--out=json", "--timeout=30")
    for call, wanted in (
        (["site_inventory.owner"], "platform"),
        (["grains.get", "site_rack"], "r1"),
    ):
        answers = json.loads(rig.output(MASTER, *ask, *call))
        expect(answers == dict.fromkeys(rig.lab.hosts, wanted), f"{call}: {answers}")
    versions = json.loads(rig.output(MASTER, *ask, "test.version"))
    old = {host for host, version in versions.items() if version.startswith("3006.")}
    expect(old == set(ON_3006), f"The minions run {versions}.")
    owners = rig.output(MASTER, "find", "/var/lib/saltern/lab", "-printf", "%u\n").split()
    expect(set(owners) == {"salt"}, f"The record belongs to {set(owners)}.")


def _hold_and_kill(rig, row):
    hooks = {"before_drain": "storage.noout", "after_return": "storage.healthy"}
    rig.configure(hooks={name: [{"sls": sls, "node": STORAGE}] for name, sls in hooks.items()})
    rig.write(MASTER, "/srv/salt/os_patch.sls", "/etc/patched:\n  file.touch: []\n")
    rig.output(MASTER, "salt-run", "fileserver.clear_file_list_cache")
    arguments = {"only": ["w1", "w2"], "apply": ["os_patch"]}

    def require_w2_held(run):
        time.sleep(10)
        expect("after_return" in run.flow.steps[-1], f"It is in {run.flow.steps[-1]}.")
        touched = rig.succeeds(STORAGE, "test", "-e", DEGRADED.format("w2"))
        expect(not touched and not checks.cordoned(rig), "w2 did not wait.")

    with rig.start("update", arguments) as run:
        run.reach_first("^after_return")
        require_w2_held(run)
        row.happened = f"the hook held w2 back; {run.kill_by(0)}"
    # Otherwise the hook that was left running would be the one to hold the next run back.
    rig.output(MASTER, "salt", STORAGE, "saltutil.kill_all_jobs")
    with rig.start("update", arguments) as run:
        first = run.reach_first("^(before_drain|after_return)")
        expect(first.endswith("healthy on storage for w1"), f"It resumed with {first}.")
        require_w2_held(run)
        rig.output(STORAGE, "rm", DEGRADED.format("w1"))
        run.flow.wait_for_step("after_return.* for w2")
        rig.output(STORAGE, "rm", DEGRADED.format("w2"))
        result = run.flow.wait(PATIENCE)
    expect(not result.returncode, f"The update exited with 1:\n{result.output[-2500:]}")
    flows = _runner(rig, "saltern.history")["flows"][-2:]
    ended = [(it["user"], it["outcome"]) for it in flows]
    expect(ended == [("root", "unfinished"), ("root", "complete")], f"The history has {ended}.")
    row.happened += "; the same command resumed the hook, and then took w2"


def _runner(rig, *words):
    return json.loads(rig.output(MASTER, "salt-run", *words, "--out=json"))


CASES = ["replacement", "update", "hook-killed", "own-state"]
SCENARIOS = [Scenario("site", CASES, site, own_lab=True)]
