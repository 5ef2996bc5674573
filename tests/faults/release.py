"""A cluster and a snapshot that an earlier release made, in the hands of today's code."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from saltern_lab import master_python
from tests.faults import checks, disasters
from tests.faults.replacement import ROLES, Replacement
from tests.faults.rig import SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario

RELEASES = ("c3b3f71b41f4a73dd5987396e6243170368f8848", "594ce0570760be52993e8d6808b952b8d0c32dd2")
CHECKOUT = Path(__file__).resolve().parents[2]
TEMPLATE = "salt/saltern/files/daemon.service.j2"
COMMENT = "# A line that the released template lacks."
# containerd and haproxy keep the units of their packages.
DAEMONS = {
    "etcd": ("etcd",),
    "control-plane": (
        *("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
        *("kubelet", "kube-proxy"),
    ),
    "worker": ("kubelet", "kube-proxy"),
}


def release(commit, trial):
    rig, (replaced, restored, updated) = trial.rig, _cases(commit)
    snapshot = _build_with_the_release(rig, commit)
    _upgrade_saltern(rig)
    rig.configure(timeouts=SHORT_TIMEOUTS)  # the first release does not know them all
    replacement = Replacement.choose(rig, trial.random("target"))

    with trial.case(replaced) as row:
        _replace_dead_node(rig, replacement, row)
    with trial.case(restored, loses_writes=True) as row:
        earlier = _new_units(rig)
        rig.operator.kubectl("delete", "secret", "before")
        disasters.write_secret(rig, "after")
        rig.finish("restore", {"snapshot": snapshot, "confirm": "lab"})
        secrets = disasters.secrets(rig)
        expect(secrets == {"before": "before"}, f"The Secrets are {secrets}.")
        row.happened = "exit 0; the deleted Secret is back, and a later one is gone"
        checks.require_health(rig)
        # Only an update rolls out a template. Otherwise the next case would prove nothing.
        if changed := sorted(_new_units(rig) - earlier):
            row.failure = f"the new template reached {changed}"
    with trial.case(updated) as row:
        pending = _units(rig) - _new_units(rig)
        preview = rig.attempt("update", test=True)
        expect(not preview.returncode, f"The preview failed:\n{preview.output[-2500:]}")
        rig.finish("update")
        row.happened = f"exit 0; {len(pending)} units took the new template"
        old = _units(rig) - _new_units(rig)
        expect(not old, f"Still from the old template: {sorted(old)}.")
        disasters.require_healthy_status(rig)


def checkout(commit, directory):
    archive = _git("archive", commit, check=True).stdout
    subprocess.run(["tar", "--extract", f"--directory={directory}"], input=archive, check=True)
    return directory


def _build_with_the_release(rig, commit):
    """Boot a lab on the released code and bootstrap it. Return the path of a snapshot."""
    with tempfile.TemporaryDirectory() as directory:
        rig.replace_lab(saltern=checkout(commit, Path(directory)))
    rig.spend()
    # One worker shows as much as two, and leaves the machine's cores to the others.
    rig.delete_from_pillar("w2")
    rig.power_off("w2")
    rig.finish("bootstrap")
    disasters.write_secret(rig, "before")
    return disasters.snapshot(rig)


def _upgrade_saltern(rig):
    """As the manual says, to this checkout. A changed template shows which flow rolls it out."""
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory)
        master_python.copy(master_python.sources(CHECKOUT), copy)
        (copy / TEMPLATE).write_text(f"{(CHECKOUT / TEMPLATE).read_text()}{COMMENT}\n")
        rig.lab.upgrade_saltern(copy)


def _replace_dead_node(rig, replacement, row):
    before = _etcd_invocations(rig, replacement.staying)
    rig.power_off(replacement.target)
    checks.require_quorum(rig)
    rig.finish("removal", replacement.arguments)
    row.happened = f"powered off {replacement.target}, and replaced it with no update first; exit 0"
    rig.delete_from_pillar(replacement.target)
    rig.give_roles(replacement.spare, ROLES)
    checks.require_health(rig)

    # Neither fault harms the cluster, so the later cases still run.
    after = _etcd_invocations(rig, replacement.staying)
    faults = []
    if restarted := [host for host in before if before[host] != after[host]]:
        faults.append(f"etcd restarted on {restarted}")
    if changed := sorted(it for it in _new_units(rig) if it[0] != replacement.spare):
        faults.append(f"the new template reached {changed}")
    row.failure = "; ".join(faults)
    if not faults:
        row.happened += "; no other member restarted, and no other node took the new template"


def _etcd_invocations(rig, hosts):
    show = ("systemctl", "show", "--value", "--property=InvocationID", "etcd")
    return {host: rig.output(host, *show) for host in hosts}


def _units(rig):
    """Every (host, unit) that comes from the template."""
    return {(host, it) for role in DAEMONS for host in rig.holders(role) for it in DAEMONS[role]}


def _new_units(rig):
    return {
        (host, unit)
        for host, unit in _units(rig)
        if COMMENT in rig.output(host, "cat", f"/etc/systemd/system/{unit}.service")
    }


def _git(*arguments, check=False):
    return subprocess.run(["git", "-C", CHECKOUT, *arguments], capture_output=True, check=check)


def _skip_reason(commit):
    if not shutil.which("git"):
        return "git is not installed"
    if _git("cat-file", "-e", f"{commit}^{{commit}}").returncode:
        return f"this clone lacks commit {commit[:7]}; try `git fetch --unshallow`"
    return ""


def _cases(commit):
    return [f"{commit[:7]}-{it}" for it in ("dead-replaced", "old-snapshot-restored", "updated")]


SCENARIOS = [
    Scenario(
        "release",
        _cases(commit),
        partial(release, commit),
        own_lab=True,
        skip_reason=partial(_skip_reason, commit),
    )
    for commit in RELEASES
]
