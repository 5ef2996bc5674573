"""The lab's names, addresses and directories."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

DATA = Path(__file__).resolve().parent / "data"
STATE = Path("/var/lib/saltern-lab")
SUITES = {12: "bookworm", 13: "trixie"}
DEBIAN = 12
SUITE = SUITES[DEBIAN]

MASTER = "admin"
GATEWAY = "192.0.2.1"
PREFIX_LENGTH = 24
API_NAME = "api.lab.test"
MIRROR_NAME = "mirror.lab.test"
PROXY_NAME = "proxy.lab.test"
REGISTRY_NAME = "registry.lab.test"
# Only the proxy resolves these, so whatever reaches them went through it.
PROXIED_MIRROR_NAME = "mirror.outside.test"
PROXIED_REGISTRY_NAME = "registry.outside.test"
SITE_HOSTS = {"storage": "192.0.2.50"}  # minions of a site that are in no cluster
IPV6_RANGES = {"pod_cidr": "fd00:10:244::/56", "service_cidr": "fd00:10:96::/112"}


@dataclass(frozen=True)
class Subnet:
    """The hosts' network. A host has the same last number in either family."""

    prefix: str
    length: int

    @property
    def gateway(self) -> str:
        return self.address(GATEWAY)

    def address(self, in_either_family: str) -> str:
        return self.prefix + re.split("[.:]", in_either_family)[-1]


IPV4 = Subnet("192.0.2.", PREFIX_LENGTH)
IPV6 = Subnet("2001:db8::", 64)


def cluster(*subnets: Subnet) -> dict[str, Any]:
    """What `cluster.sls` has under `saltern:`, moved to these subnets' families."""
    settings: dict[str, Any] = yaml.safe_load((DATA / "cluster.sls").read_text())["saltern"]

    def each(value_in: Callable[[Subnet], str]) -> str | list[str]:
        values = list(map(value_in, subnets or [IPV4]))
        return values if values[1:] else values[0]

    for node in settings["nodes"].values():
        node["address"] = each(partial(Subnet.address, in_either_family=node["address"]))
    for key, ipv6 in IPV6_RANGES.items():
        settings["kubernetes"][key] = each(
            {IPV4: settings["kubernetes"][key], IPV6: ipv6}.__getitem__
        )
    return settings


def addresses(subnet: Subnet = IPV4) -> dict[str, str]:
    return {name: node["address"] for name, node in cluster(subnet)["nodes"].items()}


def site_addresses(subnet: Subnet) -> dict[str, str]:
    return {name: subnet.address(address) for name, address in SITE_HOSTS.items()}


def etc_hosts(subnet: Subnet = IPV4) -> str:
    hosts = addresses(subnet)
    names = {
        "localhost": "127.0.0.1",
        **hosts,
        **site_addresses(subnet),
        API_NAME: hosts[MASTER],
        **dict.fromkeys((MIRROR_NAME, PROXY_NAME, REGISTRY_NAME), subnet.gateway),
    }
    return "".join(f"{address} {name}\n" for name, address in names.items())
