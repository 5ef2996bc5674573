"""The ways in: every node's haproxy, root's kubectl on the admin node, and Dex's files."""

from saltern import paths
from saltern.components import addon_values, downloads, render
from saltern.components.spec import File, RenderContext, Spec, secret_file
from saltern.model import ADMIN, dex_enabled, host_port, https_url
from saltern.pki import Identity

HAPROXY_CONFIG = "/etc/haproxy/haproxy.cfg"


def haproxy(context: RenderContext) -> Spec:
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
    authority = paths.certificate("haproxy", "ca")
    text = render.template("haproxy/files/haproxy.cfg.j2", listeners=listeners, authority=authority)
    return Spec(
        files={authority: context.authority("kubernetes"), HAPROXY_CONFIG: File(text)},
        unit="haproxy",
        inputs={"health_url": f"{https_url(context.loopback, api['port'])}/readyz"},
        shown={
            "servers": ", ".join(node.name for node in servers),
            "ports": ", ".join(str(port) for _, port, _, _ in services),
        },
    )


def admin(context: RenderContext) -> Spec:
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


def dex(context: RenderContext) -> Spec:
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
        files={f"{paths.folder('dex')}/config.yaml": configuration},
        identities={"server": Identity("kubernetes", "dex", None, tuple(sorted(hosts)), False)},
    )
