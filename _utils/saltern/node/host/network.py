"""This host's addresses, routes, sockets and network settings, as the kernel shows them."""

import ipaddress
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from saltern.common.sysctls import SYSCTLS, accept_ra
from saltern.node.host.facts import lines

_TCP_ESTABLISHED, _TCP_LISTEN = "01", "0A"
_RTF_ADDRCONF = 0x40000
_SYSCTL_PATH = str.maketrans("./", "/.")
_UPSTREAM_RESOLVERS = "/run/systemd/resolve/resolv.conf"

Address = tuple[str, ipaddress.IPv4Interface | ipaddress.IPv6Interface]  # with its interface


def gather() -> dict[str, Any]:
    own, advertised = list(_addresses()), ra_interfaces()
    sysctls = [*SYSCTLS, *map(accept_ra, advertised), "fs.nr_open"]
    # Pods cannot use systemd-resolved's stub, which listens on the host's loopback.
    resolv_conf = _UPSTREAM_RESOLVERS if Path(_UPSTREAM_RESOLVERS).exists() else "/etc/resolv.conf"
    return {
        "addresses": {str(address.ip): _mtu(interface) for interface, address in own},
        "networks": networks(own),
        "ra_interfaces": advertised,
        "sysctls": {name: _sysctl(name) for name in sysctls},
        "listening": sorted(listening()),
        "resolv_conf": resolv_conf,
        "nameservers": re.findall(r"(?m)^nameserver\s+(\S+)", "\n".join(lines(Path(resolv_conf)))),
    }


def _addresses() -> Iterator[Address]:
    for label, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6) and entry.netmask:
                prefix = int(ipaddress.ip_address(entry.netmask)).bit_count()
                address = ipaddress.ip_interface(f"{entry.address.partition('%')[0]}/{prefix}")
                yield label.partition(":")[0], address  # eth0:1 is an alias of eth0


def _mtu(interface: str) -> int:
    """0 if the interface has just been deleted, as happens to a Pod's."""
    try:
        return int(Path("/sys/class/net", interface, "mtu").read_text())
    except OSError:
        return 0


def networks(addresses: Sequence[Address]) -> dict[str, str]:
    """The networks that the host is directly on, each with its interface."""
    found: dict[str, str] = {}
    for interface, address in addresses:
        network = address.network
        if network.num_addresses > 1 and not (network.is_loopback or network.is_link_local):
            found.setdefault(str(network), interface)
    return found


def ra_interfaces(table: Path = Path("/proc/net/ipv6_route")) -> list[str]:
    """The interfaces that have a default route from a router advertisement."""
    routes = (line.split() for line in lines(table))
    return sorted({row[9] for row in routes if row[1] == "00" and int(row[8], 16) & _RTF_ADDRCONF})


def _sysctl(name: str) -> str | None:
    """None if the kernel lacks it, as when its module is not loaded."""
    return next(iter(lines(Path("/proc/sys", name.translate(_SYSCTL_PATH)))), None)


def listening() -> set[int]:
    return {port for state, _, port, _ in _sockets() if state == _TCP_LISTEN}


def has_remote_clients(port: int) -> bool:
    return any(
        (state, own_port) == (_TCP_ESTABLISHED, port) and own != peer
        for state, own, own_port, peer in _sockets()
    )


def _sockets() -> Iterator[tuple[str, str, int, str]]:
    """Each one's state, address, port and peer's address, as the kernel writes them."""
    for table in ("tcp", "tcp6"):
        for row in map(str.split, lines(Path("/proc/net", table))[1:]):
            (own, port), (peer, _) = row[1].split(":"), row[2].split(":")
            yield row[3], own, int(port, 16), peer
