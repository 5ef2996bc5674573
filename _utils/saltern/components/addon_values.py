"""Every decision about the add-ons: the values for their manifests, and their configuration."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from ipaddress import ip_network
from typing import Any

from saltern.common import images, overlay, paths, versions
from saltern.common.model import (
    ADMIN,
    CONTROL_PLANE,
    DNS_INDEX,
    Cluster,
    Settings,
    dex_enabled,
    family,
    https_url,
    is_dual_stack,
    node_prefixes,
    ranges,
)

# The API servers put this before every user and group from Dex, so none can be `system:masters`.
OIDC_PREFIX = "oidc:"
KUBELET_CLIENT = "kube-apiserver-kubelet-client"
DEX_PORT = 5556

Values = dict[str, Any]

_COREFILE = """\
.:53 {{
    errors
    health :8080 {{
        lameduck 5s
    }}
    ready :8181
    prometheus :9153
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
    forward . {upstreams}
    cache 30
    loop
    loadbalance
}}
"""
_STUB_ZONE = """\
{zone}:53 {{
    errors
    prometheus :9153
    forward . {servers}
    cache 30
    loop
}}
"""
_FLANNELD = "/opt/bin/flanneld"
_FLANNEL_READYZ_SINCE = (0, 28, 9)
# flannel subtracts VXLAN's overhead over IPv4 from the MTU, whatever the family.
_LONGER_IPV6_HEADER = 20
# The connectors that send a browser elsewhere, and so need its way back.
_REDIRECTING = (
    *("bitbucket-cloud", "gitea", "github", "gitlab", "google", "linkedin", "microsoft"),
    *("oauth", "oidc", "openshift", "saml"),
)

# By backend, what flannel takes off the MTU, and its devices. host-gw has neither.
TUNNELS = {"vxlan": (50, "flannel.1 flannel-v6.1"), "wireguard": (80, "flannel-wg flannel-wg-v6")}
# flanneld and the bridge plugin leave a device that exists at its old MTU.
_SET_MTU = """\
mtu=$(sed 's/.*"MTU": *//; s/[^0-9].*//' /etc/kube-flannel/net-conf.json)
for device in {1} cni0; do
  ip link show dev "$device" >/dev/null 2>&1 || continue
  ip link set dev "$device" mtu $((mtu - {0})) || exit
done"""
_CNI_CONFIG = {
    "name": "flannel",
    "cniVersion": "0.3.1",
    "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": True, "isDefaultGateway": True}},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ],
}


def values(cluster: Cluster, *, etcd_endpoints: Sequence[str], mtu: int) -> dict[str, Values]:
    """The input of each template in `salt/saltern/addons/files`. It holds no secret.

    `mtu` is that of the node with the smallest one.
    """
    return {
        "flannel": _flannel(cluster, etcd_endpoints, mtu),
        "coredns": _coredns(cluster),
        "dex": _dex(cluster),
        "access": _access(cluster),
    }


def flannel_network(cluster: Cluster, mtu: int) -> dict[str, Any]:
    """flannel's network configuration, for its ConfigMap or for etcd."""
    flannel, prefixes = cluster.settings["flannel"], node_prefixes(cluster.settings)
    cidrs = {family(cidr): cidr for cidr in prefixes}
    network: dict[str, Any] = {"Network": cidrs[4]} if 4 in cidrs else {"EnableIPv4": False}
    if ipv6 := 6 in cidrs:
        network |= {"EnableIPv6": True, "IPv6Network": cidrs[6]}
    if flannel["subnet_manager"] == "etcd":
        [network["SubnetLen"]] = prefixes.values()
    # flannel subtracts its own overhead from the MTU. host-gw has none, and takes no setting.
    mtu = flannel["mtu"] or mtu
    wireguard_ports = {
        {4: "ListenPort", 6: "ListenPortV6"}[version]: port
        for port, version in enumerate(cidrs, start=flannel["wireguard_port"])
    }
    options: dict[str, dict[str, int]] = {
        "vxlan": {"Port": flannel["port"], "MTU": mtu - _LONGER_IPV6_HEADER * ipv6},
        "wireguard": {**wireguard_ports, "MTU": mtu},
        "host-gw": {},
    }
    return {**network, "Backend": {"Type": flannel["backend"], **options[flannel["backend"]]}}


