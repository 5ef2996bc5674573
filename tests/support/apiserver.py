"""A real kube-apiserver and etcd on loopback, with no kubelet. Nodes and Pods are plain objects."""

import contextlib
import json
import socket
import subprocess
import threading
from pathlib import Path

import jinja2
import requests

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern.node.kube.kubectl import Kubectl
from saltern_lab import artifacts
from tests.support.certificates import Authority

TEMPLATES = Path(__file__).parents[2] / "salt/saltern/addons/files"
PATIENCE = 120
TOKEN = "test-administrator"
CONTROLLERS = (
    "daemonset,deployment,job,replicaset,serviceaccount,disruption,endpointslice,"
    "clusterrole-aggregation"
)


def render(addon, values):
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), undefined=jinja2.StrictUndefined
    )
    return environment.get_template(f"{addon}.yaml.j2").render(values=values)


def eventually(what, look):
    def attempt():
        if found := look():
            return found
        raise NotYet(repr(found))

    return until(Deadline(PATIENCE), what, attempt, 0.1)


class ApiServer:
    """Tests arrange and inspect it over plain HTTP, apart from the code under test."""

    def __init__(self, directory):
        self._directory = directory
        self._binaries = artifacts.kubernetes_bin("1.33.4")
        self._processes = []
        self._authority = Authority(directory)
        self.ca = self._authority.cert
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.kubectl = self.kubectl_for(self.port)

    def kubectl_for(self, port, token=TOKEN):
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": self._authority.cert,
        }
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self._directory / f"kubeconfig-{port}-{token}"
        path.write_text(json.dumps(kubeconfig))
        return Kubectl(str(self._binaries / "kubectl"), str(path))

    def start(self, *flags, controllers=True):
        etcd, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._spawn(
            artifacts.etcd_bin("3.5.16") / "etcd",
            f"--data-dir={self._directory}/etcd-data",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        )
        serving = self._authority.issue("apiserver")
        tokens = self._directory / "tokens.csv"
        tokens.write_text(f"{TOKEN},admin,admin,system:masters\n")
        self._spawn(
            self._binaries / "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={serving.cert}",
            f"--tls-private-key-file={serving.key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={serving.cert}",
            f"--service-account-signing-key-file={serving.key}",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",  # deprecated
            "--service-cluster-ip-range=10.96.0.0/16",
            # Its taint is lifted by the node controller, which is not run.
            "--disable-admission-plugins=TaintNodesByCondition",
            *flags,
        )
        eventually("the API server", self._is_ready)
        if not controllers:
            return
        self._spawn(
            self._binaries / "kube-controller-manager",
            f"--kubeconfig={self.kubectl.kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        eventually(
            "the controllers",
            lambda: self.get("/api/v1/namespaces/default/serviceaccounts/default"),
        )

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def request(self, method, path, body=None):
        """The answer's JSON, or None for a 404."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        with requests.Session() as session:
            session.trust_env = False
            answer = session.request(
                method,
                f"https://127.0.0.1:{self.port}{path}",
                json=body,
                headers={"Authorization": f"Bearer {TOKEN}", "Content-Type": f"application/{kind}"},
                verify=self._authority.cert,
                timeout=PATIENCE,
            )
        if answer.status_code == 404:
            return None
        assert answer.ok, answer.text
        return answer.json()

    def get(self, path):
        return self.request("GET", path)

    def node(self, name):
        return self.get(f"/api/v1/nodes/{name}")

    def pods(self, namespace):
        return self.get(f"/api/v1/namespaces/{namespace}/pods")["items"]

    def add_node(self, name, ready=True, labels=None, **spec):
        status = {
            "conditions": [_node_condition(ready)],
            "nodeInfo": {"kubeletVersion": "v1.33.4", "bootID": f"boot-of-{name}"},
        }
        metadata = {"name": name, "labels": labels}
        self.request(
            "POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": status}
        )

    def set_node_ready(self, name, ready):
        status = {"conditions": [_node_condition(ready)]}
        self.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})

    def add_pod(self, name, node, labels=None, controlled=True, **spec):
        """A ready Pod in the default namespace, which goes at once when it is deleted."""
        owner = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": "x",
            "uid": "x",
            "controller": True,
        }
        pod = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner] * controlled},
            "spec": {
                "nodeName": node,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": "main"}],
                **spec,
            },
        }
        self.set_status(self.request("POST", "/api/v1/namespaces/default/pods", pod), running())

    def add_budget(self, name, selector, healthy=1, **spec):
        path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
        spec["selector"] = {"matchLabels": selector}
        self.request("POST", path, {"metadata": {"name": name}, "spec": spec})

        def is_counted():
            status = self.get(f"{path}/{name}")["status"]
            return status.get("conditions") and status["currentHealthy"] == healthy

        eventually("its status", is_counted)

    def set_status(self, pod, status):
        self.request("PATCH", f"{_path(pod)}/status", {"status": status})

    def remove(self, pod):
        self.request("DELETE", f"{_path(pod)}?gracePeriodSeconds=0")

    def clear(self):
        """Delete the Nodes, and whatever runs on them."""
        self.request("DELETE", "/api/v1/nodes")
        for namespace in self.get("/api/v1/namespaces")["items"]:
            scope = f"namespaces/{namespace['metadata']['name']}"
            for kind in ("daemonsets", "deployments", "replicasets", "controllerrevisions"):
                self.request("DELETE", f"/apis/apps/v1/{scope}/{kind}")
            self.request("DELETE", f"/apis/policy/v1/{scope}/poddisruptionbudgets")
            self.request("DELETE", f"/api/v1/{scope}/pods?gracePeriodSeconds=0")

    @contextlib.contextmanager
    def kubelets(self, namespace, status_for=lambda pod: running(), dead=()):
        """Stand in for the scheduler and the kubelets: bind Pods, report on them, let them go."""
        stop = threading.Event()

        def tend():
            while not stop.wait(0.1):
                for pod in self.pods(namespace):
                    node = pod["spec"].get("nodeName")
                    if not node:
                        self._bind(pod)
                    elif node in dead:
                        continue
                    elif "deletionTimestamp" in pod["metadata"]:
                        self.remove(pod)
                    elif "startTime" not in pod["status"]:
                        self.set_status(
                            pod, {"startTime": "2026-01-01T00:00:00Z", **status_for(pod)}
                        )

        thread = threading.Thread(target=tend)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _bind(self, pod):
        if affinity := pod["spec"].get("affinity", {}).get("nodeAffinity"):  # a DaemonSet's
            required = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
            node = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
        else:
            node = self.get("/api/v1/nodes")["items"][0]["metadata"]["name"]
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node}}
        self.request("POST", f"{_path(pod)}/binding", binding)

    def _is_ready(self):
        for process in self._processes:
            assert process.poll() is None, f"{process.args[0]} exited; see {self._directory}"
        return (
            listens(self.port)
            and self.kubectl.run(Deadline(PATIENCE), "get", "--raw=/readyz") == "ok"
        )

    def _spawn(self, program, *arguments):
        with (self._directory / f"{program.name}.log").open("w") as log:
            self._processes.append(subprocess.Popen([program, *arguments], stdout=log, stderr=log))


_shared = []


def shared(request, tmp_path_factory):
    """One server for the whole test run, emptied for the test that asks."""
    if not _shared:
        server = ApiServer(tmp_path_factory.mktemp("apiserver"))
        request.config.add_cleanup(server.stop)
        server.start()
        _shared.append(server)
    _shared[0].clear()
    return _shared[0]


def definition(kind, group, **schema):
    """The spec of a CustomResourceDefinition."""
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", **schema}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def running():
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    return {"phase": "Running", "podIP": "10.244.0.5", "conditions": [ready]}


def container_status(pod, phase, restarts=0, **state):
    """The status of a Pod whose only container is `waiting` or `terminated`."""
    (container,) = pod["spec"]["containers"]
    status = {"name": container["name"], "ready": False, "restartCount": restarts, "state": state}
    return {"phase": phase, "containerStatuses": [status]}


def _node_condition(ready):
    if ready:
        return {"type": "Ready", "status": "True"}
    return {"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."}


def _path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]
