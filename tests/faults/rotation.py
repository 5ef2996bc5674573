"""A host is stolen, and the rotation that shuts it out is killed in each of its phases."""

import base64

from saltern.common.deadline import Deadline
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters, signing, web
from tests.faults.replacement import ROLES, Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario

LOOT, PERSON = "/root/loot", "/root/alice.kubeconfig"
# Each run is killed in the first step like the second pattern that follows the first.
KILLS = {
    "killed-trusting": ("phase: trust", "restart kube-apiserver"),
    "killed-signing": ("phase: sign", "restart kube-apiserver"),
    "killed-draining": ("drain w1", "replace the Pods"),
    "killed-reissuing": ("phase: issue", "restart etcd"),
    "killed-rewriting": ("rewrite every Secret", "rewrite every Secret"),
    "killed-dropping": ("phase: drop", "restart kube-apiserver"),
}
ALL = {"confirm": "lab"}
LEGACY_TOKEN = """
apiVersion: v1
kind: Secret
metadata:
  name: ci
  namespace: kube-public
  annotations: {kubernetes.io/service-account.name: default}
type: kubernetes.io/service-account-token
"""


def rotation(trial):
    rig = trial.rig
    trial.client = {"follow": True}
    with trial.case("stolen") as row:
        _steal(rig, Replacement.of(rig, rig.holders("etcd")[-1]))
        disasters.write_secret(rig, "before")
        tokens, snapshot = _issue(rig), disasters.snapshot(rig)
        expect(all(_opens(rig, tokens).values()), f"Before: {_opens(rig, tokens)}")
        signed = signing.require_issued(rig, "before")
        preview = rig.attempt("rotate", ALL, test=True).output
        expect("This kubeconfig stops working: alice in dev" in preview, preview)
        row.happened = "a dead host's removal advises a rotation; its credentials still open all"
        url = web.deploy(rig)
    for case, (after, step) in KILLS.items():
        with trial.case(case) as row, web.calling(rig, url, row), rig.start("rotate", ALL) as run:
            number = next(it for it in run.find(step) if it >= run.find(after)[0])
            title = run.reach(number)
            row.happened = (
                f"`{title}` started; {run.kill_by(trial.random(case).uniform(0, 3), number + 1)}"
            )
    with trial.case("finished") as row, web.calling(rig, url, row):
        rig.finish("rotate", ALL)
        opened = _opens(rig, tokens)
        expect(not any(opened.values()), f"After: {opened}")
        expect(_accepts(rig, _legacy_token(rig)), "The Secret's new token is refused.")
        expect(not rig.succeeds(MASTER, "kubectl", *signed, "get", "--raw=/api"), "It is trusted.")
        signing.require_issued(rig, "after")
        _require_secrets(rig)
        disasters.require_healthy_status(rig)
        row.happened = f"exit 0; refused now: {', '.join(opened)}; every Secret reads"
    with trial.case("old-snapshot", loses_writes=True) as row:
        rig.finish("restore", {"snapshot": snapshot, "confirm": "lab"})
        _require_secrets(rig)
        expect(not any(_opens(rig, tokens).values()), f"Restored: {_opens(rig, tokens)}")
        row.happened = "exit 0; every Secret reads, and the old credentials stay refused"
    with trial.case("encryption-key") as row:
        clock = Deadline(0)
        rig.finish("rotate", {"what": "encryption-key"})
        row.happened = f"that key alone, unkilled: exit 0 in {clock.elapsed:.0f} s"
        _require_secrets(rig)
        keys = rig.output(rig.holders("etcd")[0], "cat", "/etc/saltern/apiserver/encryption.yaml")
        expect(keys.count('"secret"') == 1, "The API server has several keys.")


def _steal(rig, replacement):
    for name in ("etcd", "admin", "kubelet"):
        for file in ("client.crt", "client.key"):
            text = rig.output(replacement.target, "cat", f"/etc/saltern/{name}/{file}")
            rig.write(MASTER, f"{LOOT}/{name}/{file}", f"{text}\n")
    rig.power_off(replacement.target)
    checks.require_quorum(rig)
    output = rig.finish("removal", replacement.arguments)
    expect("saltern.orch.rotate" in output, output)
    rig.delete_from_pillar(replacement.target)
    rig.give_roles(replacement.spare, ROLES)


def _issue(rig):
    done = disasters.runner(
        rig, "kubeconfig", "user=alice", "groups=dev", "days=7", f"output={PERSON}"
    )
    expect(not done.returncode, done.stdout + done.stderr)
    key = rig.output(MASTER, "sh", "-c", f"sed -n 's/.*client-key-data: //p' {PERSON}")
    found = rig.lab.run(
        MASTER, ["grep", "-rlF", key[40:120], "/var/cache/salt", "/var/lib/saltern"]
    )
    expect(found.returncode == 1, f"The key is in {found.stdout}")
    rig.operator.kubectl("apply", "--filename=-", input=LEGACY_TOKEN)
    return {
        "a token": rig.operator.kubectl("create", "token", "default", "--duration=24h").strip(),
        "a long-lived token": checks.eventually("a token", lambda: _legacy_token(rig)),
    }


def _legacy_token(rig):
    data = rig.operator.kubectl(
        "get", "secret", "ci", "-n", "kube-public", "-o", "jsonpath={.data.token}"
    )
    expect(data, "It has none yet.")
    return base64.b64decode(data).decode()


def _opens(rig, tokens):
    """Each is tried on every server, by a client that does not care whom it is talking to."""

    def by_certificate(name, port, path):
        files = ("--cert", f"{LOOT}/{name}/client.crt", "--key", f"{LOOT}/{name}/client.key")
        return _answers(rig, port, path, *files)

    person = (
        "kubectl",
        f"--kubeconfig={PERSON}",
        "--certificate-authority=/etc/saltern/admin/ca.crt",
    )
    return {
        "its etcd certificate": by_certificate("etcd", 2379, "/health"),
        "its admin certificate": by_certificate("admin", 6444, "/api"),
        "its kubelet's": by_certificate("kubelet", 6444, "/api"),
        "a person's kubeconfig": "alice" in rig.lab.run(MASTER, [*person, "auth", "whoami"]).stdout,
        **{name: _accepts(rig, token) for name, token in tokens.items()},
    }


def _accepts(rig, token):
    return _answers(rig, 6444, "/api", "--header", f"Authorization: Bearer {token}")


def _answers(rig, port, path, *options):
    curl = ("curl", "--insecure", "--fail", "--silent", "--max-time", "5", *options)
    urls = (f"https://{rig.lab.hosts[host]}:{port}{path}" for host in rig.holders("etcd"))
    return any(rig.succeeds(MASTER, *curl, url) for url in urls)


def _require_secrets(rig):
    expect(checks.objects(rig, "secrets", "--all-namespaces"), "There is no Secret.")
    expect(disasters.secrets(rig) == {"before": "before"}, "The Secret has changed.")


CASES = ["stolen", *KILLS, "finished", "old-snapshot", "encryption-key"]
SCENARIOS = [Scenario("rotation", CASES, rotation, spends_lab=True)]
