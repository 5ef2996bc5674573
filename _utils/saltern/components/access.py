"""The ways in: every node's haproxy, root's kubectl, and Dex's files."""

import re
from dataclasses import replace
from typing import Any

from saltern.common import paths, ports
from saltern.common.model import (
    ADMIN,
    CONTROL_PLANE,
    ETCD,
    KUBECTL_ROLES,
    ROLES,
    Node,
    Settings,
    dex_enabled,
    host_port,
    https_url,
)
from saltern.common.pki import Identity
from saltern.components import addon_values, downloads, etcd, render, repointing
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec, secret_file


def _haproxy(context: RenderContext) -> Spec:
    api, servers = context.settings["api"], context.topology.api_servers
    virtual_ip = _virtual_ip(context.node, context.settings)
    addresses = [context.loopback, *context.addresses * (ADMIN in context.node.roles)]
    # With one port for both, an admin node's own API server answers at its address.
    own_server = CONTROL_PLANE in context.node.roles and (context.node.address, api["backend_port"])
    services = [("api", api["port"], api["backend_port"], "/readyz")]
    if _fronts_dex(context.node, context.settings):
        port = context.settings["dex"]["node_port"]
        services.append(("dex", port, port, "/healthz"))
    listeners: list[dict[str, Any]] = [
        {
            "name": name,
            "binds": [host_port(each, port) for each in addresses if (each, port) != own_server],
            "virtual_binds": [host_port(virtual_ip, port)] if virtual_ip else [],
            "servers": {node.node_name: host_port(node.address, backend) for node in servers},
            "check": check,
        }
        for name, port, backend, check in services
    ]
    listeners[0]["virtual_binds"] += [
        bind for bind in _as_kubeadm(context) if bind not in listeners[0]["binds"]
    ]
    ca = paths.certificate("haproxy", "ca")
    health = paths.HAPROXY_HEALTH if virtual_ip else None
    text = render.template(
        "haproxy/files/haproxy.cfg.j2",
        listeners=listeners,
        ca=ca,
        health=health,
        metrics=_metrics(context),
    )
    server = Identity("kubernetes", "haproxy", hosts=(context.node.address,), client=False)
    return Spec(
        files={ca: context.ca("kubernetes"), paths.HAPROXY_CONFIG: File(text)},
        identities={"server": server} if context.has_metrics else {},
        inputs={"connect_to": host_port(context.loopback, api["port"])} if context.api_name else {},
        shown={
            "servers": ", ".join(node.name for node in servers),
            "ports": ", ".join(str(port) for _, port, _, _ in services),
            **({"virtual address": virtual_ip} if virtual_ip else {}),
            **({"metrics": "open"} if context.has_metrics else {}),
        },
    )


def _as_kubeadm(context: RenderContext) -> list[str]:
    """kubeadm's API server has every address. These may be the host's, and in its certificate."""
    api, nodes = context.settings["api"], context.cluster.nodes.values()
    if not (context.keyring.is_adopted and CONTROL_PLANE in context.node.roles):
        return []
    named = {name for name in api["extra_sans"] if re.fullmatch(r"[0-9.]+|.*:.*", name)}
    named -= {"127.0.0.1", "::1", *(each for node in nodes for each in node.addresses)}
    addresses = {*named, context.loopback, *context.addresses[1:]} - {api["virtual_ip"]}
    return [host_port(address, api["backend_port"]) for address in sorted(addresses)]


def _metrics(context: RenderContext) -> dict[str, str | None] | None:
    if not context.has_metrics:
        return None
    address = context.node.address
    return {
        "certificate": paths.certificate("haproxy", "server"),
        "own": host_port(address, ports.HAPROXY_METRICS),
        "etcd": host_port(address, ports.ETCD_METRICS) if ETCD in context.node.roles else None,
        "etcd_listener": etcd.metrics_listener(context),
    }


def admin_user(node: Node) -> str:
    """A user in no group, because the rights of `system:masters` cannot be revoked."""
    return f"saltern:admin:{node.name}"


