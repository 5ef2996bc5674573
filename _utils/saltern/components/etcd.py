"""An etcd member. Its files name no other member, so a membership change restarts nobody else."""

import sys
from collections.abc import Mapping

from saltern.common import paths, ports
from saltern.common.flags import Flags, each
from saltern.common.model import ETCD, Node, Settings, host_port, https_url, is_cis
from saltern.common.pki import Identity
from saltern.components import cis, daemon, downloads, render
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import File, RenderContext, Spec

NAME = "etcd"
NO_QUOTA = sys.maxsize
_DEFAULT_QUOTA = 2 * 1024**3
_FIRST_START = f"{paths.directory(NAME)}/first-start.env"
_CREDENTIALS = "/run/credentials/etcd.service"


def client_url(node: Node, settings: Settings) -> str:
    return https_url(node.address, settings["etcd"]["client_port"])


def peer_url(node: Node, settings: Settings) -> str:
    return https_url(node.address, settings["etcd"]["peer_port"])


def endpoints(context: RenderContext) -> list[str]:
    return [client_url(member, context.settings) for member in context.topology.etcd_members]


def metrics_listener(context: RenderContext) -> str:
    return host_port(context.loopback, ports.ETCD_METRICS)


def quota(spec: Spec) -> int:
    """In bytes. Zero asks for etcd's default, and a negative number for no quota."""
    written = spec.shown.get("--quota-backend-bytes", "0")
    octets = int(written) if written.removeprefix("-").isdecimal() else 0
    return NO_QUOTA if octets < 0 else octets or _DEFAULT_QUOTA


def first_start(peers: Mapping[str, str], token: str, *, founding: bool) -> str:
    """The environment of a member that has no data yet. `peers` gives each peer URL's name."""
    variables = {
        "ETCD_INITIAL_CLUSTER": ",".join(sorted(f"{name}={url}" for url, name in peers.items())),
        "ETCD_INITIAL_CLUSTER_STATE": "new" if founding else "existing",
        "ETCD_INITIAL_CLUSTER_TOKEN": token,
    }
    return render.environment(variables)


def _member(context: RenderContext) -> Spec:
    node, settings = context.node, context.settings["etcd"]
    download = downloads.etcd(context)
    server, etcdctl = download.programs
    url, ca = client_url(node, context.settings), paths.certificate(NAME, "ca")
    client_ports = sorted({settings["client_port"], *context.topology.old_etcd_ports})
    listening = [https_url(node.address, port) for port in client_ports]
    names = [node.address, context.loopback]
    if context.keyring.is_adopted:  # as kubeadm's members are known to backup jobs
        names += ["localhost", node.node_name]
        listening.append(https_url(context.loopback, settings["client_port"]))
    flags = {
        "name": node.name,
        "data-dir": paths.ETCD_DATA,
        "listen-client-urls": ",".join(listening),
        "advertise-client-urls": url,
        "listen-peer-urls": peer_url(node, context.settings),
        "initial-advertise-peer-urls": peer_url(node, context.settings),
        "cert-file": paths.certificate(NAME, "server"),
        "key-file": paths.key(NAME, "server"),
        "client-cert-auth": "true",
        "trusted-ca-file": ca,
        "peer-cert-file": paths.certificate(NAME, "peer"),
        "peer-key-file": paths.key(NAME, "peer"),
        "peer-client-cert-auth": "true",
        "peer-trusted-ca-file": ca,
        # The API servers' and flannel's certificates come from the same CA.
        "peer-cert-allowed-cn": "etcd-peer",
        "pre-vote": "true",  # off by default in 3.4, where a returning member forces an election
        "logger": "zap",
    }
    if context.has_metrics:
        # haproxy adds TLS. etcd's own would want a client certificate, which opens all its data.
        flags["listen-metrics-urls"] = f"http://{metrics_listener(context)}"
    given = daemon.all_flags(NAME, settings, flags)
    wrapper = render.template(
        "etcd/files/etcdctl.j2", etcdctl=etcdctl, endpoint=url, directory=paths.directory(NAME)
    )
    user = {"user": cis.ETCD_USER} if is_cis(context.settings) else {}
    return Spec(
        files={
            ca: context.ca("etcd"),
            "/usr/local/bin/etcdctl": File(wrapper, "0755"),
            **daemon.user_files(NAME, settings),
            **_unit(context, server, given),
        },
        identities={
            # The JSON gateway dials its own server with this certificate, so it is a client too.
            # API servers know every member by the loopback address of their etcd proxy.
            "server": Identity("etcd", "etcd-server", hosts=tuple(names)),
            "peer": Identity("etcd", "etcd-peer", hosts=(node.address,)),
            "client": Identity("etcd", "etcd-operator"),
        },
        version=settings["version"],
        downloads=(download,),
        inputs={"url": url, "first_start": _FIRST_START, **user},
        shown=render.shown_flags(given) | cis.shown(context.settings),
    )


def _unit(context: RenderContext, server: str, flags: Flags) -> dict[str, File]:
    """Only root can enter Saltern's directory, so systemd hands etcd's own user what it reads."""
    read = (
        {path for flag in flags for path in each(flags, flag)} if is_cis(context.settings) else ()
    )
    credentials = {
        path: path.removeprefix(own).replace("/", "-")
        for path in sorted(read)
        if path.startswith(own := f"{paths.directory(NAME)}/")
    }
    copies = {path: f"{_CREDENTIALS}/{name}" for path, name in credentials.items()}
    return render.unit(
        NAME,
        server,
        {flag: [copies.get(value, value) for value in each(flags, flag)] for flag in flags},
        "etcd/files/etcd.service.j2",
        cis.file_mode(context.settings),
        first_start=_FIRST_START,
        user=cis.ETCD_USER if is_cis(context.settings) else None,
        data=paths.ETCD_DATA,
        credentials=credentials,
    )


ETCD_MEMBER = Component(
    name=NAME,
    label="etcd",
    roles=[ETCD],
    stage=Stage.ETCD,
    render=_member,
    unit="etcd",
    gate=Gate.WRITE,
    ports=lambda node, settings: [settings["etcd"]["client_port"], settings["etcd"]["peer_port"]],
)
