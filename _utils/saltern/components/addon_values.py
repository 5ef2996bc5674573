"""The values for the add-ons' manifests, and the configuration of CoreDNS and Dex."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_network
from typing import Any

from saltern.common import images, overlay, paths
from saltern.common.model import (
    ADMIN,
    CONTROL_PLANE,
    DNS_INDEX,
    Cluster,
    dex_enabled,
    https_url,
    ranges,
)
from saltern.components import flannel, render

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
# The connectors that send a browser elsewhere, and so need its way back.
_REDIRECTING = (
    *("bitbucket-cloud", "gitea", "github", "gitlab", "google", "linkedin", "microsoft"),
    *("oauth", "oidc", "openshift", "saml"),
)


def values(cluster: Cluster, *, etcd_endpoints: Sequence[str], mtu: int) -> dict[str, Values]:
    """The input of each template in `salt/saltern/addons/files`. It holds no secret.

    `mtu` is that of the node with the smallest one.
    """
    return {
        "flannel": flannel.values(cluster, etcd_endpoints, mtu),
        "coredns": _coredns(cluster),
        "dex": _dex(cluster),
        "access": _access(cluster),
    }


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
        "digest": render.digest(corefile),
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