def _kubectl(context: RenderContext) -> Spec:
    """Also holds what the final check needs to reach the cluster as its users do."""
    kubectl, port = downloads.kubernetes(context, "kubectl"), context.settings["api"]["port"]
    wrapper = render.template(
        "admin/files/kubectl.j2", kubectl=kubectl.path, kubeconfig=paths.kubeconfig("admin")
    )
    # A control-plane node's haproxy is on loopback alone, and its Dex on the node's own address.
    virtual_ip, own = context.settings["api"]["virtual_ip"], context.node.address
    way_in = virtual_ip or (own if ADMIN in context.node.roles else context.loopback)
    dex = {
        "issuer": addon_values.dex_issuer(context.cluster),
        "connect_to": host_port(virtual_ip or own, context.settings["dex"]["node_port"]),
    }
    return Spec(
        files={**render.api_client(context, "admin"), paths.KUBECTL: File(wrapper, "0755")},
        identities={"client": Identity("kubernetes", admin_user(context.node))},
        version=context.settings["kubernetes"]["version"],
        downloads=(kubectl,),
        inputs={
            "api": {
                "url": https_url(context.cluster.external_name, port),
                "connect_to": host_port(way_in, port),
            },
            "dex": dex if dex_enabled(context.settings) else None,
        },
    )


def _dex_files(context: RenderContext) -> Spec:
    """Dex's Pod reads these from its host, so its secrets are in no API object."""
    cluster = context.cluster
    api = context.settings["api"]
    hosts = {cluster.external_name, context.node.address, *api["extra_sans"]}
    hosts.update(filter(None, [api["virtual_ip"]]))
    configuration = secret_file(render.document(addon_values.dex_config(cluster)), "0640")
    return Spec(
        downloads=(downloads.kubernetes(context, "kubectl"),),
        inputs={"node_name": context.node.node_name, "folder_mode": "0750"},
        files={f"{paths.directory('dex')}/config.yaml": configuration},
        identities={"server": Identity("kubernetes", "dex", None, tuple(sorted(hosts)), False)},
    )


def _rewire_dex(recorded: Spec, rendered: Spec) -> Spec:
    """Its issuer is an admin node's address, if users have no other."""
    return recorded if recorded.identities == rendered.identities else rendered


def _virtual_ip(node: Node, settings: Settings) -> str | None:
    return settings["api"]["virtual_ip"] if CONTROL_PLANE in node.roles else None


def _fronts_dex(node: Node, settings: Settings) -> bool:
    return dex_enabled(settings) and bool(ADMIN in node.roles or _virtual_ip(node, settings))


def _haproxy_ports(node: Node, settings: Settings) -> list[int]:
    fronts_dex = _fronts_dex(node, settings)
    metrics = [ports.HAPROXY_METRICS] if settings["metrics"]["enabled"] else []
    return [settings["api"]["port"], *[settings["dex"]["node_port"]] * fronts_dex, *metrics]


def _haproxy_health(context: RenderContext) -> str:
    host = context.api_name or context.loopback
    return f"{https_url(host, context.settings['api']['port'])}/readyz"


HAPROXY = Component(
    name="haproxy",
    label="haproxy",
    roles=ROLES,
    stage=Stage.ACCESS,
    render=_haproxy,
    unit="haproxy",
    packaged=True,
    ports=_haproxy_ports,
    health_url=_haproxy_health,
    repoint=repointing.copying(r"(?:\n +bind .*)+|(?:\n +server .*)+", "servers"),
)
KUBECTL = Component(
    name="admin",
    label="kubectl",
    roles=KUBECTL_ROLES,
    stage=Stage.ACCESS,
    render=_kubectl,
    repoint=lambda recorded, rendered: replace(recorded, inputs=rendered.inputs),
)
DEX_FILES = Component(
    name="dex",
    label="Dex",
    roles=[CONTROL_PLANE],
    stage=Stage.PODS,
    render=_dex_files,
    enabled=dex_enabled,
    repoint=_rewire_dex,
)
