"""A production site's settings, added one by one, given to a replacement, and then taken out."""

import json
import subprocess
from contextlib import contextmanager

from saltern.common import paths
from saltern_lab import mirror, servers
from saltern_lab.layout import MASTER
from tests.faults import checks, cis, web
from tests.faults.replacement import Replacement
from tests.faults.rig import PATIENCE, SHORT_TIMEOUTS, expect
from tests.faults.trial import Scenario
from tests.faults.updates import invocations

ISSUERS = ["https://issuer.lab.test", "https://kubernetes.default.svc.cluster.local"]
ADMISSION = """\
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodNodeSelector
    configuration:
      podNodeSelectorPluginConfig: {clusterDefaultNodeSelector: kubernetes.io/os=linux}
"""
AUTHENTICATION = {
    "apiVersion": "apiserver.config.k8s.io/v1beta1",
    "kind": "AuthenticationConfiguration",
    "anonymous": {"enabled": True, "conditions": [{"path": "/readyz"}]},
}
SCHEDULER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
# What a cluster with no profile fails.
UNHARDENED = {
    *("1.1.1", "1.1.3", "1.1.5", "1.1.7", "1.1.12", "4.1.1", "4.1.9"),
    *("1.2.16", "1.2.17", "1.2.18", "1.2.19", "1.2.30"),
}
CACHES_AND_LOGS = ("/var/cache/salt/master/jobs", "/var/cache/salt/minion", "/var/log")


def settings(trial):
    rig = trial.rig
    standard = rig.pillar()
    for name, case in CASES.items():
        with trial.case(name) as row:
            case(rig, row)
    with trial.case("undone") as row:
        undone(rig, row, standard)


def proxy_and_registry(rig, row):
    registry, proxy = servers.start_registry(rig.lab), servers.start_proxy(rig.lab)
    login = {"ca": registry.ca, "username": registry.username, "password": registry.password}
    host = registry.name.partition(":")[0]
    rig.configure(
        downloads={"mirror": proxy.mirror},
        proxy={"http": proxy.url, "https": proxy.url, "no_proxy": [host]},
        registries={
            registry.name: login,
            registry.proxied_name: login,
            "mirrored.test": {"mirrors": [registry.name]},
        },
    )
    with _events(rig) as events:
        output = rig.finish("bootstrap")
    rig.configure(timeouts=SHORT_TIMEOUTS)
    mirrored = registry.image.replace(registry.name, "mirrored.test")
    for number, image in enumerate((registry.image, registry.proxied_image, mirrored)):
        origin = _run_pod(rig, f"pull-{number}", image, "cat", "/etc/origin")
        expect(origin == "private registry", f"{image} printed {origin!r}.")
    requests = proxy.requests()
    expect(f"CONNECT {registry.proxied_name}" in requests, "No pull went through the proxy.")
    expect(f"CONNECT {registry.name}" not in requests, "no_proxy was not honoured.")
    downloads = [it for it in requests if it.startswith(f"GET {proxy.mirror}")]
    expect(any(it.endswith("/kubelet") for it in downloads), "No download went through the proxy.")

    expect("come through the proxy" in str(events), "The event bus was not watched.")
    expect(registry.password not in output + str(events), "The password is in an event or output.")
    for host in rig.lab.hosts:
        search = ("grep", "-rlF", "--file=-", *CACHES_AND_LOGS)
        found = rig.lab.run(host, search, input=registry.password).stdout
        journal = rig.output(host, "journalctl", "--output=cat")
        expect(
            not found and registry.password not in journal, f"The password is on {host}: {found}"
        )
    row.happened = (
        f"bootstrap with {len(downloads)} downloads through the proxy; Pods run from a private "
        "registry directly, as a mirror and through the proxy; the password is in no cache, "
        "event or log"
    )


