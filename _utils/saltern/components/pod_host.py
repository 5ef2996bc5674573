"""What every node that runs Pods has: containerd, the kubelet and kube-proxy."""

from saltern import images, paths, ports
from saltern.components import downloads, render, rewiring
from saltern.components.control_plane import daemon
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec
from saltern.model import (
    CONTROL_PLANE,
    KUBELET_ROLES,
    ROLE_LABEL,
    WORKER,
    Node,
    host_port,
    service_address,
)
from saltern.pki import Identity

_CONTROL_PLANE_TAINT = f"{ROLE_LABEL}{CONTROL_PLANE}:NoSchedule"


def labels(node: Node) -> dict[str, str]:
    """Set from the admin node: a kubelet is not allowed to give itself a role."""
    roles = {f"{ROLE_LABEL}{role}": "" for role in node.roles}
    zone = {"topology.kubernetes.io/zone": node.zone} if node.zone else {}
    return {**roles, **zone, **node.labels}


def taints(node: Node) -> list[str]:
    reserved = [] if WORKER in node.roles else [_CONTROL_PLANE_TAINT]
    return sorted({*reserved, *node.taints})


def _containerd(context: RenderContext) -> Spec:
    plugins = downloads.cni_plugins(context)
    pause = images.to_pull(context.settings, context.settings["kubernetes"]["pause_image"])
    text = render.template(
        "containerd/files/config.toml.j2",
        pause_image=pause,
        cni_binaries=paths.CNI_BINARIES,
        cni_config=paths.CNI_CONFIG,
    )
    return Spec(
        files={"/etc/containerd/config.toml": File(text)},
        downloads=(plugins,),
        inputs={"plugins": plugins.path},
        shown={"pause image": pause, "CNI plugins": context.settings["cni"]["version"]},
    )


def _kubelet(context: RenderContext) -> Spec:
    node, directory = context.node, paths.directory("kubelet")
    configuration = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": f"{directory}/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": f"{directory}/server.crt",
        "tlsPrivateKeyFile": f"{directory}/server.key",
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [service_address(context.settings, 10)],
        "clusterDomain": context.settings["kubernetes"]["dns_domain"],
        "resolvConf": context.machine.resolv_conf,
        "healthzBindAddress": context.loopback,
    }
    flags = {
        "config": f"{directory}/config.yaml",
        "kubeconfig": paths.kubeconfig("kubelet"),
        "hostname-override": node.node_name,
        "node-ip": node.address,
    }
    if WORKER not in node.roles:
        # From its first moment, so that no Pod lands here before the admin node taints it.
        flags["register-with-taints"] = _CONTROL_PLANE_TAINT
    flags |= context.settings["kubelet"]["extra_args"]
    files = {f"{directory}/config.yaml": File(render.document(configuration))}
    identities = {
        "client": Identity("kubernetes", f"system:node:{node.node_name}", "system:nodes"),
        "server": Identity("kubernetes", "kubelet", hosts=(node.address,), client=False),
    }
    files |= render.api_client(context, "kubelet")
    return daemon(context, "kubelet", flags, files, identities)


def _kube_proxy(context: RenderContext) -> Spec:
    # Flags and no configuration file, because with a file kube-proxy would ignore `extra_args`.
    flags = {
        "kubeconfig": paths.kubeconfig("kube_proxy"),
        "hostname-override": context.node.node_name,
        "bind-address": context.node.address,
        "healthz-bind-address": _proxy_health(context),
        "metrics-bind-address": host_port(context.loopback, ports.PROXY_METRICS),
        "cluster-cidr": context.settings["kubernetes"]["pod_cidr"],
        "proxy-mode": context.settings["kube_proxy"]["mode"],
        **context.settings["kube_proxy"]["extra_args"],
    }
    identities = {"client": Identity("kubernetes", "system:kube-proxy")}
    files = render.api_client(context, "kube_proxy")
    return daemon(context, "kube-proxy", flags, files, identities)


def _kubelet_health(context: RenderContext) -> str:
    return f"http://{host_port(context.loopback, ports.KUBELET_HEALTH)}/healthz"


def _proxy_health(context: RenderContext) -> str:
    return host_port(context.node.address, ports.PROXY_HEALTH)


CONTAINERD = Component(
    name="containerd",
    label="containerd",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    sls="saltern.containerd.running",
    render=_containerd,
    unit="containerd",
    packaged=True,
    gate=Gate.PODS,
)
KUBELET = Component(
    name="kubelet",
    label="kubelet",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    sls="saltern.kubelet.running",
    render=_kubelet,
    unit="kubelet",
    ports=lambda node, settings: [ports.KUBELET_HEALTH, ports.KUBELET],
    health_url=_kubelet_health,
    gate=Gate.PODS,
    version_lag=3,
    # These follow the node's roles, and its host if that is reinstalled.
    rewire=rewiring.copying(r'--register-with-taints=|"resolvConf": ".*"'),
)
KUBE_PROXY = Component(
    name="kube_proxy",
    label="kube-proxy",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    sls="saltern.kube_proxy.running",
    render=_kube_proxy,
    unit="kube-proxy",
    ports=lambda node, settings: [ports.PROXY_METRICS, ports.PROXY_HEALTH],
    health_url=lambda context: f"http://{_proxy_health(context)}/livez",
    gate=Gate.SERVICES,
    version_lag=3,
)
