"""Which components a node runs, and the spec of each."""

from collections.abc import Callable
from functools import partial

from saltern.components import access, addons, control_plane, etcd, pod_host
from saltern.components.spec import RenderContext, Spec
from saltern.model import ADMIN, CONTROL_PLANE, ETCD, Node, Settings, dex_enabled

HOST = "host"
ADDONS = tuple(addons.PREFIX + name for name in addons.ADDONS)

# In the order in which they start. The host comes before all, and is built from the others.
BUILDERS: dict[str, Callable[[RenderContext], Spec]] = {
    "etcd": etcd.member,
    "apiserver": control_plane.apiserver,
    "haproxy": access.haproxy,
    "admin": access.admin,
    "controller_manager": control_plane.controller_manager,
    "scheduler": control_plane.scheduler,
    "flannel": addons.flannel_credentials,
    "containerd": pod_host.containerd,
    "kubelet": pod_host.kubelet,
    "kube_proxy": pod_host.kube_proxy,
    "dex": access.dex,
    **{addons.PREFIX + name: partial(addons.manifest, name) for name in addons.ADDONS},
}
ORDER = (HOST, *BUILDERS)
# Those whose unit Saltern writes. haproxy's and containerd's come with their packages.
OWN_UNITS = ("etcd", "apiserver", "controller_manager", "scheduler", "kubelet", "kube_proxy")


_LABELS = {
    "admin": "kubectl",
    "apiserver": "kube-apiserver",
    "controller_manager": "kube-controller-manager",
    "scheduler": "kube-scheduler",
    "kube_proxy": "kube-proxy",
    "dex": "Dex",
    "addon_access": "role bindings",
    "addon_coredns": "CoreDNS",
    "addon_dex": "Dex",
    "addon_flannel": "flannel",
}


def label(component: str) -> str:
    """What operators call it. For a daemon, that is also the name of its unit."""
    return _LABELS.get(component, component)


def flannel_uses_etcd(settings: Settings) -> bool:
    flannel = settings["cni"]["plugin"] == "flannel"
    return bool(flannel and settings["flannel"]["subnet_manager"] == "etcd")


def names_for(node: Node, settings: Settings) -> list[str]:
    names = {HOST, "haproxy"} if node.roles else set()
    if ADMIN in node.roles:
        names |= {"admin", *ADDONS}
    if ETCD in node.roles:
        names.add("etcd")
    if CONTROL_PLANE in node.roles:
        names |= {"apiserver", "controller_manager", "scheduler"}
        if dex_enabled(settings):
            names.add("dex")
    if node.runs_kubelet:
        names |= {"containerd", "kubelet", "kube_proxy"}
        if flannel_uses_etcd(settings):
            names.add("flannel")
    return [name for name in ORDER if name in names]
