"""Rules that span settings.

Each takes the settings by dotted key. One that is wrong by itself is absent, and the rules that
need it are skipped: a mistake is reported once.
"""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import flags, ports
from saltern.common.model import DNS_INDEX, ETCD, Node, host_port
from saltern.config import formats, schema
from saltern.config.values import some

Flat = Mapping[str, Any]
Nodes = Mapping[str, Node]

_PODS, _SERVICES = "kubernetes.pod_cidr", "kubernetes.service_cidr"
_PREFIX = "kubernetes.node_prefix"
_NODE_PORT_RANGE = "30000-32767"  # kube-apiserver's own default


def problems(flat: Flat, nodes: Nodes) -> list[str]:
    return [
        *_families(flat, nodes),
        *_overlaps(flat, nodes),
        *_virtual_ip(flat, nodes),
        *_pod_subnets(flat, nodes),
        *_service_range(flat),
        *_port_clashes(flat),
        *_node_port(flat),
        *_dex_client(flat),
        *_dns_loops(flat),
        *_flannel_in_etcd(flat),
        *_etcd_members(flat, nodes),
        *_lifetimes(flat),
        *_fence_hook(flat),
        *_salt_repository(flat),
    ]


def _ranges(flat: Flat) -> dict[str, ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return {key: ipaddress.ip_network(flat[key]) for key in (_PODS, _SERVICES) if key in flat}


def _families(flat: Flat, nodes: Nodes) -> Iterator[str]:
    holders: dict[int, list[str]] = {}
    for name, node in nodes.items():
        holders.setdefault(ipaddress.ip_address(node.address).version, []).append(name)
    if len(holders) > 1:
        yield (
            f"nodes: the addresses mix IPv4 ({some(holders[4])}) and IPv6 ({some(holders[6])}). "
            "Use one family."
        )
    elif holders:
        (family,) = holders
        for key, network in _ranges(flat).items():
            if network.version != family:
                yield (
                    f"{key}: {network} is IPv{network.version}, but the nodes' addresses are "
                    f"IPv{family}. Set an IPv{family} range."
                )


def _overlaps(flat: Flat, nodes: Nodes) -> Iterator[str]:
    ranges = _ranges(flat)
    if len(ranges) == 2 and ranges[_PODS].overlaps(ranges[_SERVICES]):
        yield f"{_PODS}: {flat[_PODS]} overlaps {_SERVICES}, {flat[_SERVICES]}. Move one of them."
    for key, network in ranges.items():
        inside = [
            f"{name} ({node.address})"
            for name, node in nodes.items()
            if ipaddress.ip_address(node.address) in network
        ]
        if inside:
            yield f"{key}: {network} holds the address of {some(inside)}. Choose a free range."


def _virtual_ip(flat: Flat, nodes: Nodes) -> Iterator[str]:
    if not (given := flat.get(key := "api.virtual_ip")):
        return
    address = ipaddress.ip_address(given)
    families = {ipaddress.ip_address(node.address).version for node in nodes.values()}
    if families and address.version not in families:
        yield f"{key}: {given} is IPv{address.version}, and the nodes' addresses are not."
    if address.is_loopback or address.is_link_local:
        yield f"{key}: users could not reach {given}. Choose one on the nodes' network."
    for node in nodes.values():
        if node.address == given:
            yield f"{key}: {given} is the address of {node.name}. Choose one that no host has."
    for name, network in _ranges(flat).items():
        if address in network:
            yield f"{key}: {given} is in {name}, {network}. Choose one on the nodes' network."


def subnet_count(pod_cidr: str, node_prefix: int, subnet_manager: str | None) -> int:
    """How many nodes the Pod range can serve. In etcd, flannel never leases the first subnet."""
    count = 1 << (node_prefix - ipaddress.ip_network(pod_cidr).prefixlen)
    return count - 1 if subnet_manager == "etcd" else count


def _pod_subnets(flat: Flat, nodes: Nodes) -> Iterator[str]:
    if _PODS not in flat or _PREFIX not in flat:
        return
    pods, prefix = ipaddress.ip_network(flat[_PODS]), flat[_PREFIX]
    manager = flat.get("flannel.subnet_manager")
    needed = sum(node.runs_kubelet for node in nodes.values())
    shortest = pods.prefixlen + (2 if manager == "etcd" else 0)
    # The controller manager splits an IPv6 range into at most 2**16 subnets.
    longest = 30 if pods.version == 4 else min(126, pods.prefixlen + 16)
    count = subnet_count(flat[_PODS], prefix, manager) if prefix >= pods.prefixlen else 0
    if count < needed:
        yield (
            f"{_PODS}: {pods} has room for {count:,} of the /{prefix} subnets that nodes take, "
            f"but {needed:,} nodes run Pods. Widen it, or raise {_PREFIX}."
        )
    elif not shortest <= prefix <= longest:
        yield f"{_PREFIX}: {prefix} does not suit {pods}. Use {shortest} to {longest}."


def _service_range(flat: Flat) -> Iterator[str]:
    if services := _ranges(flat).get(_SERVICES):
        # DNS takes the tenth address, and kube-apiserver allocates from at most 2**20.
        widest, narrowest = services.max_prefixlen - 20, services.max_prefixlen - 4
        if not widest <= services.prefixlen <= narrowest:
            yield f"{_SERVICES}: {services} needs a prefix from /{widest} to /{narrowest}."


def _port_clashes(flat: Flat) -> Iterator[str]:
    users = ports.FIXED | (ports.WITH_METRICS if flat.get("metrics.enabled") else {})
    defaults = schema.defaults()

    def changed(key: str) -> bool:
        section, name = key.split(".")
        return bool(flat[key] != defaults[section][name])

    # Defaults claim their ports first, so that a clash is blamed on the key the user wrote.
    for key in sorted((key for key in flat if schema.READERS[key] is formats.port), key=changed):
        # haproxy and an API server have no address in common, so they can have one port.
        if {users.setdefault(flat[key], key), key} not in ({key}, {"api.port", "api.backend_port"}):
            yield f"{key}: {flat[key]} is also {users[flat[key]]}. Give each a port of its own."


def _node_port(flat: Flat) -> Iterator[str]:
    has_dex = flat.get("dex.connectors") or flat.get("dex.static_users")
    if not has_dex or "dex.node_port" not in flat or "api.extra_args" not in flat:
        return
    allowed = flags.last(flat["api.extra_args"], "service-node-port-range") or _NODE_PORT_RANGE
    bounds = re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})", allowed)
    if bounds and not int(bounds[1]) <= flat["dex.node_port"] <= int(bounds[2]):
        yield f"dex.node_port: {flat['dex.node_port']} is not a NodePort. Choose from {allowed}."


