"""Tell a site's own settings from kubeadm's, and write them as Saltern's pillar does."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from saltern.common import flags, overlay
from saltern.components.control_plane import SIGNING_FILES
from saltern.components.pod_host import EVICTION_HARD
from saltern.node.host.kubeadm import Given, Kubelet

_KUBECONFIGS = ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig")
# By component, the flags that wire a cluster together. Saltern has its own, or a setting for them.
_WIRING = {
    "etcd": (
        *("name", "data-dir", "initial-cluster", "initial-cluster-state", "listen-client-urls"),
        *("advertise-client-urls", "listen-peer-urls", "initial-advertise-peer-urls"),
        *("cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "peer-cert-file"),
        *("peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth"),
    ),
    "apiserver": (
        *("advertise-address", "bind-address", "secure-port", "service-cluster-ip-range"),
        *(
            "client-ca-file",
            "tls-cert-file",
            "tls-private-key-file",
            "requestheader-client-ca-file",
        ),
        *("etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"),
        *("kubelet-client-certificate", "kubelet-client-key", "kubelet-certificate-authority"),
        *("proxy-client-cert-file", "proxy-client-key-file", "enable-bootstrap-token-auth"),
        *("service-account-key-file", "service-account-signing-key-file"),
    ),
    "controller_manager": (
        *(*_KUBECONFIGS, "client-ca-file", "requestheader-client-ca-file", "root-ca-file"),
        *("service-account-private-key-file", SIGNING_FILES),
        *("cluster-name", "cluster-cidr", "service-cluster-ip-range"),
        *("node-cidr-mask-size", "node-cidr-mask-size-ipv4", "node-cidr-mask-size-ipv6"),
    ),
    "scheduler": _KUBECONFIGS,
    "kubelet": (
        *("config", "kubeconfig", "bootstrap-kubeconfig", "hostname-override", "node-ip"),
        *("container-runtime-endpoint", "pod-infra-container-image", "register-with-taints"),
        *("rotate-certificates", "rotate-server-certificates", "cgroup-driver", "cluster-dns"),
    ),
}
_ELECTED = ("bind-address=127.0.0.1", "bind-address=::1", "leader-elect=true")
# By component, what kubeadm gives every cluster, and Saltern has in a form of its own.
_DEFAULTS = {
    "apiserver": (
        *("allow-privileged=true", "authorization-mode=Node,RBAC"),
        "enable-admission-plugins=NodeRestriction",
        "kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname",
        "requestheader-allowed-names=front-proxy-client",
        "requestheader-extra-headers-prefix=X-Remote-Extra-",
        "requestheader-group-headers=X-Remote-Group",
        "requestheader-username-headers=X-Remote-User",
    ),
    "controller_manager": (
        *(*_ELECTED, "allocate-node-cidrs=true", "controllers=*,bootstrapsigner,tokencleaner"),
        "use-service-account-credentials=true",
    ),
    "scheduler": _ELECTED,
}
_KUBELET_WIRING = re.compile(
    r"apiVersion|kind|authentication\.x509\..*|cluster(DNS|Domain)|containerRuntimeEndpoint"
    r"|healthz(BindAddress|Port)|tls(Cert|PrivateKey)File|staticPodPath|registerWithTaints"
    r"|rotateCertificates|serverTLSBootstrap|cgroupDriver"
)
_KUBELET_DEFAULTS = {
    "authentication.anonymous.enabled": False,
    "authentication.webhook.enabled": True,
    "authorization.mode": "Webhook",
    "resolvConf": "/run/systemd/resolve/resolv.conf",
}
# Saltern's kube-proxy takes flags. By field of its configuration, the flag that says the same.
_PROXY_FLAGS = {
    "clientConnection.burst": "kube-api-burst",
    "clientConnection.contentType": "kube-api-content-type",
    "clientConnection.qps": "kube-api-qps",
    "configSyncPeriod": "config-sync-period",
    "conntrack.maxPerCore": "conntrack-max-per-core",
    "conntrack.min": "conntrack-min",
    "conntrack.tcpBeLiberal": "conntrack-tcp-be-liberal",
    "conntrack.tcpCloseWaitTimeout": "conntrack-tcp-timeout-close-wait",
    "conntrack.tcpEstablishedTimeout": "conntrack-tcp-timeout-established",
    "detectLocalMode": "detect-local-mode",
    "enableProfiling": "profiling",
    "iptables.localhostNodePorts": "iptables-localhost-nodeports",
    "iptables.masqueradeAll": "masquerade-all",
    "iptables.masqueradeBit": "iptables-masquerade-bit",
    "iptables.minSyncPeriod": "iptables-min-sync-period",
    "iptables.syncPeriod": "iptables-sync-period",
    "logging.verbosity": "v",
    "metricsBindAddress": "metrics-bind-address",
    "nodePortAddresses": "nodeport-addresses",
    "oomScoreAdj": "oom-score-adj",
}
# Those of them that kubeadm writes as null when they are unset, so that a zero is the site's.
_PROXY_NULLABLE = re.compile(r"conntrack\.(m|tcp[CE]).*|iptables\.(local.*|.*Bit)|oomScoreAdj")
_PROXY_WIRING = re.compile(
    r"apiVersion|kind|bindAddress|clientConnection\.kubeconfig|clusterCIDR|mode|ipvs\..*"
)
# kubeadm writes every field, with Go's zero for no value.
_UNSET: tuple[object, ...] = (None, "", "0s", "0", 0, [])


def own_flags(component: str, given: Given) -> dict[str, str | list[str]]:
    return {
        name: values if values[1:] else values[0]
        for name, values in sorted(given.items())
        if not any(fnmatchcase(name, pattern) for pattern in _WIRING[component])
        and f"{name}={','.join(values)}" not in _DEFAULTS.get(component, ())
    }


def kubelet(seen: Kubelet, *, has_static_pods: bool, has_own_dns: bool) -> dict[str, Any]:
    """Its section of the pillar."""
    config: dict[str, Any] = {}
    for path, value in overlay.leaves(seen["config"]):
        key = ".".join(path)
        # Outside `logging`, a number that is unset is left out, so a zero is the site's.
        is_unset = value in (_UNSET if path[0] == "logging" else (None, "", "0s"))
        if not (is_unset or _KUBELET_WIRING.fullmatch(key) or _KUBELET_DEFAULTS.get(key) == value):
            config = overlay.laid_over(config, nested(path, value))
    if "evictionHard" in config:  # the thresholds that it leaves out are off
        config["evictionHard"] = {**dict.fromkeys(EVICTION_HARD), **config["evictionHard"]}
    if has_static_pods:
        config["staticPodPath"] = seen["config"].get("staticPodPath")
    if has_own_dns:
        config["clusterDNS"] = cluster_dns(seen)
    return {"config": config, "extra_args": own_flags("kubelet", seen["flags"])}


def cluster_dns(seen: Kubelet) -> list[str]:
    return flags.items(seen["flags"], "cluster-dns") or list(seen["config"].get("clusterDNS") or ())


def proxy_flags(config: Mapping[str, Any]) -> dict[str, str]:
    own = dict(_proxy_fields(config))
    found = {_PROXY_FLAGS[key]: _word(own[key]) for key in sorted(own.keys() & _PROXY_FLAGS.keys())}
    if gates := config.get("featureGates"):
        found["feature-gates"] = ",".join(f"{name}={_word(on)}" for name, on in gates.items())
    return found


def proxy_fields_without_flag(config: Mapping[str, Any]) -> list[str]:
    fields = (key for key, _ in _proxy_fields(config))
    return [key for key in fields if key not in _PROXY_FLAGS and not key.startswith("featureGates")]


def nested(path: tuple[str, ...], value: object) -> dict[str, Any]:
    first, *rest = path
    return {first: nested(tuple(rest), value) if rest else value}


def _proxy_fields(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, value in overlay.leaves(config):
        key = ".".join(path)
        is_unset = value is None if _PROXY_NULLABLE.fullmatch(key) else value in _UNSET
        if not (is_unset or _PROXY_WIRING.fullmatch(key)):
            yield key, value


def _word(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