def pool(rig, row):
    before = invocations(rig)
    config = {"maxPods": 42, "evictionHard": {"memory.available": "200Mi"}}
    rig.configure(pools={"big": {"labels": ["size=big"], "kubelet": {"config": config}}})
    rig.configure_node("w2", pool="big")
    rig.finish("update")
    restarted = {key for key, it in invocations(rig).items() if before[key] != it}
    expect(restarted == {("w2", "kubelet")}, f"Restarted: {restarted}.")
    [node] = checks.objects(rig, "nodes", "--selector=size=big")
    expect(node["status"]["capacity"]["pods"] == "42", f"w2 has {node['status']['capacity']}.")
    row.happened = "exit 0; w2's kubelet restarted, and nothing else"


def flags_and_files(rig, row):
    rig.write(MASTER, "/srv/salt/site/admission.yaml", ADMISSION)
    flags = {
        "enable-admission-plugins": "PodNodeSelector",
        "admission-control-config-file": "admission.yaml",
        "authentication-config": "authentication.yaml",
        "service-account-issuer": ISSUERS,
    }
    files = {"admission.yaml": "salt://site/admission.yaml", "authentication.yaml": AUTHENTICATION}
    rig.configure(
        api={"extra_args": flags, "files": files},
        scheduler={"extra_args": {"config": "own.yaml"}, "files": {"own.yaml": SCHEDULER}},
    )
    old_token = rig.operator.kubectl("create", "token", "default").strip()
    rig.finish("update")
    pod = rig.operator.kubectl("run", "a", "--image=a", "--dry-run=server", "--output=json")
    selector = json.loads(pod)["spec"].get("nodeSelector")
    expect(selector == {"kubernetes.io/os": "linux"}, f"The plugin set {selector}.")
    label = {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}
    patch = ("-XPATCH", "-HContent-Type: application/merge-patch+json", "-d", json.dumps(label))
    own = (
        "--cert",
        paths.certificate("kubelet", "client"),
        "--key",
        paths.key("kubelet", "client"),
    )
    codes = [
        _status(rig, "/api/v1/nodes/w1", *own),
        _status(rig, "/api/v1/nodes/w1", *own, *patch),
        _status(rig, "/version", f"-HAuthorization: Bearer {old_token}"),
        _status(rig, "/version"),
    ]
    expect(codes == ["200", "403", "200", "401"], f"The API answered {codes}.")
    row.happened = (
        "an admission plugin, a second issuer and three configuration files: exit 0; "
        "w1 cannot label itself as a control plane, and an old token works"
    )


def profile(rig, row):
    failed = {check for (check, _), passes in cis.results(rig).items() if not passes}
    expect(failed == UNHARDENED, f"With no profile, these fail: {sorted(failed)}.")
    rig.write_pillar({**rig.pillar(), "profile": "cis"})
    rig.finish("update")
    row.happened = (
        f"exit 0; all {_require_cis(rig)} scored checks pass; {len(failed)} failed before"
    )


def pinned_runtime(rig, row):
    rig.lab.add_to_mirror(mirror.runtime_files())
    url, version, old = web.deploy(rig), mirror.containerd_version(), _runtimes(rig)
    rig.configure(containerd={"version": version, "runc_version": mirror.runc_version()})
    with web.calling(rig, url, row):
        output = rig.finish("update")
        row.happened = f"containerd {old['w1']} to {version}, each node drained: exit 0"
    web.delete(rig)
    for host, found in _runtimes(rig).items():
        expect(found.startswith(version) and f"drain {host}" in output, f"{host} runs {found}.")
        expect(
            "/opt/saltern/runc/" in rig.output(host, "cat", "/run/lab-runc.log"), "Not its runc."
        )


