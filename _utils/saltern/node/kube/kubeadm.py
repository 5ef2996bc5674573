"""What kubeadm keeps in the cluster itself, as its own `admin.conf` sees it."""

import json
import shutil
import socket
from collections.abc import Sequence
from typing import Any, TypedDict
from urllib.parse import urlsplit

import yaml

from saltern.common import paths
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.kube import nodes, objects
from saltern.node.kube.kubectl import Kubectl, Object

_SYSTEM = "--namespace=kube-system"
# On a Node, it keeps kube-proxy's Pod away. On the DaemonSet, it holds what that has changed.
_ADOPTED = "saltern/adopted"
_BOOTSTRAP_BINDINGS = (
    *("kubeadm:get-nodes", "kubeadm:kubelet-bootstrap", "kubeadm:node-autoapprove-bootstrap"),
    "kubeadm:node-autoapprove-certificate-rotation",
)


class Cluster(TypedDict):
    name: str
    endpoint: str  # HOST[:PORT], or empty
    endpoint_addresses: list[str]
    registry: str
    dns_domain: str
    nodes: dict[str, nodes.KubeNode]
    addresses: dict[str, list[str]]  # by Node, its internal ones
    labels: dict[str, dict[str, str]]  # by Node
    taints: dict[str, list[str]]  # by Node, their keys
    kube_proxy: dict[str, Any] | None  # its configuration, if its DaemonSet exists
    coredns: dict[str, Any] | None


def kubectl() -> Kubectl:
    if not (binary := shutil.which("kubectl")):
        raise SalternError("kubectl is not on the minion's PATH.")
    return Kubectl(binary, f"{paths.KUBEADM}/admin.conf")


def describe(deadline: Deadline) -> Cluster:
    named = ("configmap/kubeadm-config", "configmap/kube-proxy", "daemonset/kube-proxy")
    found = kubectl().objects(
        deadline,
        "get",
        _SYSTEM,
        "--ignore-not-found",
        *named,
        "configmap/coredns",
        "deploy/coredns",
    )
    held = {f"{item['kind']}/{objects.name_of(item)}": item for item in found}
    if "ConfigMap/kubeadm-config" not in held:
        raise SalternError("The cluster has no ConfigMap kubeadm-config: kubeadm did not build it.")
    config = yaml.safe_load(held["ConfigMap/kubeadm-config"]["data"]["ClusterConfiguration"])
    endpoint, live = config.get("controlPlaneEndpoint") or "", nodes.read(kubectl(), deadline)
    has_proxy = {"DaemonSet/kube-proxy", "ConfigMap/kube-proxy"} <= held.keys()
    return Cluster(
        name=config["clusterName"],
        endpoint=endpoint,
        endpoint_addresses=_addresses(endpoint),
        registry=config["imageRepository"],
        dns_domain=config["networking"]["dnsDomain"],
        nodes={name: nodes.observation(node) for name, node in live.items()},
        addresses={name: nodes.addresses_of(node) for name, node in live.items()},
        labels={name: dict(objects.labels(node)) for name, node in live.items()},
        taints={
            name: [taint["key"] for taint in node["spec"].get("taints", ())]
            for name, node in live.items()
        },
        kube_proxy=yaml.safe_load(held["ConfigMap/kube-proxy"]["data"]["config.conf"])
        if has_proxy
        else None,
        coredns=_coredns(held.get("Deployment/coredns"), held.get("ConfigMap/coredns")),
    )


