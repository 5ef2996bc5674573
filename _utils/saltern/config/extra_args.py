"""Flags that users add to a daemon, and the ones that they may not."""

import re
from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial

from saltern.common import flags
from saltern.common.errors import InvalidInput
from saltern.config import values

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
        "proxy-mode": "kube_proxy.mode",
        **dict.fromkeys(["config", "kubeconfig", "healthz-bind-address"]),
    },
    "flannel": {
        "kube-subnet-mgr": "flannel.subnet_manager",
        "healthz-port": "flannel.healthz_port",
        **dict.fromkeys(["etcd-*", "healthz-ip", "net-config-path"]),
    },
}


# Section -> the flags of Saltern's own that null cannot drop, since it or a protection needs them.
NEEDED: Mapping[str, tuple[str, ...]] = {
    "etcd": ("peer-cert-allowed-cn", "pre-vote"),
    "api": (
        *("enable-admission-plugins", "encryption-provider-config", "service-account-issuer"),
        *("kubelet-certificate-authority", "kubelet-client-*", "requestheader-allowed-names"),
        *("oidc-username-prefix", "oidc-groups-prefix"),
    ),
    "controller_manager": ("bind-address", "tls-*-file", "use-service-account-credentials"),
    "scheduler": ("bind-address", "tls-*-file"),
    "flannel": ("iface",),
}
# These take KEY<VALUE.
_THRESHOLDS = ("eviction-hard", "eviction-soft")


def reader(section: str) -> values.Reader[flags.Flags]:
    def read(key: str, value: object) -> flags.Flags:
        given = _from_list(key, value) if isinstance(value, list | tuple) else value
        named = values.mapping_of(partial(_name, section), lambda key, value: value)(key, given)
        problems = values.Problems()
        found = {
            name: problems.read(partial(_value, section, name), f"{key}.{name}", item)
            for name, item in named.items()
        }
        problems.raise_any()
        return found

    return read


def _from_list(key: str, entries: object) -> dict[str, object]:
    """Flags as on a command line, or as kubeadm's {name, value}."""
    repeated = defaultdict(list)
    for name, value in values.list_of(_entry)(key, entries):
        repeated[name.lstrip("-")].append(value)
    return dict(repeated)


def _entry(key: str, value: object) -> tuple[str, object]:
    if isinstance(value, Mapping) and value.keys() == {"name", "value"}:
        return values.text(key, value["name"]), value["value"]
    name, equals, rest = values.text(key, value).partition("=")
    return name, rest if equals else True


def _name(section: str, key: str, value: object) -> str:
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


def _value(section: str, name: str, key: str, value: object) -> str | list[str] | None:
    if value is None:
        if any(fnmatchcase(name, pattern) for pattern in NEEDED.get(section, ())):
            raise InvalidInput(f"{key}: Saltern needs this flag, so null cannot drop it.")
        return None
    if isinstance(value, Mapping):
        sign = "<" if name in _THRESHOLDS else "="
        pairs = values.mapping_of(values.text, _scalar)(key, value)
        return ",".join(f"{part}{sign}{setting}" for part, setting in pairs.items())
    if not isinstance(value, list | tuple):
        return _scalar(key, value)
    if not (items := values.list_of(_scalar)(key, value)):
        raise InvalidInput(f"{key}: is an empty list. Delete it, or write null to drop the flag.")
    # Of a repeated flag, etcd keeps only the last.
    return ",".join(items) if name in flags.LISTS or section == "etcd" or not items[1:] else items


def _scalar(key: str, value: object) -> str:
    if isinstance(value, values.Number) and value.written.replace("_", "") == str(value):
        return str(value)
    return str(value).lower() if isinstance(value, bool) else values.verbatim(key, value)
