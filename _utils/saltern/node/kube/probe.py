"""Short-lived workloads with which gates and the final check use the cluster.

They are written for an ordinary site's admission rules: the restricted Pod Security Standard,
requests and limits, a service account of their own, no `nodeName` and no blanket toleration.
"""

import contextlib
import json
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from saltern.common.deadline import Deadline
from saltern.common.errors import NotYet, SalternError
from saltern.node.kube import objects, pods
from saltern.node.kube.kubectl import Kubectl, Object, T

NAMESPACE = "kube-system"
LABEL = "saltern/check"
PART = f"{LABEL}-part"
PORT = 8080
NOBODY = 65534
NO_NODE = "saltern-no-node"  # for a dry run
# Seconds, beyond the deadline, for deleting the objects.
CLEANUP = 20

_SERVER = f"""head -c 32768 /dev/zero > /tmp/large
echo "$TOKEN $POD_IPS" | tr , ' ' > /tmp/index.html && exec httpd -f -p {PORT} -h /tmp"""
# Owners first, or they would replace what is deleted.
_KINDS = "deployments,replicasets,jobs,pods,services,serviceaccounts"


class NoRoom(SalternError):
    """The scheduler says that a node is full, which is no fault of any daemon."""

    def __init__(self, node: str, message: str) -> None:
        super().__init__(f"{node} has no room for a Pod: {message}")
        self.node = node


def account(name: str) -> Object:
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(name, name)}


@contextlib.contextmanager
def running(kubectl: Kubectl, deadline: Deadline, image: str) -> Iterator["Probe"]:
    """After the block, delete all objects of this probe and of any earlier, killed one."""
    name = f"saltern-check-{secrets.token_hex(4)}"
    try:
        (created,) = kubectl.apply(deadline, [account(name)])
        yield Probe(kubectl, deadline, image, created)
    except BaseException:
        # The first failure is the one to report, and the next run deletes what is left.
        with contextlib.suppress(SalternError):
            _clean_up(kubectl, Deadline(CLEANUP))
        raise
    _clean_up(kubectl, Deadline(CLEANUP))