def withdraw_proxy(deadline: Deadline, names: Sequence[str]) -> None:
    """End kube-proxy's Pods on these Nodes alone. Their rules stay, and Services with them."""
    daemon_set = _proxy(deadline)
    if daemon_set and _ADOPTED not in objects.annotations(daemon_set):
        spec = daemon_set["spec"]
        affinity = spec["template"]["spec"].get("affinity")
        before = json.dumps([spec["updateStrategy"], affinity])
        notes = {**objects.annotations(daemon_set), _ADOPTED: before}
        _patch_proxy(deadline, notes, {"type": "OnDelete"}, _avoiding_adopted(affinity or {}))
    kubectl().run(deadline, "label", "--overwrite", "nodes", *names, f"{_ADOPTED}=true")
    for name in names:
        selectors = ("--selector=k8s-app=kube-proxy", f"--field-selector=spec.nodeName={name}")
        kubectl().run(deadline, "delete", "pods", _SYSTEM, *selectors)


def return_proxy(deadline: Deadline, names: Sequence[str]) -> None:
    """Once no Node is without its Pod, the DaemonSet is as it was."""
    kubectl().run(deadline, "label", "nodes", *names, f"{_ADOPTED}-")
    notes = dict(objects.annotations(daemon_set)) if (daemon_set := _proxy(deadline)) else {}
    before = notes.pop(_ADOPTED, None)
    if before and not kubectl().objects(deadline, "get", "nodes", f"--selector={_ADOPTED}"):
        _patch_proxy(deadline, notes, *json.loads(before))


def retire(deadline: Deadline) -> None:
    """Delete kubeadm's ways to join the cluster, and a kube-proxy that units have replaced."""
    delete = ("delete", "--ignore-not-found", _SYSTEM)
    kubectl().run(
        deadline, *delete, "secrets", "--field-selector=type=bootstrap.kubernetes.io/token"
    )
    kubectl().run(deadline, *delete, "secrets", "kubeadm-certs")
    kubectl().run(deadline, *delete, "clusterrolebindings", *_BOOTSTRAP_BINDINGS)
    if (daemon_set := _proxy(deadline)) and _ADOPTED in objects.annotations(daemon_set):
        kubectl().delete(deadline, daemon_set)
    kubectl().run(deadline, "label", "nodes", f"--selector={_ADOPTED}", f"{_ADOPTED}-")


def _proxy(deadline: Deadline) -> Object | None:
    selector = "--field-selector=metadata.name=kube-proxy"
    return next(iter(kubectl().objects(deadline, "get", "daemonsets", _SYSTEM, selector)), None)


def _patch_proxy(deadline: Deadline, notes: object, strategy: object, affinity: object) -> None:
    """Patch kube-proxy's DaemonSet in one write, so that no Pod is rolled."""
    operations = [
        {"op": "add", "path": "/metadata/annotations", "value": notes},
        {"op": "add", "path": "/spec/updateStrategy", "value": strategy},
        {"op": "add", "path": "/spec/template/spec/affinity", "value": affinity},
    ]
    patch = ("--type=json", f"--patch={json.dumps(operations)}")
    kubectl().run(deadline, "patch", "daemonset/kube-proxy", _SYSTEM, *patch)


def _avoiding_adopted(affinity: Object) -> Object:
    own = affinity.get("nodeAffinity", {})
    terms = own.get(objects.REQUIRED, {}).get("nodeSelectorTerms") or [{}]
    avoid = {"key": _ADOPTED, "operator": "DoesNotExist"}
    terms = [
        {**each, "matchExpressions": [*each.get("matchExpressions", ()), avoid]} for each in terms
    ]
    return {**affinity, "nodeAffinity": {**own, objects.REQUIRED: {"nodeSelectorTerms": terms}}}


def _coredns(deployment: Object | None, config: Object | None) -> dict[str, Any] | None:
    if not (deployment and config):
        return None
    return {
        "image": deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        "replicas": deployment["spec"]["replicas"],
        "selector": deployment["spec"]["selector"],
        "corefile": config["data"]["Corefile"],
    }


def _addresses(endpoint: str) -> list[str]:
    try:
        found = socket.getaddrinfo(urlsplit(f"//{endpoint}").hostname or "", None)
    except OSError:
        return []
    return sorted({str(address[0]) for *_, address in found})
