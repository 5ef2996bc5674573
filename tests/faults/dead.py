"""Hosts that are dead before a flow starts, or that stay dead."""

import json
import re
from contextlib import contextmanager

from saltern_lab.layout import API_NAME, MASTER
from tests.faults import checks
from tests.faults.kills import REPLACEMENT
from tests.faults.replacement import ROLES, Replacement
from tests.faults.rig import PATIENCE, expect
from tests.faults.trial import Scenario
from tests.faults.workloads import deployed

HOLD = "/etc/systemd/system/salt-master.service.d/hold.conf"
DEX_DISCOVERY = f"https://{API_NAME}:32000/.well-known/openid-configuration"


def frozen_member(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("frozen"))
    frozen, workers = replacement.target, rig.holders("worker")
    arguments = {"target": frozen}
    with trial.case("healthy-voter-refused") as row:
        rig.freeze(frozen)
        for worker in workers:
            rig.power_off(worker)
        checks.require_quorum(rig)
        healthy = replacement.staying[0]
        ending = rig.refusal("removal", {"target": healthy}, rf"Refused: .*\b{frozen}\b")
        row.happened = f"froze {frozen}, powered off the workers; removing {healthy}: {ending}"
    with trial.case("frozen-replaced") as row:
        output = rig.finish("removal", arguments)
        row.happened = f"replaced {frozen} with the workers off; exit 0"
        for worker in workers:
            expect(re.search(rf"Warning: .*\b{worker}\b", output), f"No warning names {worker}.")
        replacement.edit_pillar(rig)
        checks.require_health(rig)
    with trial.case("returned-cleaned") as row:
        rig.heal()
        checks.require_quorum(rig)
        checks.eventually("the workers", lambda: _require_rebooted_nodes(rig, workers))
        rig.finish("removal", arguments)
        row.happened = f"thawed {frozen} and removed it again; exit 0"
        replacement.take_back(rig)


def removed_for_good(trial):
    """The control plane goes while Kubernetes is still noticing that the worker is cut off."""
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("for good"))
    server, worker = replacement.target, rig.holders("worker")[-1]
    with deployed(rig, "queue", worker):
        others = ", ".join(it for name, it in rig.lab.hosts.items() if name != worker)
        rig.cut_off(worker, f"ip saddr {{ {others} }}", f"ip daddr {{ {others} }}")
        with trial.case("kubectl-revoked") as row:
            rig.output(server, "kubectl", "get", "secrets")
            rig.power_off(server)
            rig.finish("removal", replacement.arguments)
            replacement.edit_pillar(rig)
            rig.lab.start(server)
            checks.eventually("the API's refusal", lambda: _require_forbidden(rig, server))
            row.happened = f"{server} was replaced while dead; booted, its kubectl is forbidden"
        with trial.case("cut-off-stateful") as row:
            reason = f"Refused: {worker} may still be running Pod default/queue-0"
            ending = rig.refusal("removal", {"target": worker}, reason)
            row.happened = f"{worker} cut off with a StatefulSet's Pod: {ending}"
            rig.power_off(worker)
            rig.finish("removal", {"target": worker, "powered_off": worker})
            rig.heal()
            for host in (worker, server):
                checks.eventually("its kubelet to try", lambda it=host: _require_kept_out(rig, it))
            row.happened += "; removed with `powered_off`; booted, it did not register"
    for host in (server, worker):
        rig.finish("removal", {"target": host})
    replacement.take_back(rig)
    rig.finish("bootstrap", {"target": worker})


def _require_forbidden(rig, host):
    said = rig.lab.run(host, ["kubectl", "get", "secrets", "--request-timeout=5s"]).stderr
    expect(f'User "saltern:admin:{host}" cannot list' in said, f"kubectl said: {said}")


def _require_kept_out(rig, host):
    journal = rig.output(host, "journalctl", "--boot", "--unit=kubelet")
    # It names the policy when its events are refused, but not when its Node is.
    is_refused = "Unable to register node" in journal and "saltern-removed-hosts" in journal
    expect(is_refused, f"The kubelet on {host} has not been turned away.")
    expect(host not in rig.operator.nodes(), f"{host} has registered.")