@dataclass(frozen=True)
class Probe:
    kubectl: Kubectl
    deadline: Deadline
    image: str
    account: Object

    @property
    def name(self) -> str:
        return objects.name_of(self.account)

    def create(self, *items: Object) -> list[Object]:
        return self.kubectl.apply(self.deadline, list(items))

    def find(self, kinds: str = "pods") -> list[Object]:
        selector = f"--selector={LABEL}={self.name}"
        return self.kubectl.objects(
            self.deadline, "get", kinds, f"--namespace={NAMESPACE}", selector
        )

    def pod_of(self, part: str, node: str) -> Object:
        """The one Pod of a part that runs on `node`. Raises `NotYet` while there is none."""
        found = self.find("pods,replicasets")
        own = [item for item in found if objects.labels(item).get(PART) == part]
        for pod in (item for item in own if item["kind"] == "Pod"):
            require_room(pod, node)
            return pod
        for replica_set in own:
            if refusal := objects.condition(replica_set, "ReplicaFailure").get("message"):
                raise NotYet(f"the check's Pod is not admitted: {refusal}")
        raise NotYet("kube-controller-manager has made no Pod for the check's Deployment")

    def wait_ready(
        self, part: str, node: str, meanwhile: Callable[[], object] = lambda: None
    ) -> Object:
        def attempt(found: list[Object]) -> Object:
            meanwhile()
            own = (pod for pod in found if objects.labels(pod).get(PART) == part)
            require_room(pod := next(own, None) or self.pod_of(part, node), node)
            if objects.is_ready(pod):
                return pod
            if objects.finished(pod):
                raise SalternError(pending(pod))
            raise NotYet(pending(pod))

        return self.watch(f"a Pod to start on {node}", attempt)

    def watch(self, what: str, attempt: Callable[[list[Object]], T]) -> T:
        """Try `attempt` on the probe's Pods whenever they change, until it raises no `NotYet`."""
        own = (f"--namespace={NAMESPACE}", f"--selector={LABEL}={self.name}")
        return self.kubectl.watch(self.deadline, what, attempt, "pods", *own)

    def server(self, node: str, part: str = "server") -> Object:
        """The template of a Pod that serves the probe's name and its own addresses."""
        template = self.template(part, node, _SERVER)
        port = {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 3}
        [container] = template["spec"]["containers"]
        address = {"fieldRef": {"fieldPath": "status.podIPs"}}
        container["env"].append({"name": "POD_IPS", "valueFrom": address})
        container |= {
            "readinessProbe": port,
            "livenessProbe": {**port, "periodSeconds": 30},
        }
        return template

    def template(self, part: str, node: str, script: str, **variables: str) -> Object:
        container = {
            "name": part.partition("-")[0],
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            # The kubelet expands $(NAME) in a command, and reads $$ as $.
            "command": ["sh", "-c", script.replace("$", "$$")],
            "env": [{"name": k, "value": v} for k, v in {"TOKEN": self.name, **variables}.items()],
            "resources": {
                "requests": {"cpu": "10m", "memory": "16Mi"},
                "limits": {"cpu": "250m", "memory": "64Mi"},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
                "runAsNonRoot": True,
            },
        }
        only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        return {
            "metadata": {"labels": _labels(self.name) | {PART: part}},
            "spec": {
                "affinity": {"nodeAffinity": {objects.REQUIRED: {"nodeSelectorTerms": [only]}}},
                "tolerations": self._tolerations(node),
                "serviceAccountName": self.name,
                "terminationGracePeriodSeconds": 0,
                "enableServiceLinks": False,
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": NOBODY,
                    "runAsGroup": NOBODY,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
                "volumes": [{"name": "tmp", "emptyDir": {}}],
            },
        }

    def pod(self, template: Object) -> Object:
        """A single Pod. It has a controller, so that it blocks no drain if it is left behind."""
        owner = {"apiVersion": "v1", "kind": "ServiceAccount", "name": self.name}
        owners = [{**owner, "uid": objects.uid(self.account), "controller": True}]
        metadata = self._metadata_for(template) | {"ownerReferences": owners}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}

    def deployment(self, template: Object) -> Object:
        spec = {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
        metadata = self._metadata_for(template)
        return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}

    def job(self, template: Object) -> Object:
        spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": int(self.deadline.remaining) + CLEANUP,
            "template": {**template, "spec": {**template["spec"], "restartPolicy": "Never"}},
        }
        metadata = self._metadata_for(template)
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def service(self, *, dual_stack: bool = False) -> Object:
        """It includes the server before the kubelet reports that ready, which saves a second."""
        selector, ports = {LABEL: self.name, PART: "server"}, [{"port": PORT}]
        spec = {"selector": selector, "ports": ports, "publishNotReadyAddresses": True}
        spec["ipFamilyPolicy"] = "RequireDualStack" if dual_stack else "SingleStack"
        metadata = _metadata(self.name, self.name)
        return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}

    def require_token_accepted(self, issuer: Kubectl) -> None:
        """Have `issuer` make a token for the probe's service account, and log in with it."""
        request = ("token", self.name, f"--namespace={NAMESPACE}", "--duration=10m")
        token = issuer.run(self.deadline, "create", *request).strip()
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
        # On standard input, where no other user of the host can read it.
        (answer,) = self.kubectl.objects(
            self.deadline,
            *("create", "--filename=-", "--validate=false"),
            stdin=json.dumps({**review, "spec": {"token": token}}),
        )
        if not answer["status"].get("authenticated"):
            why = answer["status"].get("error", "it gives no reason")
            raise SalternError(f"The API rejects a service account's token: {why}")

    def _metadata_for(self, template: Object) -> Object:
        labels = template["metadata"]["labels"]
        return _metadata(f"{self.name}-{labels[PART]}", self.name) | {"labels": labels}

    def _tolerations(self, name: str) -> list[Object]:
        """Tolerations for this node's taints. It may be a control plane, or cordoned."""
        node = None if name == NO_NODE else self.kubectl.get(self.deadline, "node", name)
        spec = node["spec"] if node else {}
        taints = [*spec.get("taints", []), *[objects.CORDON_TAINT] * spec.get("unschedulable", 0)]
        return [
            {"key": key, "operator": "Exists", "effect": effect}
            for key, effect in sorted({(taint["key"], taint["effect"]) for taint in taints})
        ]


def require_room(pod: Object, node: str) -> None:
    message = objects.condition(pod, "PodScheduled").get("message", "")
    if re.search(r"Insufficient|Too many pods", message):
        raise NoRoom(node, message)


def pending(pod: Object) -> str:
    """Why a Pod of the probe has not done its work yet."""
    if not objects.condition(pod, "PodScheduled") and not objects.node_of(pod):
        return f"kube-scheduler has not bound {objects.title(pod)}."
    if pod["status"]["phase"] == "Running":
        return f"{objects.title(pod)} on {objects.node_of(pod)} is running, with no result yet."
    return f"A Pod does not start. {pods.trouble(pod)}"


def _labels(probe: str) -> dict[str, str]:
    return {
        LABEL: probe,
        "app.kubernetes.io/name": "saltern-check",
        "app.kubernetes.io/managed-by": "saltern",
    }


def _metadata(name: str, probe: str) -> Object:
    return {"name": name, "namespace": NAMESPACE, "labels": _labels(probe)}


def _clean_up(kubectl: Kubectl, deadline: Deadline) -> None:
    options = (f"--namespace={NAMESPACE}", f"--selector={LABEL}", "--wait=false")
    kubectl.run(deadline, "delete", _KINDS, "--ignore-not-found", *options)