def replaced(rig, row):
    replacement = Replacement.of(rig, "m1")
    rig.finish("removal", replacement.arguments)
    replacement.edit_pillar(rig)
    new = replacement.spare
    admission = rig.output(new, "cat", paths.user_file("apiserver", "admission.yaml"))
    expect(admission == ADMISSION.strip(), f"{new} has {admission!r}.")
    expect(_runtimes(rig)[new].startswith(mirror.containerd_version()), "It has another runtime.")
    _require_cis(rig)
    left = rig.output("m1", "find", "/etc/containerd", "/etc/systemd/system", "-type", "f")
    expect("certs.d" not in left and "saltern.conf" not in left, f"m1 still has:\n{left}")
    row.happened = f"exit 0; {new} has the files, the runtime and the profile, and m1 has none"


def undone(rig, row, standard):
    nodes = {name: {**node, "pool": None} for name, node in rig.pillar()["nodes"].items()}
    rig.write_pillar({**standard, "nodes": nodes, "timeouts": SHORT_TIMEOUTS})
    rig.refusal("update", None, "List both")
    rig.configure(api={"extra_args": {"service-account-issuer": ISSUERS[::-1]}})
    with rig.start("update") as run:
        result = run.flow.wait(2 * PATIENCE)
    expect(not result.returncode, f"The update exited with 1:\n{result.output[-2500:]}")
    failed = {check for (check, _), passes in cis.results(rig).items() if not passes}
    expect(failed == UNHARDENED, f"With no profile, these fail: {sorted(failed)}.")
    for host, runtime in _runtimes(rig).items():
        expect(not runtime.startswith(mirror.containerd_version()), f"{host} runs {runtime}.")
        files = rig.output(host, "find", "/etc/saltern", "/etc/containerd", "-type", "f").split()
        left = [it for it in files if any(part in it for part in ("/files/", "certs.d", "/proxy."))]
        expect(not left, f"{host} still has {left}.")
    expect(not checks.objects(rig, "nodes", "--selector=size"), "The pool's label is left.")
    row.happened = "one update takes it all out, back to the distribution's containerd: exit 0"


def _require_cis(rig):
    results = cis.results(rig)
    expect(all(results.values()), f"Failed: {[key for key, it in results.items() if not it]}.")
    users = {cis.process(rig, host, "etcd")[0] for host in rig.holders("etcd")}
    expect(users == {"etcd"}, f"etcd runs as {users}.")
    return len({check for check, _ in results})


def _runtimes(rig):
    return {
        it["metadata"]["name"]: it["status"]["nodeInfo"]["containerRuntimeVersion"].split("//")[1]
        for it in checks.objects(rig, "nodes")
    }


def _status(rig, path, *options):
    trust = ("--cacert", paths.certificate("kubelet", "ca"))
    report = ("--silent", "--output", "/dev/null", "--write-out", "%{http_code}")
    return rig.output("w1", "curl", *trust, *report, *options, f"https://127.0.0.1:6443{path}")


def _run_pod(rig, name, image, *command):
    kubectl = rig.operator.kubectl
    policy = ("--restart=Never", "--image-pull-policy=Always")
    kubectl("run", name, f"--image={image}", *policy, "--", *command)
    kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s")
    printed = kubectl("logs", name).strip()
    kubectl("delete", "pod", name)
    return printed


@contextmanager
def _events(rig):
    """Yields a list, which has all that was on the master's event bus once the block has ended."""
    log, seen = rig.logs / "events.log", []
    with log.open("w") as output:
        listener = rig.lab.popen(
            MASTER, ["salt-run", "state.event"], stdin=subprocess.DEVNULL, stdout=output
        )
        with listener:
            try:
                yield seen
            finally:
                listener.kill()
    seen += log.read_text().splitlines()


CASES = {
    "proxy-and-registry": proxy_and_registry,
    "pool": pool,
    "flags-and-files": flags_and_files,
    "cis": profile,
    "containerd": pinned_runtime,
    "replaced": replaced,
}
SCENARIOS = [Scenario("settings", [*CASES, "undone"], settings, fresh=True, spends_lab=True)]