def dex_issuer(cluster: Cluster) -> str:
    return https_url(cluster.external_name, cluster.settings["dex"]["node_port"])


def dex_config(cluster: Cluster) -> dict[str, Any]:
    """Dex's config.yaml. It holds secrets, so it goes to control-plane hosts and not to the API."""
    dex = cluster.settings["dex"]
    # With no redirectURIs, a public client may use any port of localhost, and the device flow.
    kubectl = {"id": dex["client_id"], "name": "kubectl", "public": True}
    return {
        "issuer": dex_issuer(cluster),
        "storage": {"type": "kubernetes", "config": {"inCluster": True}},
        "web": {
            "https": f":{DEX_PORT}",
            "tlsCert": paths.certificate("dex", "server"),
            "tlsKey": paths.key("dex", "server"),
        },
        "oauth2": {"skipApprovalScreen": True},
        "connectors": [_connector(each, dex_issuer(cluster)) for each in dex["connectors"]],
        "staticClients": [kubectl, *dex["clients"]],
        "enablePasswordDB": bool(dex["static_users"]),
        "staticPasswords": [_dex_user(user) for user in dex["static_users"]],
    }


def _connector(given: Mapping[str, Any], issuer: str) -> Mapping[str, Any]:
    if given["type"] not in _REDIRECTING:
        return given
    own = {"config": {"redirectURI": f"{issuer}/callback"}}
    return overlay.laid_over(own, given) if given.get("config") else {**given, **own}


def _dex_user(user: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "email": user["email"],
        "username": user["username"],
        "hash": user["hash"],
        "userID": user["user_id"],
        **({"groups": list(user["groups"])} if user.get("groups") else {}),
    }


def _flannel(cluster: Cluster, etcd_endpoints: Sequence[str], mtu: int) -> Values:
    settings = cluster.settings
    if settings["cni"]["plugin"] != "flannel":
        return {"enabled": False}
    flannel = settings["flannel"]
    in_etcd = flannel["subnet_manager"] == "etcd"
    network = json.dumps(flannel_network(cluster, mtu), sort_keys=True)
    cni_config, tunnel = json.dumps(_CNI_CONFIG), TUNNELS.get(flannel["backend"])
    return {
        "enabled": True,
        "image": images.to_pull(settings, flannel["image"]),
        "cni_image": images.to_pull(settings, flannel["cni_image"]),
        "command": _flannel_command(settings),
        "arguments": _flannel_arguments(settings, etcd_endpoints if in_etcd else None),
        "healthz_port": flannel["healthz_port"],
        "readiness_path": _flannel_readiness(flannel["image"]),
        "network": network,
        "cni_config": cni_config,
        "set_mtu": tunnel and _SET_MTU.format(*tunnel).replace("$", "$$"),
        "digest": _digest(network, cni_config),
        "cni_binaries_directory": paths.CNI_BINARIES,
        "cni_config_directory": paths.CNI_CONFIG,
        "etcd_directory": paths.directory("flannel") if in_etcd else None,
    }


def _flannel_readiness(image: str) -> str:
    """Use /healthz, which every release has, unless the tag shows that there is a /readyz."""
    tag = re.search(r":v?(\d+\.\d+\.\d+)[\w.-]*(?:@|$)", image)
    return "/readyz" if tag and versions.release(tag[1]) >= _FLANNEL_READYZ_SINCE else "/healthz"


def _follows_both_addresses(settings: Settings) -> bool:
    flannel = settings["flannel"]
    return is_dual_stack(settings) and not (
        flannel["interface"] or "iface" in flannel["extra_args"]
    )


