"""Take a subnet, tell the CNI plugin about it, then keep a route to every other host's."""

import os
import threading
import time
from pathlib import Path

from ..process import Fatal, Unavailable, log, patiently
from ..server import NOT_FOUND, Request, Response, Server
from . import kernel
from .leases import EtcdLeases, Host, KubernetesLeases
from .settings import Network, parse_flags

BRIDGE_NETFILTER = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")


def main(argv: list[str]) -> None:
    flags = parse_flags(argv, os.environ)
    ready = threading.Event()
    if flags.healthz_port:
        server = Server(flags.healthz_ip, flags.healthz_port, lambda asked: health(asked, ready))
        threading.Thread(target=server.run, daemon=True).start()
    if not BRIDGE_NETFILTER.exists():
        raise Fatal(f"failed to check br_netfilter: {BRIDGE_NETFILTER} is missing")

    leases = KubernetesLeases(flags) if flags.kube_subnet_mgr else EtcdLeases(flags)
    config = leases.config
    interface = kernel.find_interface(flags, config.network)
    backend = (kernel.Vxlan if config.backend == "vxlan" else kernel.HostGateway)(config, interface)
    address = flags.public_ip or interface.address
    host = Host(address, config.backend, backend.start(patiently(lambda: leases.previous(address))))
    subnet = patiently(lambda: leases.acquire(host))
    backend.adopt(subnet)
    if flags.ip_masq:
        patiently(lambda: kernel.masquerade(config.network, subnet), seconds=5)
    if flags.iptables_forward_rules:
        patiently(lambda: kernel.allow_forwarding(config.network), seconds=5)
    write_subnet_file(Path(flags.subnet_file), config.network, subnet, backend.mtu, flags.ip_masq)
    log.info("serving %s with %s on %s (%s)", subnet, config.backend, interface.name, address)
    ready.set()

    connected = None
    while True:
        try:
            for everyone in leases.follow():
                peers = {
                    theirs: peer
                    for theirs, peer in everyone.items()
                    if theirs != subnet and peer.backend == config.backend
                }
                if peers != connected:
                    connected = None  # A failure below leaves the kernel somewhere in between.
                    backend.connect(peers)
                    connected = peers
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
    path: Path, network: Network, subnet: Network, mtu: int, masquerade: bool
) -> None:
    """flanneld has other keys for IPv6, but the lab's old CNI plugin reads only these."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(
        f"FLANNEL_NETWORK={network}\n"
        f"FLANNEL_SUBNET={subnet[1]}/{subnet.prefixlen}\n"
        f"FLANNEL_MTU={mtu}\n"
        f"FLANNEL_IPMASQ={str(masquerade).lower()}\n"
    )
    draft.replace(path)
