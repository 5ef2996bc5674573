"""What every node that runs Pods has beside containerd: the kubelet and kube-proxy."""

from dataclasses import replace

from saltern.common import overlay, paths, ports
from saltern.common.flags import last
from saltern.common.model import (
    CONTROL_PLANE,
    DNS_INDEX,
    KUBELET_ROLES,
    ROLE_LABEL,
    WORKER,
    ZONE_LABEL,
    Node,
    Settings,
    host_port,
    service_address,
)
from saltern.common.pki import Identity
from saltern.components import cis, daemon, render, repointing
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec, changes_minor

_CONTROL_PLANE_TAINT = f"{ROLE_LABEL}{CONTROL_PLANE}:NoSchedule"
# The kubelet's own defaults, all of which it drops as soon as one threshold is set.
EVICTION_HARD = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}


def labels(node: Node) -> dict[str, str]:
    """Set from the admin node: a kubelet is not allowed to give itself a role."""
    roles = {f"{ROLE_LABEL}{role}": "" for role in node.roles}
    zone = {ZONE_LABEL: node.zone} if node.zone else {}
    return {**roles, **zone, **node.labels}


def taints(node: Node) -> list[str]:
    reserved = [] if WORKER in node.roles else [_CONTROL_PLANE_TAINT]
    return sorted({*reserved, *node.taints})


def kubelet_user(node: Node) -> str:
    return f"system:node:{node.node_name}"


def host_group(node: Node) -> str:
    """A group that tells this kubelet from that of a removed host with the same `node_name`."""
    return f"saltern:host:{node.name}"


def kubelet_setting(settings: Settings, node: Node, flag: str, field: str) -> str | None:
    """What the user has set, by that flag or that field of the configuration."""
    section = overlay.section(settings, "kubelet", node.pool)
    given = last(section["extra_args"], flag) or section["config"].get(field)
    return None if given is None else str(given).lower()


def allows_swap(settings: Settings, node: Node) -> bool:
    return kubelet_setting(settings, node, "fail-swap-on", "failSwapOn") == "false"


def _kubelet(context: RenderContext) -> Spec:
    node, directory = context.node, paths.directory("kubelet")
    configuration = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": f"{directory}/client-ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": f"{directory}/server.crt",
        "tlsPrivateKeyFile": f"{directory}/server.key",
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [service_address(context.settings, DNS_INDEX)],
        "clusterDomain": context.settings["kubernetes"]["dns_domain"],
        "resolvConf": context.machine.resolv_conf,
        "healthzBindAddress": context.loopback,
    }
    flags = {
        "config": f"{directory}/config.yaml",
        "kubeconfig": paths.kubeconfig("kubelet"),
        "hostname-override": node.node_name,
        "node-ip": ",".join(context.addresses),
    }
    if WORKER not in node.roles:
        # From its first moment, so that no Pod lands here before the admin node taints it.
        flags["register-with-taints"] = _CONTROL_PLANE_TAINT
    section = context.section("kubelet")
    if section["config"].get("evictionHard"):
        configuration["evictionHard"] = EVICTION_HARD
    text = render.document(
        overlay.without_nulls(overlay.laid_over(configuration, section["config"]))
    )
    files = {f"{directory}/config.yaml": File(text, cis.file_mode(context.settings))}
    identities = {
        "client": Identity(
            "kubernetes", kubelet_user(node), "system:nodes", more_groups=(host_group(node),)
        ),
        # An API server may be told to prefer the Node's name to its address.
        "server": Identity(
            "kubernetes", "kubelet", hosts=(*context.addresses, node.node_name), client=False
        ),
    }
    files[f"{directory}/client-ca.crt"] = context.ca_with_signers()
    files |= render.api_client(context, "kubelet")
    spec = daemon.kubernetes(context, "kubelet", section, flags, files, identities)
    return replace(spec, shown={**spec.shown, **render.shown_config(section["config"])})


def gains_family(old: Spec, new: Spec) -> bool:
    """Whether a kubelet turns to dual stack."""
    before, after = (spec.shown.get("--node-ip", "").count(",") for spec in (old, new))
    return before < after


def _kube_proxy(context: RenderContext) -> Spec:
    # Flags and no configuration file, because with a file kube-proxy would ignore `extra_args`.
    flags = {
        "kubeconfig": paths.kubeconfig("kube_proxy"),
        "hostname-override": context.node.node_name,
        "bind-address": context.node.address,
        "healthz-bind-address": _proxy_health(context),
        "metrics-bind-address": host_port(context.metrics_address, ports.PROXY_METRICS),
        "cluster-cidr": context.settings["kubernetes"]["pod_cidr"],
        "proxy-mode": context.settings["kube_proxy"]["mode"],
    }
    identities = {"client": Identity("kubernetes", "system:kube-proxy")}
    files = render.api_client(context, "kube_proxy")
    return daemon.kubernetes(
        context, "kube_proxy", context.section("kube_proxy"), flags, files, identities
    )


def _kubelet_health(context: RenderContext) -> str:
    return f"http://{host_port(context.loopback, ports.KUBELET_HEALTH)}/healthz"


def _proxy_health(context: RenderContext) -> str:
    return host_port(context.node.address, ports.PROXY_HEALTH)


KUBELET = Component(
    name="kubelet",
    label="kubelet",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    render=_kubelet,
    unit="kubelet",
    ports=lambda node, settings: [ports.KUBELET_HEALTH, ports.KUBELET],
    health_url=_kubelet_health,
    gate=Gate.PODS,
    version_lag=3,
    drains=lambda old, new: changes_minor(old, new) or gains_family(old, new),
    # These follow the node's roles, and its host if that is reinstalled.
    repoint=repointing.copying(r'--register-with-taints=|"resolvConf": ".*"'),
)
KUBE_PROXY = Component(
    name="kube_proxy",
    label="kube-proxy",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    render=_kube_proxy,
    enabled=lambda settings: settings["kube_proxy"]["mode"] != "none",
    unit="kube-proxy",
    ports=lambda node, settings: [ports.PROXY_METRICS, ports.PROXY_HEALTH],
    health_url=lambda context: f"http://{_proxy_health(context)}/livez",
    gate=Gate.SERVICES,
    version_lag=3,
)
