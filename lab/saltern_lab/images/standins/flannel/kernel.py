"""The host's interfaces, routes and firewall."""

import argparse
import json
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Any

from ..process import Fatal, Unavailable
from .leases import Host, Leases
from .settings import Config, Network

VXLAN_OVERHEAD = 50  # what flanneld subtracts, in either family


@dataclass(frozen=True)
class Family:
    """What differs between IPv4 and IPv6."""

    flag: str
    iptables: str
    multicast: str
    vxlan_prefix: str
    vxlan_local: str  # the tunnel's own address, in the output of `ip`
    vxlan_headers: int
    address_flags: str


FAMILIES = {
    4: Family("-4", "iptables", "224.0.0.0/4", "flannel", "local", 50, ""),
    6: Family("-6", "ip6tables", "ff00::/8", "flannel-v6", "local6", 70, "nodad"),
}


@dataclass(frozen=True)
class Interface:
    name: str
    address: str
    mtu: int


def call(*argv: object, input: str = "") -> str:
    words = [str(word) for word in argv]
    done = subprocess.run(words, input=input, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{' '.join(words)}: {done.stderr.strip()}")
    return done.stdout


def show(program: str, *argv: object) -> Any:
    return json.loads(call(program, "-json", *argv) or "[]")


def find_interface(flags: argparse.Namespace, network: Network) -> Interface:
    """The first match for the flags, or without them the interface of the default route."""
    family = FAMILIES[network.version].flag
    present = [
        Interface(link["ifname"], address["local"], link["mtu"])
        for link in show("ip", family, "address")
        for address in link.get("addr_info", [])
        if address["scope"] != "link"
    ]
    names = list(flags.iface)
    for pattern in flags.iface_regex:
        names += [text for i in present for text in (i.address, i.name) if re.search(pattern, text)]
    for address in flags.iface_can_reach:
        names += [route["dev"] for route in show("ip", "route", "get", address)]
    if not (flags.iface or flags.iface_regex or flags.iface_can_reach):
        names = [route["dev"] for route in show("ip", family, "route", "show", "default")]
    for name in names:
        for interface in present:
            if name in (interface.name, interface.address):
                return interface
    raise Fatal(f"failed to find any valid interface to use among {names}")


class HostGateway:
    def __init__(self, config: Config, interface: Interface) -> None:
        self._network = config.network
        self._interface = interface
        self.mtu = interface.mtu

    def start(self, previous: Host | None) -> dict[str, Any] | None:
        """Return what other hosts need to know."""
        return None

    def adopt(self, subnet: Network) -> None:
        """The CNI bridge holds the only local address that this backend needs."""

    def connect(self, peers: Leases) -> None:
        device = self._interface.name
        routes = {str(subnet): f"via {host.address}" for subnet, host in peers.items()}
        _batch("ip", _route_changes(self._network, device, routes))


class Vxlan:
    def __init__(self, config: Config, interface: Interface) -> None:
        self._config = config
        self._interface = interface
        self._family = FAMILIES[config.network.version]
        self._device = f"{self._family.vxlan_prefix}.{config.vni}"
        self.mtu = (config.mtu or interface.mtu) - VXLAN_OVERHEAD

    def start(self, previous: Host | None) -> dict[str, Any] | None:
        """As flanneld does, keep a device that fits, with its old MTU. Keep the MAC anyway."""
        config, interface, family = self._config, self._interface, self._family
        wanted = {"id": config.vni, "port": config.port, family.vxlan_local: interface.address}
        links = show("ip", "-details", "link", "show", "type", "vxlan")
        link = next((link for link in links if link.get("ifname") == self._device), None)
        if link and wanted.items() <= link["linkinfo"]["info_data"].items():
            mac = link["address"]
        else:
            if link:
                call("ip", "link", "delete", self._device)
            known = previous.data if previous and previous.data else {}
            mac = known.get("VtepMAC") or "02:" + os.urandom(5).hex(":")
            tunnel = f"id {config.vni} dstport {config.port} local {interface.address} nolearning"
            add = f"link add {self._device} address {mac} type vxlan {tunnel} dev {interface.name}"
            _batch("ip", [add])
            # The kernel caps a new device like this. Pods are still told `self.mtu`.
            mtu = min(self.mtu, interface.mtu - family.vxlan_headers)
            call("ip", "link", "set", self._device, "mtu", mtu)
        call("ip", "link", "set", self._device, "up")
        return {"VNI": config.vni, "VtepMAC": mac}

    def adopt(self, subnet: Network) -> None:
        own, family = str(subnet.network_address), self._family
        changes = [f"address replace {own} dev {self._device} {family.address_flags}"] + [
            f"address delete {address['local']}/{address['prefixlen']} dev {self._device}"
            for link in show("ip", family.flag, "address", "show", "dev", self._device)
            for address in link["addr_info"]
            if address["local"] != own and address["scope"] != "link"
        ]
        _batch("ip", changes)

    def connect(self, peers: Leases) -> None:
        dev, family = f"dev {self._device}", self._family.flag
        macs = {subnet: host.data["VtepMAC"] for subnet, host in peers.items() if host.data}
        tunnels = {mac: peers[subnet].address for subnet, mac in macs.items()}
        neighbours = {str(subnet.network_address): mac for subnet, mac in macs.items()}
        routes = {str(subnet): f"via {subnet.network_address} onlink" for subnet in macs}

        changes = [f"fdb replace {mac} {dev} dst {to} permanent" for mac, to in tunnels.items()]
        changes += [
            f"fdb delete {entry['mac']} {dev}"
            for entry in show("bridge", "fdb", "show", "dev", self._device)
            if entry["mac"] not in tunnels
        ]
        _batch("bridge", changes)

        changes = [f"neigh replace {ip} lladdr {mac} {dev}" for ip, mac in neighbours.items()]
        changes += [
            f"neigh delete {entry['dst']} {dev}"
            for entry in show(
                "ip", family, "neigh", "show", "dev", self._device, "nud", "permanent"
            )
            if entry["dst"] not in neighbours
        ]
        _batch("ip", changes + _route_changes(self._config.network, self._device, routes))


def _route_changes(network: Network, device: str, routes: dict[str, str]) -> list[str]:
    family = FAMILIES[network.version].flag
    return [f"route replace {subnet} dev {device} {how}" for subnet, how in routes.items()] + [
        f"route delete {route['dst']} dev {device}"
        for route in show("ip", family, "route", "show", "root", network, "dev", device)
        if "gateway" in route and route["dst"] not in routes
    ]


def _batch(program: str, commands: list[str]) -> None:
    call(program, "-force", "-batch", "-", input="".join(f"{line}\n" for line in commands))


def masquerade(network: Network, subnet: Network) -> None:
    family = FAMILIES[network.version]
    rules = [
        # kube-proxy masquerades what it has marked, and doing so twice breaks VXLAN checksums.
        "-m mark --mark 0x4000/0x4000 -j RETURN",
        f"-s {subnet} -d {network} -j RETURN",
        f"-s {network} -d {subnet} -j RETURN",
        f"! -s {network} -d {subnet} -j RETURN",
        f"-s {network} ! -d {family.multicast} -j MASQUERADE --random-fully",
        f"! -s {network} -d {network} -j MASQUERADE --random-fully",
    ]
    _install_chain(family, "nat", "POSTROUTING", "FLANNEL-POSTRTG", rules)


def allow_forwarding(network: Network) -> None:
    rules = [f"-s {network} -j ACCEPT", f"-d {network} -j ACCEPT"]
    _install_chain(FAMILIES[network.version], "filter", "FORWARD", "FLANNEL-FWD", rules)


def _install_chain(family: Family, table: str, hook: str, chain: str, rules: list[str]) -> None:
    """Replace the chain's rules in one transaction."""
    lines = [f"*{table}", f":{chain} - [0:0]", *(f"-A {chain} {rule}" for rule in rules)]
    jump = f"-A {hook} -j {chain}"
    if jump not in call(family.iptables, "-t", table, "-S", hook).splitlines():
        lines.append(jump)
    call(f"{family.iptables}-restore", "--noflush", input="\n".join([*lines, "COMMIT", ""]))
