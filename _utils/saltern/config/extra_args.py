"""Flags that users add to a daemon, and the ones that they may not."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from saltern.config import values
from saltern.errors import InvalidInput

# Section -> flag pattern -> the setting to use instead, where there is one.
RESERVED: Mapping[str, Mapping[str, str | None]] = {
    "etcd": {
        "listen-client-urls": "etcd.client_port",
        "listen-client-http-urls": "etcd.client_port",
        "advertise-client-urls": "etcd.client_port",
        "listen-peer-urls": "etcd.peer_port",
        "initial-advertise-peer-urls": "etcd.peer_port",
        **dict.fromkeys(["name", "data-dir", "wal-dir", "config-file", "initial-cluster*"]),
        **dict.fromkeys(["force-new-cluster*", "discovery*", "proxy*"]),
        **dict.fromkeys(["strict-reconfig-check", "unsafe-no-fsync", "enable-grpc-gateway"]),
        **dict.fromkeys(["*cert-file", "*key-file", "*trusted-ca-file"]),
        **dict.fromkeys(["*client-cert-auth", "*auto-tls"]),
    },
    "api": {
        "secure-port": "api.backend_port",
        "service-cluster-ip-range": "kubernetes.service_cidr",
        "audit-policy-file": "api.audit_policy",
        **dict.fromkeys(["etcd-servers", "etcd-prefix", "etcd-*file"]),
        **dict.fromkeys(["advertise-address", "bind-address", "service-account-*key-file"]),
        **dict.fromkeys(["tls-cert-file", "tls-private-key-file", "client-ca-file"]),
    },
    "controller_manager": {
        "cluster-cidr": "kubernetes.pod_cidr",
        "service-cluster-ip-range": "kubernetes.service_cidr",
        "node-cidr-mask-size*": "kubernetes.node_prefix",
        **dict.fromkeys(["kubeconfig", "secure-port", "leader-elect"]),
        **dict.fromkeys(["root-ca-file", "service-account-private-key-file"]),
    },
    "scheduler": dict.fromkeys(["kubeconfig", "secure-port", "leader-elect"]),
    "kubelet": {
        "hostname-override": "the node's node_name",
        "node-ip": "the node's address",
        "cluster-dns": "kubernetes.service_cidr",
        "cluster-domain": "kubernetes.dns_domain",
        **dict.fromkeys(["config", "kubeconfig", "bootstrap-kubeconfig", "root-dir"]),
        **dict.fromkeys(["port", "healthz-port"]),
        **dict.fromkeys(["tls-cert-file", "tls-private-key-file", "client-ca-file"]),
    },
    "kube_proxy": {
        "hostname-override": "the node's node_name",
        "cluster-cidr": "kubernetes.pod_cidr",
        "proxy-mode": "kube_proxy.mode",
        **dict.fromkeys(["config", "kubeconfig", "healthz-bind-address"]),
    },
    "flannel": {
        "kube-subnet-mgr": "flannel.subnet_manager",
        "healthz-port": "flannel.healthz_port",
        **dict.fromkeys(["etcd-*", "healthz-ip", "net-config-path"]),
    },
}


def reader(section: str) -> values.Reader[dict[str, str]]:
    def read_name(key: str, value: object) -> str:
        # Kubernetes reads '_' in a flag's name as '-'; flanneld's logging flags do not.
        name = values.text(key, value).lstrip("-")
        if section != "flannel":
            name = name.replace("_", "-")
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
            raise InvalidInput(
                f"{key}: {values.show(value)} is not a flag's name. Write each as `name: value`."
            )
        for pattern, setting in RESERVED[section].items():
            if fnmatchcase(name, pattern):
                advice = f"Set {setting} instead." if setting else "Remove it."
                raise InvalidInput(f"{key}.{name}: Saltern must control this flag. {advice}")
        return name

    return values.mapping_of(read_name, _read_value)


def _read_value(key: str, value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else values.verbatim(key, value)
