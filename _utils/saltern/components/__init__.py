"""The one list of components. To add a daemon, write its descriptor, its SLS and its template."""

from saltern.common.model import Node, Settings
from saltern.components import (
    access,
    addons,
    apiserver,
    containerd,
    control_plane,
    etcd,
    etcd_proxy,
    host,
    keepalived,
    metrics,
    pod_host,
)
from saltern.components.descriptor import Component, Gate, Stage

__all__ = [
    "ALL",
    "HOST",
    "KUBECTL",
    "SITE_ADDONS",
    "Component",
    "Gate",
    "Stage",
    "in_stages",
    "is_addon",
    "label",
    "names_for",
    "own_units",
]

HOST = host.HOST.name
KUBECTL = access.KUBECTL.name
SITE_ADDONS = addons.SITE.name

# By name, in the order in which they start.
ALL = {
    component.name: component
    for component in (
        host.HOST,
        etcd.ETCD_MEMBER,
        etcd_proxy.ETCD_PROXY,
        apiserver.APISERVER,
        access.HAPROXY,
        keepalived.KEEPALIVED,
        access.KUBECTL,
        control_plane.CONTROLLER_MANAGER,
        control_plane.SCHEDULER,
        addons.FLANNEL_CREDENTIALS,
        containerd.CONTAINERD,
        pod_host.KUBELET,
        pod_host.KUBE_PROXY,
        access.DEX_FILES,
        addons.ROLE_BINDINGS,
        addons.FLANNEL,
        addons.COREDNS,
        addons.DEX,
        metrics.SERVICES,
        addons.SITE,
    )
}


def label(name: str) -> str:
    return ALL[name].label


def in_stages(*stages: Stage) -> list[str]:
    return [name for name, component in ALL.items() if component.stage in stages]


def is_addon(name: str) -> bool:
    return ALL[name].stage == Stage.ADDONS


def own_units(*stages: Stage) -> dict[str, str]:
    """By component, the units that Saltern writes: in these stages, or in all."""
    return {
        name: component.unit
        for name, component in ALL.items()
        if component.unit and not component.packaged and component.stage in (stages or Stage)
    }


def names_for(node: Node, settings: Settings) -> list[str]:
    return [name for name, component in ALL.items() if component.runs_on(node, settings)]