def _flannel_command(settings: Settings) -> list[str]:
    """Left alone, flannel takes any address of the second family that the interface has."""
    if not _follows_both_addresses(settings):
        return [_FLANNELD]
    # The Pod is told the node's two addresses only as one text, `A,B`.
    parts = ("${NODE_IPS%,*}", "${NODE_IPS#*,}")
    own = dict(zip(map(family, ranges(settings, "service_cidr")), parts, strict=True))
    script = f'exec {_FLANNELD} --iface={own[4]} --public-ipv6={own[6]} "$@"'
    return ["sh", "-c", script.replace("$", "$$"), "flanneld"]


def _flannel_arguments(settings: Settings, etcd: Sequence[str] | None) -> list[str]:
    flannel = settings["flannel"]
    flags = {"ip-masq": True, "healthz-port": flannel["healthz_port"], "v": flannel["log_level"]}
    if etcd is None:
        flags["kube-subnet-mgr"] = True
    else:
        flags["etcd-endpoints"] = ",".join(sorted(etcd))
        flags["etcd-cafile"] = paths.certificate("flannel", "ca")
        flags["etcd-certfile"] = paths.certificate("flannel", "client")
        flags["etcd-keyfile"] = paths.key("flannel", "client")
    if flannel["interface"]:
        flags["iface"] = flannel["interface"]
    flags.update(flannel["extra_args"])
    # Left alone, flannel takes the default route's interface, which need not be the node's.
    is_chosen = "iface" in flags or _follows_both_addresses(settings)
    from_address = [f"--{flag}=$(NODE_IP)" for flag in ("healthz-ip", *["iface"] * (not is_chosen))]
    return from_address + [
        _argument(flag, value)
        for flag, given in sorted(flags.items())
        for value in (given if isinstance(given, list) else [given])
        if value is not None
    ]


def _argument(flag: str, value: object) -> str:
    """The kubelet expands $(NAME) in a container's arguments, and reads $$ as $."""
    return (f"--{flag}" if value is True else f"--{flag}={value}").replace("$", "$$")


def _coredns(cluster: Cluster) -> Values:
    settings = cluster.settings
    if not settings["coredns"]["managed"]:
        return {"enabled": False}
    upstreams = " ".join(settings["coredns"]["upstreams"]) or "/etc/resolv.conf"
    corefile = _COREFILE.format(domain=settings["kubernetes"]["dns_domain"], upstreams=upstreams)
    for zone, servers in settings["coredns"]["zones"].items():
        corefile += _STUB_ZONE.format(zone=zone, servers=" ".join(servers))
    return {
        "enabled": True,
        "image": images.to_pull(settings, settings["coredns"]["image"]),
        "replicas": settings["coredns"]["replicas"],
        "addresses": [str(ip_network(it)[DNS_INDEX]) for it in ranges(settings, "service_cidr")],
        "corefile": corefile,
        "digest": _digest(corefile),
    }


def _dex(cluster: Cluster) -> Values:
    settings = cluster.settings
    if not dex_enabled(settings):
        return {"enabled": False}
    # kube-proxy takes Dex's port on every address of its node, which may have no Dex that is up.
    is_taken_from_haproxy = settings["api"]["virtual_ip"] or any(
        node.runs_kubelet and CONTROL_PLANE not in node.roles for node in cluster.with_role(ADMIN)
    )
    return {
        "enabled": True,
        "image": images.to_pull(settings, settings["dex"]["image"]),
        "port": DEX_PORT,
        "node_port": settings["dex"]["node_port"],
        "traffic_policy": "Cluster" if is_taken_from_haproxy else "Local",
        "directory": paths.directory("dex"),
        "config_file": f"{paths.directory('dex')}/config.yaml",
    }


def _access(cluster: Cluster) -> Values:
    groups = cluster.settings["dex"]["groups"] if dex_enabled(cluster.settings) else {}
    bindings = [
        {
            "name": f"saltern:{OIDC_PREFIX}{role}",
            "role": role,
            "groups": sorted(OIDC_PREFIX + group for group in groups if role in groups[group]),
        }
        for role in sorted({role for roles in groups.values() for role in roles})
    ]
    return {"kubelet_client": KUBELET_CLIENT, "bindings": bindings}


def _digest(*texts: str) -> str:
    """In a Pod's annotations, this makes a change of configuration roll the Pods."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]
