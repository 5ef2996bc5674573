"""The host's interfaces, routes and firewall."""

import argparse
import json
import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress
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


def find_interfaces(flags: argparse.Namespace, versions: Collection[int]) -> dict[int, Interface]:
    """The first match for the flags, or else the default route's, in each family."""
    present = {
        version: [
            Interface(link["ifname"], address["local"], link["mtu"])
            for link in show("ip", FAMILIES[version].flag, "address")
            for address in link.get("addr_info", [])
            if address["scope"] != "link"
        ]
        for version in versions
    }
    first, *others = sorted(versions)
    names = list(flags.iface)
    for pattern in flags.iface_regex:
        names += [t for i in present[first] for t in (i.address, i.name) if re.search(pattern, t)]
    for address in flags.iface_can_reach:
        names += [route["dev"] for route in show("ip", "route", "get", address)]
    if not (flags.iface or flags.iface_regex or flags.iface_can_reach):
        names = [it["dev"] for it in show("ip", FAMILIES[first].flag, "route", "show", "default")]
    matches = (it for name in names for it in present[first] if name in (it.name, it.address))
    if not (main := next(matches, None)):
        raise Fatal(f"failed to find any valid interface to use among {names}")
    found = {first: main}
    for version in others:
        own = [it for it in present[version] if it.name == main.name]
        if not (own := [it for it in own if flags.public_ipv6 in ("", it.address)]):
            raise Fatal(f"failed to find IPv6 address for interface {main.name}")
        found[version] = own[0]
    return found


class HostGateway:
    def __init__(self, config: Config, version: int, interface: Interface) -> None:
        self._interface = interface
        self.mtu = interface.mtu

    def start(self, previous: Host | None) -> dict[str, Any] | None:
        """Return what other hosts need to know."""
        return None

    def adopt(self, subnet: Network) -> None:
        """The CNI bridge holds the only local address that this backend needs."""

    def connect(self, peers: Leases, gone: Leases) -> None:
        dev = f"dev {self._interface.name}"
        _undo("ip", [f"route delete {subnet} {dev}" for subnet in gone])
        _batch("ip", [f"route replace {it} {dev} via {host.address}" for it, host in peers.items()])


class Vxlan:
    def __init__(self, config: Config, version: int, interface: Interface) -> None:
        self._config = config
        self._interface = interface
        self._family = FAMILIES[version]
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

    def connect(self, peers: Leases, gone: Leases) -> None:
        """As flanneld does, leave whatever else the device has from before this start."""
        dev = f"dev {self._device}"
        for subnet, host in gone.items():
            _undo("ip", [f"route delete {subnet} {dev}", f"neigh delete {subnet[0]} {dev}"])
            _undo("bridge", [f"fdb delete {(host.data or {})['VtepMAC']} {dev}"])
        tunnels, routes = [], []
        for subnet, host in peers.items():
            mac = (host.data or {})["VtepMAC"]
            tunnels.append(f"fdb replace {mac} {dev} dst {host.address} permanent")
            routes.append(f"neigh replace {subnet[0]} lladdr {mac} {dev}")
            routes.append(f"route replace {subnet} {dev} via {subnet[0]} onlink")
        _batch("bridge", tunnels)
        _batch("ip", routes)


def _undo(program: str, commands: list[str]) -> None:
    with suppress(Unavailable):  # it may be gone already
        _batch(program, commands)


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
