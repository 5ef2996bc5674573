"""The ways in: every node's haproxy, root's kubectl on the admin node, and Dex's files."""

from saltern import paths
from saltern.components import addon_values, downloads, render, rewiring
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec, secret_file
from saltern.model import (
    ADMIN,
    CONTROL_PLANE,
    ROLES,
    Node,
    Settings,
    dex_enabled,
    host_port,
    https_url,
)
from saltern.pki import Identity


def _haproxy(context: RenderContext) -> Spec:
    api, servers = context.settings["api"], context.topology.api_servers
    is_admin = ADMIN in context.node.roles
    addresses = [context.loopback, context.node.address] if is_admin else [context.loopback]
    services = [("api", api["port"], api["backend_port"], "/readyz")]
    if is_admin and dex_enabled(context.settings):
        port = context.settings["dex"]["node_port"]
        services.append(("dex", port, port, "/healthz"))
    listeners = [
        {
            "name": name,
            "binds": [host_port(address, port) for address in addresses],
            "servers": {node.node_name: host_port(node.address, backend) for node in servers},
            "check": check,
        }
        for name, port, backend, check in services
    ]
    ca = paths.certificate("haproxy", "ca")
    text = render.template("haproxy/files/haproxy.cfg.j2", listeners=listeners, ca=ca)
    return Spec(
        files={ca: context.ca("kubernetes"), paths.HAPROXY_CONFIG: File(text)},
        shown={
            "servers": ", ".join(node.name for node in servers),
            "ports": ", ".join(str(port) for _, port, _, _ in services),
        },
    )


def _kubectl(context: RenderContext) -> Spec:
    """Also holds what the final check needs to reach the cluster as its users do."""
    kubectl, port = downloads.kubernetes(context, "kubectl"), context.settings["api"]["port"]
    wrapper = render.template(
        "admin/files/kubectl.j2", kubectl=kubectl.path, kubeconfig=paths.kubeconfig("admin")
    )
    dex = {
        "issuer": addon_values.dex_issuer(context.cluster),
        "connect_to": host_port(context.node.address, context.settings["dex"]["node_port"]),
    }
    return Spec(
        files={**render.api_client(context, "admin"), paths.KUBECTL: File(wrapper, "0755")},
        identities={"client": Identity("kubernetes", "saltern-admin", "system:masters")},
        version=context.settings["kubernetes"]["version"],
        downloads=(kubectl,),
        inputs={
            "api": {
                "url": https_url(context.cluster.external_name, port),
                "connect_to": host_port(context.node.address, port),
            },
            "dex": dex if dex_enabled(context.settings) else None,
        },
    )


def _dex_files(context: RenderContext) -> Spec:
    """Dex's Pod reads these from its host, so its secrets are in no API object."""
    cluster = context.cluster
    hosts = {cluster.external_name, context.node.address, *context.settings["api"]["extra_sans"]}
    configuration = secret_file(render.document(addon_values.dex_config(cluster)), "0640")
    kubectl = downloads.kubernetes(context, "kubectl")
    return Spec(
        downloads=(kubectl,),
        inputs={
            "kubectl": kubectl.path,
            "node_name": context.node.node_name,
            "folder_mode": "0750",
        },
        files={f"{paths.directory('dex')}/config.yaml": configuration},
        identities={"server": Identity("kubernetes", "dex", None, tuple(sorted(hosts)), False)},
    )


def _haproxy_ports(node: Node, settings: Settings) -> list[int]:
    fronts_dex = ADMIN in node.roles and dex_enabled(settings)
    return [settings["api"]["port"], *[settings["dex"]["node_port"]] * fronts_dex]


def _haproxy_health(context: RenderContext) -> str:
    return f"{https_url(context.loopback, context.settings['api']['port'])}/readyz"


HAPROXY = Component(
    name="haproxy",
    label="haproxy",
    roles=ROLES,
    stage=Stage.ACCESS,
    sls="saltern.haproxy.running",
    render=_haproxy,
    unit="haproxy",
    packaged=True,
    ports=_haproxy_ports,
    health_url=_haproxy_health,
    rewire=rewiring.copying(r"(?:\n +server .*)+", "servers"),
)
KUBECTL = Component(
    name="admin",
    label="kubectl",
    roles=[ADMIN],
    stage=Stage.ACCESS,
    sls="saltern.admin.installed",
    render=_kubectl,
)
DEX_FILES = Component(
    name="dex",
    label="Dex",
    roles=[CONTROL_PLANE],
    stage=Stage.PODS,
    sls="saltern.dex.configured",
    render=_dex_files,
    enabled=dex_enabled,
)