def wiped_member(trial):
    rig = trial.rig
    host = trial.random("wiped").choice(rig.holders("etcd"))
    with trial.case("wiped") as row:
        before = checks.status(rig, host)["Status"]["header"]
        rig.lab.wipe(host)
        checks.require_quorum(rig)
        ending = rig.refusal("bootstrap", None, rf"orch\.removal .*\b{host}\b")
        row.happened = f"wiped {host}; bootstrap {ending}"
        checks.require_clean(rig, host)
        rig.finish("removal", {"target": host, "replacement": host})
        row.happened += "; it replaced itself"
        after = checks.status(rig, host)["Status"]["header"]
        expect(after["cluster_id"] == before["cluster_id"], "A second cluster formed.")
        expect(after["member_id"] != before["member_id"], f"{host} kept its old identity.")


def dead_learner(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("learner"))
    first = rig.holders("worker")[-1]
    with trial.case("another-replacement") as row:
        # The lab has one spare, so a worker serves as the other.
        rig.finish("removal", {"target": first})
        checks.require_clean(rig, first)
        rig.give_roles(first, [])
        rig.finish("bootstrap", {"target": first})

        with rig.start("removal", {"target": replacement.target, "replacement": first}) as run:
            run.reach_first("^promote ")
            rig.power_off(first)
            row.happened = f"powered off the learner ({first}); {run.kill_by(45)}"
        checks.require_quorum(rig)
        voters = rig.operator.voters(replacement.staying[0])
        expect(first not in voters, f"{first} was promoted while it was off.")

        rig.finish("removal", replacement.arguments)
        row.happened += f"; named {replacement.spare} instead"
        replacement.edit_pillar(rig)
        checks.require_health(rig)

        rig.heal()
        rig.finish("removal", {"target": first})
        checks.require_clean(rig, first)
        rig.give_roles(first, ["worker"])
        rig.finish("bootstrap", {"target": first})
        replacement.take_back(rig)


def leftover_pod(trial):
    """A deleted Node's Pods outlive it by a minute or more, and its name can be back by then."""
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("leftover"))
    with trial.case("leftover-pod") as row:
        pod = _dex_pod(rig, "leftover", replacement.spare)
        with rig.start("removal", replacement.arguments) as run:
            run.reach_first(REPLACEMENT["start-daemons"])
            rig.operator.kubectl("create", "--filename=-", input=json.dumps(pod))
            result = run.flow.wait(PATIENCE)
        row.happened = f"{replacement.spare} joined with an earlier Node's Dex Pod bound to it"
        expect(not result.returncode, f"The replacement failed:\n{result.output[-2500:]}")
        row.happened += "; exit 0"
        left = checks.objects(rig, "pods", "--namespace=dex")
        expect("leftover" not in [it["metadata"]["name"] for it in left], "The Pod is still there.")
        replacement.edit_pillar(rig)
        checks.require_health(rig)
        replacement.take_back(rig)


def _dex_pod(rig, name, node):
    [daemon_set] = checks.objects(rig, "daemonsets", "--namespace=dex")
    template = daemon_set["spec"]["template"]
    # With another controller, the DaemonSet cannot adopt it and race Saltern to delete it.
    uid = rig.operator.kubectl("get", "namespace", "dex", "--output=jsonpath={.metadata.uid}")
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "dex", "uid": uid, "controller": True}
    metadata = {"name": name, "namespace": "dex", "ownerReferences": [owner]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**template["metadata"], **metadata},
        "spec": {**template["spec"], "nodeName": node},
    }


def deleted_node(trial):
    """A kubelet registers only as it starts, so waiting for it is not enough."""
    rig = trial.rig
    worker, other = rig.holders("worker")[:2]
    with trial.case("deleted-node") as row, _spent_on_failure(rig):
        rig.operator.kubectl("delete", "node", worker)
        rig.finish("update")
        row.happened = f"deleted Node {worker}; the update exited 0"
        expect(rig.operator.nodes().get(worker), f"{worker} is not registered and Ready.")
        # The new Node may have another Pod subnet than the one that its host is set up for.
        _require_pod_network(rig, client=worker, server=other)
        row.happened += f"; {worker} is Ready, and a Pod there reached one on {other}"


@contextmanager
def _spent_on_failure(rig):
    """The suite would take Ready Nodes with a broken Pod network for a cluster fit to reuse."""
    try:
        yield
    except BaseException:
        rig.spend()
        raise


def _require_pod_network(rig, client, server):
    serve = "echo ok > /tmp/index.html && exec httpd -f -p 8080 -h /tmp"
    with _pod(rig, "server", server, serve), _pod(rig, "client", client, "exec sleep 600"):
        address = rig.operator.kubectl("get", "pod", "server", "--output=jsonpath={.status.podIP}")
        fetch = ("exec", "client", "--", "timeout", "3", "wget", "-qO-", f"http://{address}:8080/")
        checks.eventually("the Pod network", lambda: rig.operator.kubectl(*fetch), 20)


