"""Take a subnet, tell the CNI plugin about it, then keep a route to every other host's."""

import os
import re
import threading
import time
from collections.abc import Mapping
from functools import partial
from ipaddress import ip_network
from pathlib import Path

from ..process import Fatal, Unavailable, log, patiently
from ..server import NOT_FOUND, Request, Response, Server
from . import kernel
from .leases import EtcdLeases, Host, KubernetesLeases, Leases
from .settings import Network, parse_flags

BRIDGE_NETFILTER = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")


def main(argv: list[str]) -> None:
    flags = parse_flags(argv, os.environ)
    # flanneld listens only once it has read the Nodes.
    leases = KubernetesLeases(flags) if flags.kube_subnet_mgr else EtcdLeases(flags)
    ready, config, file = threading.Event(), leases.config, Path(flags.subnet_file)
    if flags.healthz_port:
        server = Server(flags.healthz_ip, flags.healthz_port, lambda asked: health(asked, ready))
        threading.Thread(target=server.run, daemon=True).start()
    if not BRIDGE_NETFILTER.exists():
        raise Fatal(f"failed to check br_netfilter: {BRIDGE_NETFILTER} is missing")
    kind = kernel.Vxlan if config.backend == "vxlan" else kernel.HostGateway
    backends, hosts = {}, {}
    for version, interface in kernel.find_interfaces(flags, config.networks).items():
        backends[version] = kind(config, version, interface)
        address = (flags.public_ip if version == 4 else flags.public_ipv6) or interface.address
        before = patiently(partial(leases.previous, version, address))
        hosts[version] = Host(address, config.backend, backends[version].start(before))
    subnets = patiently(lambda: leases.acquire(hosts, _previous_subnet(file)))
    for version, network in config.networks.items():
        backends[version].adopt(subnets[version])
        if flags.ip_masq:
            patiently(partial(kernel.masquerade, network, subnets[version]), seconds=5)
        if flags.iptables_forward_rules:
            patiently(partial(kernel.allow_forwarding, network), seconds=5)
    mtu = min(backend.mtu for backend in backends.values())
    write_subnet_file(file, config.networks, subnets, mtu, flags.ip_masq)
    log.info("serving %s with %s", ", ".join(map(str, subnets.values())), config.backend)
    ready.set()
    _keep_routes(leases, backends, subnets)


def _keep_routes(
    leases: KubernetesLeases | EtcdLeases,
    backends: Mapping[int, kernel.Vxlan | kernel.HostGateway],
    subnets: Mapping[int, Network],
) -> None:
    connected: dict[int, Leases] = {version: {} for version in backends}
    while True:
        try:
            for everyone in leases.follow():
                for version, backend in backends.items():
                    peers = {
                        theirs: peer
                        for theirs, peer in everyone.items()
                        if theirs.version == version
                        and theirs != subnets[version]
                        and peer.backend == leases.config.backend
                    }
                    if peers != (had := connected[version]):
                        backend.connect(
                            peers, {it: had[it] for it in had if had[it] != peers.get(it)}
                        )
                        connected[version] = peers
                        log.info("routes: %s", {str(s): peer.address for s, peer in peers.items()})
        except Unavailable as error:
            log.warning("%s; trying again", error)
            time.sleep(0.5)


def health(request: Request, ready: threading.Event) -> Response:
    if request.path == "/healthz":
        return Response(200, "flanneld is running")
    if request.path == "/readyz":
        return Response(200, "ready") if ready.is_set() else Response(503, "not ready")
    return NOT_FOUND


def write_subnet_file(
    path: Path,
    networks: Mapping[int, Network],
    subnets: Mapping[int, Network],
    mtu: int,
    masquerade: bool,
) -> None:
    variables: dict[str, object] = {}
    for version, subnet in subnets.items():
        prefix = "IPV6_" if version == 6 else ""
        variables[f"{prefix}NETWORK"] = networks[version]
        variables[f"{prefix}SUBNET"] = f"{subnet[1]}/{subnet.prefixlen}"
    variables |= {"MTU": mtu, "IPMASQ": str(masquerade).lower()}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text("".join(f"FLANNEL_{name}={value}\n" for name, value in variables.items()))
    draft.replace(path)


def _previous_subnet(path: Path) -> Network | None:
    found = re.search(r"FLANNEL_SUBNET=(.*)", path.read_text() if path.exists() else "")
    return ip_network(found[1], strict=False) if found else None
