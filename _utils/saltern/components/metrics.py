"""The Services by which Prometheus finds the daemons that run outside Pods."""

from collections.abc import Iterator
from typing import Any

import yaml

from saltern.common import paths, ports
from saltern.common.model import ADMIN
from saltern.components import access, control_plane, etcd, pod_host
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec

NAME = "addon_metrics"
_SLICE = 1000  # the most endpoints that Kubernetes takes in one
_TARGETS = [
    (etcd.ETCD_MEMBER, ports.ETCD_METRICS, "https"),
    (control_plane.CONTROLLER_MANAGER, ports.CONTROLLER_MANAGER, "https"),
    (control_plane.SCHEDULER, ports.SCHEDULER, "https"),
    (pod_host.KUBE_PROXY, ports.PROXY_METRICS, "http"),
    (access.HAPROXY, ports.HAPROXY_METRICS, "https"),
]


def _services(context: RenderContext) -> Spec:
    if not context.has_metrics:
        return Spec()
    objects, shown = list[dict[str, Any]](), {}
    for component, port, scheme in _TARGETS:
        nodes = context.cluster.nodes.values()
        running = {
            it.node_name: it.address for it in nodes if component.runs_on(it, context.settings)
        }
        if running:
            objects += _objects(component.label, port, scheme, sorted(running.items()))
            shown[component.label] = ", ".join(sorted(running))
    return Spec(files={paths.manifest(NAME): File(yaml.safe_dump_all(objects))}, shown=shown)


def _objects(
    daemon: str, port: int, scheme: str, nodes: list[tuple[str, str]]
) -> Iterator[dict[str, Any]]:
    name = f"saltern-{daemon}"
    metadata = {"name": name, "namespace": "kube-system"}
    labels = {"app.kubernetes.io/name": daemon, "saltern/metrics": scheme}
    yield {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {**metadata, "labels": labels},
        "spec": {"clusterIP": "None", "ports": [{"name": "metrics", "port": port}]},
    }
    owned = {
        "kubernetes.io/service-name": name,
        "endpointslice.kubernetes.io/managed-by": "saltern",
    }
    for start in range(0, len(nodes), _SLICE):
        yield {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {**metadata, "name": f"{name}-{start // _SLICE}", "labels": {**owned}},
            "addressType": "IPv6" if ":" in nodes[0][1] else "IPv4",
            "ports": [{"name": "metrics", "port": port}],
            "endpoints": [
                {"addresses": [address], "nodeName": node, "conditions": {"ready": True}}
                for node, address in nodes[start : start + _SLICE]
            ],
        }


SERVICES = Component(
    name=NAME,
    label="the metrics Services",
    roles=[ADMIN],
    stage=Stage.ADDONS,
    render=_services,
    optional=True,
    repoint=lambda recorded, rendered: rendered,
)
