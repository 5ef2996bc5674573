"""The worst day: what status says, snapshots that go wrong, restores, and a reset."""

import base64
import json
import re
import shlex
from contextlib import contextmanager

from saltern.common.deadline import Deadline
from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import PATIENCE, expect
from tests.faults.trial import Scenario

RECORD = "/var/lib/saltern/lab"
SHELF = f"{RECORD}/snapshots"
KEY = "/var/tmp/recovery.key"  # where a master that is not root can write too
LATEST = {"snapshot": "latest"}
RESTORE = {
    "send": "^send the snapshot",
    "unpack": "^verify and unpack",
    "stop": "^stop the control plane",
    "swap": "^set the old data aside",
    "start-etcd": "^start etcd on",
    "start-apiserver": "^start .*kube-apiserver",
    "start-kubelet": "^start .*kubelet",
}
SCHEDULE = "schedule: {saltern-snapshot: {function: saltern.snapshot, seconds: 20}}"


def runner(rig, name, *arguments):
    return rig.lab.run(MASTER, ["salt-run", f"saltern.{name}", *arguments], timeout=300)


def snapshot(rig, *arguments):
    done = runner(rig, "snapshot", "--out=json", *arguments)
    expect(not done.returncode, f"The snapshot failed: {done.stdout}{done.stderr}")
    return json.loads(done.stdout)["path"]


def diagnosis(rig, cause):
    """Status fails and names the cause. Return what it said, with its time, and its command."""
    clock, done = Deadline(0), runner(rig, "status", "--out=json")
    found = [it for it in json.loads(done.stdout)["problems"] if re.search(cause, it["what"])]
    expect(done.returncode == 1 and found, f"Status does not say {cause!r}: {done.stdout}")
    return f"in {clock.elapsed:.0f} s: `{found[0]['what']}`", found[0]["command"]


def export_key(rig):
    """Return the text of the recovery key. Its file does not stay on the master."""
    done = runner(rig, "recovery_key", f"output={KEY}")
    expect(not done.returncode, f"The export failed: {done.stdout}{done.stderr}")
    expect("AGE-SECRET" not in done.stdout + done.stderr, "The key was printed.")
    key = rig.lab.path(MASTER, KEY).read_text()
    rig.output(MASTER, "rm", KEY)
    return key


def paste(rig, command):
    """Run a printed command as a shell would, and return its output."""
    done = rig.lab.run(MASTER, ["sh", "-c", command], timeout=PATIENCE)
    output = done.stderr + done.stdout
    with (rig.logs / "pasted.log").open("a") as log:
        log.write(f"{command}\n{output}\n")
    expect(not done.returncode, f"`{command}` failed:\n{output[-2500:]}")
    return output


def require_healthy_status(rig):
    def check():
        if "saltern.recovery_key" in (done := runner(rig, "status")).stdout:
            export_key(rig)
        expect(not done.returncode and "is healthy" in done.stdout, done.stdout + done.stderr)

    checks.eventually("a healthy status", check, 60)


def status(trial):
    rig = trial.rig
    member, other = rig.holders("etcd")[:2]
    with trial.case("dead-member") as row:
        rig.power_off(member)
        row.happened, command = diagnosis(rig, f"etcd on {member} is dead")
        expect(f'"target": "{member}"' in command, f"It advises {command}.")
        rig.heal()
        require_healthy_status(rig)
    with trial.case("stuck-learner") as row:
        peer = f"--peer-urls=https://{rig.lab.hosts[rig.spare()]}:2380"
        adding = ("member", "add", "stray", "--learner", peer)
        checks.eventually("a learner", lambda: rig.operator.etcdctl(other, *adding))
        row.happened, command = diagnosis(rig, "stuck as a learner")
        rig.output(other, *shlex.split(command))
        require_healthy_status(rig)
    with trial.case("expiring-certificate") as row:
        rig.configure(certificates={"days": 20, "renew_days": 5})
        rig.finish("update", {"renew_certificates": True, "only": ["w1"]})
        rig.configure(certificates={"days": 365, "renew_days": 30})
        row.happened, command = diagnosis(rig, "on w1 expires in 19 days")
        expect(command.endswith("saltern.orch.update"), f"It advises {command}.")
        rig.finish("update")
        require_healthy_status(rig)