def _dex_client(flat: Flat) -> Iterator[str]:
    for index, client in enumerate(flat.get("dex.clients", ())):
        if client["id"] == flat.get("dex.client_id"):
            yield f"dex.clients[{index}]: its id is dex.client_id, which Saltern adds. Use another."


def _dns_loops(flat: Flat) -> Iterator[str]:
    zones, domain = flat.get("coredns.zones", {}), flat.get("kubernetes.dns_domain")
    if domain in zones:
        yield f"coredns.zones.{domain}: is kubernetes.dns_domain, which CoreDNS serves itself."
    if (services := _ranges(flat).get(_SERVICES)) and services.num_addresses > DNS_INDEX:
        own = host_port(str(services[DNS_INDEX]), 53)
        lists = {f"coredns.zones.{name}": servers for name, servers in zones.items()}
        for key, servers in {
            "coredns.upstreams": flat.get("coredns.upstreams", ()),
            **lists,
        }.items():
            if own in servers:
                yield f"{key}: {services[DNS_INDEX]} is CoreDNS's own Service. Use another."


def _flannel_in_etcd(flat: Flat) -> Iterator[str]:
    consent = "flannel.give_every_node_full_etcd_access"
    if flat.get("flannel.subnet_manager") != "etcd":
        return
    if flat.get("cni.plugin") == "none":
        yield "flannel.subnet_manager: 'etcd' needs flannel, but cni.plugin is 'none'. Remove one."
    elif flat.get(consent) is False:
        yield (
            "flannel.subnet_manager: 'etcd' lets every node read and write all of etcd, Secrets "
            f"included. Use 'kubernetes', or accept that with {consent}: true."
        )


def _etcd_members(flat: Flat, nodes: Nodes) -> Iterator[str]:
    wanted = flat.get("etcd.members")
    named = any(ETCD in node.roles for node in nodes.values())
    if wanted and not named and 0 < len(nodes) < wanted:
        yield f"etcd.members: {wanted} is more than the {len(nodes)} nodes. Lower it, or add nodes."


def _lifetimes(flat: Flat) -> Iterator[str]:
    renew, days, ca = (
        flat.get(f"certificates.{name}") for name in ("renew_days", "days", "authority_days")
    )
    if renew and days and renew >= days:
        yield (
            f"certificates.renew_days: {renew} would renew certificates on every update. "
            f"Make it less than certificates.days, {days}."
        )
    if days and ca and days > ca:
        yield (
            f"certificates.days: {days} would outlast the CA. "
            f"Make it at most certificates.authority_days, {ca}."
        )


def _fence_hook(flat: Flat) -> Iterator[str]:
    if flat.get("heal.enabled") and flat.get("hooks.fence") == []:
        yield "hooks.fence: is required with heal.enabled. Name a state that switches a node off."


def _salt_repository(flat: Flat) -> Iterator[str]:
    pair = ("user_data.salt_repository", "user_data.salt_repository_key")
    for given, needed in (pair, pair[::-1]):
        if flat.get(given) and needed in flat and not flat[needed]:
            yield f"{needed}: is required with {given}. Set both, or neither."
