"""An haproxy beside each API server, which passes its TLS connections on to etcd unopened.

The API server names only this, so a change of members reloads the proxy and restarts nothing.
"""

from saltern.common import paths, ports
from saltern.common.model import CONTROL_PLANE, host_port, https_url
from saltern.common.pki import Identity
from saltern.components import cis, render, repointing
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec

NAME = "etcd_proxy"
_UNIT = "saltern-etcd-proxy"
_HAPROXY = "/usr/sbin/haproxy"


def url(context: RenderContext) -> str:
    return https_url(context.loopback, ports.ETCD_PROXY)


def _proxy(context: RenderContext) -> Spec:
    members, port = context.topology.etcd_members, context.settings["etcd"]["client_port"]
    # With a member on its own host, an API server does not notice what befalls the others.
    own = next((i for i, member in enumerate(members) if member.name == context.node.name), None)
    ordered = members if own is None else (*members[own:], *members[:own])
    ca, config = paths.certificate(NAME, "ca"), f"{paths.directory(NAME)}/haproxy.cfg"
    text = render.template(
        "etcd_proxy/files/haproxy.cfg.j2",
        bind=host_port(context.loopback, ports.ETCD_PROXY),
        balance="roundrobin" if own is None else "first",
        servers={member.node_name: host_port(member.address, port) for member in ordered},
        ca=ca,
        certificate=paths.certificate(NAME, "client"),
    )
    unit = render.service(
        _UNIT,
        [_HAPROXY, "-Ws", "-f", config],
        "etcd_proxy/files/etcd-proxy.service.j2",
        cis.file_mode(context.settings),
        check=f"{_HAPROXY} -c -q -f {config}",
    )
    return Spec(
        files={ca: context.ca("etcd"), config: File(text), **unit},
        identities={"client": Identity("etcd", "etcd-proxy")},
        shown={"members": ", ".join(member.name for member in members), "port": str(port)},
    )


ETCD_PROXY = Component(
    name=NAME,
    label="etcd-proxy",
    roles=[CONTROL_PLANE],
    stage=Stage.ETCD_PROXY,
    render=_proxy,
    enabled=lambda settings: bool(settings["etcd"]["proxy"]),
    follows="apiserver",
    unit=_UNIT,
    ports=lambda node, settings: [ports.ETCD_PROXY],
    health_url=lambda context: f"{url(context)}/version",
    repoint=repointing.copying(r"(?:\n +(?:balance|server) .*)+", "members", "port"),
)