def backup(trial):
    rig = trial.rig
    with trial.case("full-disk") as row:
        row.happened = _fill_the_disk(rig)
    with trial.case("truncated") as row:
        rig.output(MASTER, "truncate", "--size=-4096", snapshot(rig))
        before = _daemons(rig)
        row.happened = rig.refusal("restore", {**LATEST, "confirm": "lab"}, "cut short")
        expect(_daemons(rig) == before, "Something was restarted.")
    with trial.case("scheduled") as row:
        row.happened = _schedule(rig)
    with trial.case("lost-record") as row:
        rig.output(MASTER, "rm", "-r", RECORD)
        before = _daemons(rig)
        expect("The newest record is the copy on" in rig.finish("update"), "It does not say so.")
        expect("Nothing to change" in rig.finish("update"), "The update found work.")
        expect(_daemons(rig) == before, "Something was restarted.")
        row.happened = "the record came back from a node's copy; nothing restarted"


def two_wiped(trial):
    rig = trial.rig
    *wiped, survivor = rig.holders("etcd")
    with trial.case("two-wiped") as row:
        ballast = "head -c 1000000 /dev/urandom | etcdctl put /faults/ballast/$0"
        for number in range(12):  # several pieces in each direction
            rig.output(survivor, "sh", "-c", ballast, str(number))
        write_secret(rig, "before")
        snapshot(rig)
        write_secret(rig, "after")
        revision = _revision(rig, survivor)
        for host in wiped:
            rig.lab.wipe(host)
        diagnosis(rig, "etcd has no quorum")
        clock, output = Deadline(0), rig.finish("restore", {**LATEST, "confirm": "lab"})
        row.happened = f"three voters in {clock.elapsed:.0f} s; the earlier Secret is readable"
        expect(secrets(rig) == {"before": "before"}, f"The Secrets are {secrets(rig)}.")
        expect(_revision(rig, survivor) > revision or "too old" in output, "No revision bump.")
        rig.output(survivor, "sh", "-c", "ls /var/lib/etcd/saltern-restore/old-*/member/snap/db")
        rig.operator.kubectl("delete", "secret", "before")
        require_healthy_status(rig)


def kill_restore(trial):
    rig, arguments = trial.rig, {**LATEST, "confirm": "lab"}
    write_secret(rig, "before")
    snapshot(rig)
    for case in trial.cases:
        with trial.case(case) as row, rig.start("restore", arguments) as run:
            [number, *_] = run.find(RESTORE[case])
            title = run.reach(number)
            row.happened = (
                f"`{title}` started; {run.kill_by(trial.random(case).uniform(0, 3), number + 1)}"
            )
    rig.finish("restore", arguments)
    expect(secrets(rig) == {"before": "before"}, f"The Secrets are {secrets(rig)}.")
    rig.operator.kubectl("delete", "secret", "before")


