"""What every node that runs Pods has: containerd, the kubelet and kube-proxy."""

from saltern import config, paths
from saltern.components import downloads, render
from saltern.components.control_plane import daemon
from saltern.components.spec import File, RenderContext, Spec
from saltern.model import CONTROL_PLANE, WORKER, Node, host_port, service_address
from saltern.pki import Identity

KUBELET_HEALTH_PORT = 10248
KUBELET_PORT = 10250
PROXY_METRICS_PORT = 10249
PROXY_HEALTH_PORT = 10256
_CONTROL_PLANE_TAINT = f"node-role.kubernetes.io/{CONTROL_PLANE}:NoSchedule"


def labels(node: Node) -> dict[str, str]:
    """Set from the admin node: a kubelet is not allowed to give itself a role."""
    roles = {f"node-role.kubernetes.io/{role}": "" for role in node.roles}
    zone = {"topology.kubernetes.io/zone": node.zone} if node.zone else {}
    return {**roles, **zone, **node.labels}


def taints(node: Node) -> list[str]:
    reserved = [] if WORKER in node.roles else [_CONTROL_PLANE_TAINT]
    return sorted({*reserved, *node.taints})


def containerd(context: RenderContext) -> Spec:
    plugins = downloads.cni_plugins(context)
    pause = config.image(context.settings, context.settings["kubernetes"]["pause_image"])
    text = render.template(
        "containerd/files/config.toml.j2",
        pause_image=pause,
        cni_binaries=paths.CNI_BINARIES,
        cni_config=paths.CNI_CONFIG,
    )
    return Spec(
        files={"/etc/containerd/config.toml": File(text)},
        unit="containerd",
        downloads=(plugins,),
        inputs={"plugins": plugins.path},
        shown={"pause image": pause, "CNI plugins": context.settings["cni"]["version"]},
    )


def kubelet(context: RenderContext) -> Spec:
    node, folder = context.node, paths.folder("kubelet")
    configuration = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": f"{folder}/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": f"{folder}/server.crt",
        "tlsPrivateKeyFile": f"{folder}/server.key",
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [service_address(context.settings, 10)],
        "clusterDomain": context.settings["kubernetes"]["dns_domain"],
        "resolvConf": context.machine.resolv_conf,
        "healthzBindAddress": context.loopback,
    }
    flags = {
        "config": f"{folder}/config.yaml",
        "kubeconfig": paths.kubeconfig("kubelet"),
        "hostname-override": node.node_name,
        "node-ip": node.address,
    }
    if WORKER not in node.roles:
        # From its first moment, so that no Pod lands here before the admin node taints it.
        flags["register-with-taints"] = _CONTROL_PLANE_TAINT
    flags |= context.settings["kubelet"]["extra_args"]
    files = {f"{folder}/config.yaml": File(render.document(configuration))}
    identities = {
        "client": Identity("kubernetes", f"system:node:{node.node_name}", "system:nodes"),
        "server": Identity("kubernetes", "kubelet", hosts=(node.address,), client=False),
    }
    health_url = f"http://{host_port(context.loopback, KUBELET_HEALTH_PORT)}/healthz"
    files |= render.api_client(context, "kubelet")
    return daemon(context, "kubelet", flags, files, identities, health_url)


def kube_proxy(context: RenderContext) -> Spec:
    # Flags and no configuration file, because with a file kube-proxy would ignore `extra_args`.
    health = host_port(context.node.address, PROXY_HEALTH_PORT)
    flags = {
        "kubeconfig": paths.kubeconfig("kube_proxy"),
        "hostname-override": context.node.node_name,
        "bind-address": context.node.address,
        "healthz-bind-address": health,
        "metrics-bind-address": host_port(context.loopback, PROXY_METRICS_PORT),
        "cluster-cidr": context.settings["kubernetes"]["pod_cidr"],
        "proxy-mode": context.settings["kube_proxy"]["mode"],
        **context.settings["kube_proxy"]["extra_args"],
    }
    identities = {"client": Identity("kubernetes", "system:kube-proxy")}
    files = render.api_client(context, "kube_proxy")
    return daemon(context, "kube-proxy", flags, files, identities, f"http://{health}/livez")
