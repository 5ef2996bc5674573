"""Where Saltern keeps its files on a node."""

CONFIG = "/etc/saltern"
OWNER = f"{CONFIG}/owner.json"
OWNER_FORMAT = 1
RECORD = f"{CONFIG}/record"  # a sealed copy, on etcd and control-plane nodes
STAMPS = "/var/lib/saltern-node/stamps"
SNAPSHOTS = "/var/lib/saltern-node/snapshots"
DOWNLOADS = "/var/lib/saltern-node/downloads"  # what came through a proxy, until it is installed
KUBEADM = "/etc/kubernetes"
STATIC_PODS = f"{KUBEADM}/manifests"
ASIDE = "/var/lib/saltern-node/kubeadm"  # what an adoption has displaced, under its old path
BINARIES = "/opt/saltern"
ETCD_DATA = "/var/lib/etcd"
ETCD_DATABASE = f"{ETCD_DATA}/member/snap/db"
# Inside etcd's directory, which may be a disk of its own, so that moving data is one rename.
RESTORE = f"{ETCD_DATA}/saltern-restore"
KUBELET_DATA = "/var/lib/kubelet"
CNI_BINARIES = "/opt/cni/bin"
CNI_CONFIG = "/etc/cni/net.d"
KUBECTL = "/usr/local/bin/kubectl"
CONTAINERD_CONFIG = "/etc/containerd/config.toml"
HAPROXY_CONFIG = "/etc/haproxy/haproxy.cfg"
HAPROXY_HEALTH = "/run/haproxy/health.sock"
# Which keyring a control-plane node has, once that is no longer the first.
GENERATION = f"{CONFIG}/apiserver/generation"
UNMANAGED_RUNTIME = f"{CONFIG}/host/unmanaged-containerd"
# Where flows need free space.
GROWING = (BINARIES, ETCD_DATA, SNAPSHOTS)

FOR_STATES = {
    "config": CONFIG,
    "stamps": STAMPS,
    "snapshots": SNAPSHOTS,
    "downloads": DOWNLOADS,
    "binaries": BINARIES,
    "etcd_data": ETCD_DATA,
    "kubelet_data": KUBELET_DATA,
    "cni_binaries": CNI_BINARIES,
    "cni_config": CNI_CONFIG,
    "unmanaged_runtime": UNMANAGED_RUNTIME,
}


def unit(name: str) -> str:
    return f"/etc/systemd/system/{name}.service"


def etcd_programs(version: str) -> str:
    return f"{BINARIES}/etcd/{version}"


def directory(component: str) -> str:
    """Everything that a component reads at start: its configuration, certificates and keys."""
    return f"{CONFIG}/{component}"


def certificate(component: str, name: str) -> str:
    return f"{directory(component)}/{name}.crt"


def key(component: str, name: str) -> str:
    return f"{directory(component)}/{name}.key"


def user_file(component: str, name: str) -> str:
    """One of the daemon's `files` in the pillar."""
    return f"{directory(component)}/files/{name}"


def kubeconfig(component: str) -> str:
    return f"{directory(component)}/kubeconfig"


def manifest(addon: str) -> str:
    return f"{directory(addon)}/manifest.yaml"