def lone_survivor(trial):
    """With no snapshot to hand, two hosts gone for good, and the third one rebooted."""
    rig = trial.rig
    *gone, survivor = rig.holders("etcd")
    with trial.case("lone-survivor") as row:
        write_secret(rig, "latest")
        for host in gone:
            rig.power_off(host)
        rig.output(survivor, "systemctl", "restart", "etcd")
        expect(f"member={survivor}" in runner(rig, "snapshot").stdout, "No member is offered.")
        snapshot(rig, f"member={survivor}")
        rig.refusal("restore", LATEST, "powered_off")
        rig.finish("restore", {**LATEST, "powered_off": gone})
        expect(secrets(rig) == {"latest": "latest"}, f"The Secrets are {secrets(rig)}.")
        expect(rig.operator.voters(survivor) == [survivor], "There are other voters.")
        row.happened = f"restored from {survivor}'s own data, with the latest Secret"
        rig.heal()
        diagnosis(rig, f"{gone[0]} was removed, but is back")
    with trial.case("reset") as row:
        rig.refusal("reset", None, "confirm")
        rig.finish("reset", {"confirm": "lab"})
        for host in rig.lab.hosts:
            checks.require_clean(rig, host)
        rig.output(MASTER, "sh", "-c", "ls /var/lib/saltern/.archive/lab-*/snapshots/*.zip.age")
        rig.finish("bootstrap")
        expect(secrets(rig) == {}, "The new cluster has the old one's data.")
        require_healthy_status(rig)
        row.happened = "every host was clean, and a new bootstrap passed"


def _fill_the_disk(rig):
    earlier = snapshot(rig)
    room = int(rig.output(MASTER, "stat", "--format=%s", earlier)) * 5 // 2
    script = (
        f"cp -p $0 /root && mount -t tmpfs -o size={room} full {SHELF} && mv /root/${{0##*/}} $0"
    )
    rig.output(MASTER, "sh", "-c", script, earlier)
    try:
        rig.configure(snapshots={"keep": 1})
        done = runner(rig, "snapshot")
        expect(done.returncode == 1 and "No space left" in done.stdout, done.stdout + done.stderr)
        left = rig.output(MASTER, "find", SHELF, "-type", "f")
        expect(left == earlier, f"The folder holds {left}.")
        # A restore first saves the data that it replaces.
        rig.refusal("restore", {**LATEST, "confirm": "lab"}, "a snapshot needs")
        rig.output(MASTER, "mount", "-o", f"remount,size={room * 4}", SHELF)
        preview = rig.attempt("restore", {**LATEST, "confirm": "lab"}, test=True)
        expect(not preview.returncode, f"The earlier one is no good: {preview.output}")
    finally:
        rig.configure(snapshots={"keep": 5})
        rig.output(MASTER, "umount", SHELF)
    return "exit 1, `No space left on device`; once there is room, the earlier snapshot verifies"


@contextmanager
def scheduled(rig, schedule):
    config = "/etc/salt/master.d/schedule.conf"
    rig.write(MASTER, config, schedule)
    try:
        rig.output(MASTER, "systemctl", "restart", "salt-master")
        yield
    finally:
        rig.output(MASTER, "rm", config)
        rig.output(MASTER, "systemctl", "restart", "salt-master")


def _schedule(rig):
    def shelf():
        return set(rig.output(MASTER, "ls", SHELF).split())

    before = shelf()
    with scheduled(rig, SCHEDULE):
        checks.eventually("a snapshot", lambda: expect(shelf() - before, "there is none"), 240)
    require_healthy_status(rig)
    return "the master's scheduler took one"


def _daemons(rig):
    show = ("systemctl", "show", "--property=InvocationID", *checks.UNITS)
    return {host: rig.output(host, *show) for host in rig.lab.hosts}


def _revision(rig, host):
    return checks.status(rig, host)["Status"]["header"]["revision"]


def write_secret(rig, name):
    rig.operator.kubectl("create", "secret", "generic", name, f"--from-literal=value={name}")


def secrets(rig):
    found = checks.objects(rig, "secrets")
    return {it["metadata"]["name"]: base64.b64decode(it["data"]["value"]).decode() for it in found}


SCENARIOS = [
    Scenario("status", ["dead-member", "stuck-learner", "expiring-certificate"], status),
    Scenario("backup", ["full-disk", "truncated", "scheduled", "lost-record"], backup),
    Scenario("restore", ["two-wiped"], two_wiped, loses_writes=True),
    Scenario("kill-restore", list(RESTORE), kill_restore, separable=True, loses_writes=True),
    Scenario("last-resort", ["lone-survivor", "reset"], lone_survivor, loses_writes=True),
]