@contextmanager
def _pod(rig, name, node, script):
    spec = json.dumps({"spec": {"nodeName": node, "terminationGracePeriodSeconds": 1}})
    options = (f"--image={checks.busybox()}", "--restart=Never", f"--overrides={spec}")
    rig.operator.kubectl("run", name, *options, "--command", "--", "sh", "-c", script)
    try:
        rig.operator.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=60s")
        yield
    finally:
        rig.operator.kubectl("delete", "pod", name, "--ignore-not-found")


def same_node_name(trial):
    rig = trial.rig
    replacement = Replacement.choose(rig, trial.random("name"))
    dead, spare = replacement.target, replacement.spare
    with trial.case("same-node-name") as row:
        rig.power_off(dead)
        checks.require_quorum(rig)
        rig.delete_from_pillar(dead)
        rig.configure_node(spare, node_name=dead)
        rig.finish("removal", replacement.arguments)
        row.happened = f"{spare} replaced dead {dead} under its node_name; exit 0"
        _require_node_on(rig, dead, spare)
        rig.give_roles(spare, ROLES)
        checks.require_health(rig)
        _require_node_on(rig, dead, spare)
        row.happened += f"; Node {dead} is Ready at {spare}'s address"


def _require_node_on(rig, name, host):
    nodes = {it["metadata"]["name"]: it["status"] for it in checks.objects(rig, "nodes")}
    expect(name in nodes, f"Node {name} is not registered.")
    addresses = [it["address"] for it in nodes[name]["addresses"] if it["type"] == "InternalIP"]
    expect(addresses == [rig.lab.hosts[host]], f"Node {name} is at {addresses}, not on {host}.")
    # The dead host's Ready could outlast it, but not with this boot ID.
    reporter = nodes[name]["nodeInfo"]["bootID"]
    expect(reporter == checks.boot_id(rig, host), f"{host} does not report as Node {name}.")
    expect(rig.operator.nodes().get(name), f"Node {name} is not Ready.")


def power_cycle(trial):
    rig, random = trial.rig, trial.random("power")
    hosts = list(rig.lab.hosts)
    with trial.case("power-cycle") as row:
        # The master's host loses power too, and the master must stay down when it boots.
        rig.write(MASTER, HOLD, f"[Unit]\nConditionPathExists=!{HOLD}\n")
        try:
            rig.output(MASTER, "systemctl", "stop", "salt-master")
            for host in random.sample(hosts, len(hosts)):
                rig.power_off(host)
            row.happened = f"no Salt master; every host off, then on: {', '.join(rig.down)}"
            rig.heal()
            nodes = rig.holders("control-plane", "worker")
            checks.eventually("the Nodes", lambda: _require_rebooted_nodes(rig, nodes))
            checks.require_health(rig)
            discover = ("curl", "--fail", "--silent", "--insecure", "--max-time", "5")
            checks.eventually("Dex", lambda: rig.output(MASTER, *discover, DEX_DISCOVERY))
            running = rig.succeeds(MASTER, "systemctl", "is-active", "salt-master")
            expect(not running, "The Salt master was running.")
        finally:
            rig.lab.start(MASTER)
            rig.lab.path(MASTER, HOLD).unlink()
            rig.output(MASTER, "systemctl", "daemon-reload")
            rig.output(MASTER, "systemctl", "start", "salt-master")
            rig.lab.start(MASTER)


def _require_rebooted_nodes(rig, hosts):
    """A Node's Ready may date from before the power cut, unless it has the new boot ID too."""
    seen = {
        node["metadata"]["name"]: node["status"]["nodeInfo"]["bootID"]
        for node in checks.objects(rig, "nodes")
    }
    ready = rig.operator.nodes()
    for host in hosts:
        expect(seen.get(host) == checks.boot_id(rig, host), f"{host} has not reported since boot.")
        expect(ready[host], f"{host} is not Ready.")


SCENARIOS = [
    Scenario(
        "dead", ["healthy-voter-refused", "frozen-replaced", "returned-cleaned"], frozen_member
    ),
    Scenario("dead", ["kubectl-revoked", "cut-off-stateful"], removed_for_good),
    Scenario("dead", ["wiped"], wiped_member),
    Scenario("dead", ["another-replacement"], dead_learner),
    Scenario("dead", ["leftover-pod"], leftover_pod),
    Scenario("dead", ["power-cycle"], power_cycle),
    Scenario("dead", ["deleted-node"], deleted_node),
    Scenario("dead", ["same-node-name"], same_node_name, spends_lab=True),
]
