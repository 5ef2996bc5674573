"""flanneld's flags and network config."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import Any

from ..process import Fatal

Network = IPv4Network | IPv6Network

DEFAULTS: dict[str, str | int | bool] = {
    "etcd-cafile": "",
    "etcd-certfile": "",
    "etcd-endpoints": "http://127.0.0.1:4001,http://127.0.0.1:2379",
    "etcd-keyfile": "",
    "etcd-prefix": "/coreos.com/network",
    "healthz-ip": "0.0.0.0",
    "healthz-port": 0,
    "ip-masq": False,
    "iptables-forward-rules": True,
    "iptables-resync": 5,
    "kube-annotation-prefix": "flannel.alpha.coreos.com",
    "kube-api-url": "",
    "kube-subnet-mgr": False,
    "net-config-path": "/etc/kube-flannel/net-conf.json",
    "public-ip": "",
    "public-ipv6": "",
    "set-node-network-unavailable": True,
    "subnet-file": "/run/flannel/subnet.env",
    "subnet-lease-renew-margin": 60,
    "v": 0,
}
REPEATABLE = ("iface", "iface-regex", "iface-can-reach")


def parse_flags(argv: list[str], environment: Mapping[str, str]) -> argparse.Namespace:
    """Read Go-style flags, each of which may also be a FLANNELD_ variable."""
    parser = argparse.ArgumentParser(prog="flanneld", allow_abbrev=False)
    for name, default in DEFAULTS.items():
        spellings = (f"--{name}", f"-{name}")
        if isinstance(default, bool):
            parser.add_argument(*spellings, default=default, type=boolean, nargs="?", const=True)
        else:
            parser.add_argument(*spellings, default=default, type=type(default))
    for name in REPEATABLE:
        parser.add_argument(f"--{name}", f"-{name}", action="append", default=[])
    inherited = [
        f"--{name}={value}"
        for name in (*DEFAULTS, *REPEATABLE)
        if (value := environment.get("FLANNELD_" + name.upper().replace("-", "_")))
    ]
    return parser.parse_args([*inherited, *argv])


def boolean(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError(text)
    return text.lower() in ("1", "t", "true")


@dataclass(frozen=True)
class Config:
    networks: Mapping[int, Network]  # by IP version
    subnet_length: int
    backend: str
    vni: int
    port: int
    mtu: int


def parse_config(text: str) -> Config:
    try:
        given = json.loads(text)
        networks = _networks(given)
        backend = given.get("Backend", {"Type": "udp"})
        numbers = (backend.get("VNI", 1), backend.get("Port") or 8472, backend.get("MTU", 0))
        length = given.get("SubnetLen") or max(24, networks[min(networks)].prefixlen + 2)
        if not all(type(number) is int for number in (length, *numbers)):
            raise ValueError("SubnetLen, VNI, Port and MTU must be numbers")
        config = Config(networks, length, backend["Type"], *numbers)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Fatal(f"error parsing the network config: {error!r}") from error
    if config.backend == "wireguard":
        raise Fatal("the lab has no WireGuard, so the stand-in runs only vxlan and host-gw")
    if config.backend not in ("vxlan", "host-gw"):
        raise Fatal(f"the stand-in runs only vxlan and host-gw, not {config.backend}")
    return config


def _networks(given: Mapping[str, Any]) -> dict[int, Network]:
    found: dict[int, Network] = {}
    if given.get("EnableIPv4", True):
        found[4] = IPv4Network(given["Network"], strict=False)
    if given.get("EnableIPv6"):
        found[6] = IPv6Network(given["IPv6Network"], strict=False)
    return found
