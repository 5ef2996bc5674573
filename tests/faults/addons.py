"""The site's own manifests: applied in order, watched for drift, pruned, and as the Pod network."""

import json
import platform
import subprocess
import sys
from contextlib import ExitStack
from string import Template

from saltern import config
from saltern.components import addon_values, render
from saltern_lab import layout, mirror
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters, web
from tests.faults.rig import expect
from tests.faults.trial import Scenario

MANIFESTS = web.HERE / "manifests"
# Prints the first DNS query for a name that starts with `host`.
FIRST_QUERY = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind((sys.argv[1], int(sys.argv[2])))
server.settimeout(120)
while b"host" not in (query := server.recv(512)):
    pass
print(query)
"""


def lifecycle(trial):
    rig, kubectl = trial.rig, trial.rig.operator.kubectl
    standard = rig.pillar()
    rig.write(MASTER, "/srv/salt/site/widgets.yaml", (MANIFESTS / "widgets.yaml").read_text())
    widgets = {"source": "salt://site/widgets.yaml"}

    with trial.case("applied") as row:
        rig.configure(addons={"widgets": widgets, "agent": _agent(checks.busybox())})
        rig.finish("update")
        [agent] = checks.objects(rig, "deployments", "--namespace=widgets")
        expect(agent["status"].get("readyReplicas") == 1, "The flow did not wait for the Pod.")
        disasters.require_healthy_status(rig)
        kubectl("scale", "--namespace=widgets", "deployment/agent", "--replicas=2")
        status = rig.output(MASTER, "salt-run", "saltern.status")
        expect("Changed in the cluster: Deployment widgets/agent" in status, status)
        row.happened = "a CRD, its object and a Deployment are ready; status names a manual edit"

    with trial.case("rolled-back") as row:
        rig.configure(addons={"agent": _agent("nowhere.test/agent:1")}, timeouts={"addons": 20})
        result = rig.attempt("update")
        expect(result.returncode == 1 and "Rolled back: admin" in result.output, result.output)
        [agent] = checks.objects(rig, "deployments", "--namespace=widgets")
        image = agent["spec"]["template"]["spec"]["containers"][0]["image"]
        expect((image, agent["spec"]["replicas"]) == (checks.busybox(), 1), f"It runs {image}.")
        row.happened = "an image that cannot be pulled: exit 1, and the old manifest is back"

    with trial.case("pruned") as row:
        rig.write_pillar(standard)
        output = rig.finish("update")
        left = checks.objects(rig, "deployments,widgets", "--namespace=widgets")
        expect(not left, f"Left: {[it['kind'] for it in left]}.")
        expect("Namespace widgets is in no add-on now" in output, output)
        kubectl("delete", "--wait=false", "namespace/widgets", "crd/widgets.example.test")
        row.happened = "exit 0; the objects are gone, and a warning names the CRD and the Namespace"


def _agent(image):
    labels = {"app": "agent"}
    container = {"name": "agent", "image": image, "command": ["sleep", "9999"]}
    pod = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    metadata = {"name": "agent", "namespace": "widgets"}
    return {
        "manifest": {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": spec,
        }
    }


def dns(trial):
    rig, gateway = trial.rig, layout.IPV4.gateway
    standard, asked = rig.pillar(), {"outside": 5353, "corp": 5354}
    with trial.case("dns") as row, ExitStack() as stack:
        listeners = {
            name: stack.enter_context(
                rig.lab.popen_in_network(
                    [sys.executable, "-c", FIRST_QUERY, gateway, str(port)], stdout=subprocess.PIPE
                )
            )
            for name, port in asked.items()
        }
        servers = {name: f"{gateway}:{port}" for name, port in asked.items()}
        rig.configure(
            coredns={"upstreams": servers["outside"], "zones": {"corp.test": servers["corp"]}}
        )
        rig.finish("update")
        lookups = "; ".join(f"timeout 2 nslookup host.{name}.test." for name in asked)
        options = ("--rm", "--attach", "--restart=Never", f"--image={checks.busybox()}")
        rig.operator.kubectl("run", "lookup", *options, "--", "sh", "-c", f"{lookups}; true")
        for name, listener in listeners.items():
            query = listener.communicate(timeout=10)[0]
            expect(name.encode() in query, f"The server for {name} was asked {query}.")
        rig.write_pillar(standard)
        rig.finish("update")
        row.happened = "a Pod's queries reach the upstream and the stub zone's server"


def own_network(trial):
    """The admin node is a worker too, where kube-proxy takes Dex's port from haproxy."""
    rig = trial.rig
    with trial.case("own-network") as row:
        pillar = rig.pillar()
        values = addon_values.values(config.load(pillar), etcd_endpoints=[], mtu=1500)["flannel"]
        services = Template((MANIFESTS / "kube-proxy.yaml").read_text())
        nodes = {name: pillar["nodes"][name] for name in (MASTER, "m1")}
        rig.write_pillar({**pillar, "nodes": nodes})
        rig.give_roles(MASTER, ["admin", "worker"])
        rig.configure(
            cni={"plugin": "none"},
            kube_proxy={"mode": "none"},
            addons={
                "services": {"manifest": services.substitute(image=checks.busybox())},
                "network": {
                    "manifest": render.template("addons/files/flannel.yaml.j2", values=values)
                },
            },
        )
        release = f"dl.k8s.io/release/v{pillar['kubernetes']['version']}/bin/linux"
        url = (
            f"{layout.MIRROR_NAME}/{release}/{mirror.ARCHITECTURES[platform.machine()]}/kube-proxy"
        )
        for host in nodes:
            rig.output(host, "curl", "--fail", "--output", "/usr/local/bin/kube-proxy", url)
            rig.output(host, "chmod", "+x", "/usr/local/bin/kube-proxy")
        output = rig.finish("bootstrap")
        expect("are not checked" not in output, "The final check left out Pods and DNS.")
        expect(
            not rig.succeeds("m1", "systemctl", "cat", "kube-proxy"), "m1 has kube-proxy's unit."
        )
        discovery = f"https://{layout.API_NAME}:32000/.well-known/openid-configuration"
        answer = rig.output("m1", "curl", "--cacert", "/etc/saltern/apiserver/ca.crt", discovery)
        expect(discovery.startswith(json.loads(answer)["issuer"]), answer)
        row.happened = (
            "with no CNI or kube-proxy of Saltern's, two add-ons bring both: exit 0; "
            "m1 reaches Dex through an admin node that is a worker"
        )


SCENARIOS = [
    Scenario("addons", ["applied", "rolled-back", "pruned"], lifecycle),
    Scenario("addons", ["dns"], dns),
    Scenario("addons", ["own-network"], own_network, fresh=True, spends_lab=True),
]
