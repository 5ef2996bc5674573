"""The Pods' and the Services' ranges, and how the nodes' addresses have to fit them."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common.errors import InvalidInput
from saltern.common.model import Node, Settings, family, node_prefixes, ranges
from saltern.config import formats, values
from saltern.config.values import some

Flat = Mapping[str, Any]
Nodes = Mapping[str, Node]
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

PODS, SERVICES = "kubernetes.pod_cidr", "kubernetes.service_cidr"
PREFIX = "kubernetes.node_prefix"
USUAL_PREFIX = {4: 24, 6: 64}  # Kubernetes' own defaults
_prefix = values.integer(1, 126)


def one_of_each_family(key: str, value: object, reader: values.Reader[str]) -> list[str]:
    is_list = isinstance(value, list | tuple) or (isinstance(value, str) and "," in value)
    found = values.names(key, value, reader) if is_list else [reader(key, value)]
    if not found or len(found) != len({*map(family, found)}):
        raise InvalidInput(f"{key}: takes one value, or one of IPv4 and one of IPv6.")
    return found


def read(key: str, value: object) -> str:
    return ",".join(one_of_each_family(key, value, formats.network))


def read_prefixes(key: str, value: object) -> list[int]:
    is_list = value is None or isinstance(value, list | tuple)
    return values.list_of(_prefix)(key, value) if is_list else [_prefix(key, value)]


def with_prefixes(flat: Flat, problems: values.Problems) -> dict[str, Any]:
    """With a prefix for each Pod range: a number for one, and a list for two."""
    rest = {key: value for key, value in flat.items() if key != PREFIX}
    if PODS not in flat or PREFIX not in flat:
        return rest
    given, usual = flat[PREFIX], [USUAL_PREFIX[it.version] for it in networks(flat, PODS)]
    if len(given) > max(len(usual), 1):
        problems.append(f"{PREFIX}: has more numbers than {PODS} has ranges. Give one for each.")
        return rest
    lengths = [*given, *usual[len(given) :]] if usual else [None]
    return {**rest, PREFIX: lengths if lengths[1:] else lengths[0]}


def networks(flat: Flat, key: str) -> list[Network]:
    return [ipaddress.ip_network(each) for each in (flat.get(key) or "").split(",") if each]


def single_stack(settings: Settings) -> Settings:
    """The same settings, with the primary family alone."""
    pod_cidr, node_prefix = next(iter(node_prefixes(settings).items()), (None, None))
    primary = {"pod_cidr": pod_cidr, "node_prefix": node_prefix}
    primary["service_cidr"] = ranges(settings, "service_cidr")[0]
    return {**settings, "kubernetes": {**settings["kubernetes"], **primary}}


def subnet_count(pod_cidr: str, node_prefix: int, subnet_manager: str | None) -> int:
    """How many nodes the Pod range can serve. In etcd, flannel never leases the first subnet."""
    count = 1 << (node_prefix - ipaddress.ip_network(pod_cidr).prefixlen)
    return count - 1 if subnet_manager == "etcd" else count


def problems(flat: Flat, nodes: Nodes) -> Iterator[str]:
    if PODS in flat and not flat[PODS] and flat.get("cni.plugin") == "flannel":
        yield f"{PODS}: has no value, and flannel needs a range. Give it one, or delete it."
    yield from _families(flat, nodes)
    yield from _overlaps(flat, nodes)
    yield from _virtual_ip(flat, nodes)
    lengths = flat.get(PREFIX, [])
    lengths = lengths if isinstance(lengths, list) else [lengths]
    for pods, prefix in zip(networks(flat, PODS), lengths, strict=False):
        yield from _pod_subnets(pods, prefix, flat.get("flannel.subnet_manager"), nodes)
    for services in networks(flat, SERVICES):
        # DNS takes the tenth address, and kube-apiserver allocates from at most 2**20.
        widest, narrowest = services.max_prefixlen - 20, services.max_prefixlen - 4
        if not widest <= services.prefixlen <= narrowest:
            yield f"{SERVICES}: {services} needs a prefix from /{widest} to /{narrowest}."


def _all(flat: Flat) -> list[tuple[str, Network]]:
    return [(key, network) for key in (PODS, SERVICES) for network in networks(flat, key)]


def _families(flat: Flat, nodes: Nodes) -> Iterator[str]:
    holders: dict[int, list[str]] = {}
    for name, node in nodes.items():
        holders.setdefault(family(node.address), []).append(name)
    if len(holders) > 1:
        yield (
            f"nodes: the addresses mix IPv4 ({some(holders[4])}) and IPv6 ({some(holders[6])}). "
            "Use one family. For dual stack, put the same one first on every node."
        )
        return
    given = {key: own for key in (PODS, SERVICES) if (own := networks(flat, key))}
    for key, (first, *second) in given.items():
        for version in holders.keys() - {first.version}:
            advice = f"Put the IPv{version} range first" if second else f"Set an IPv{version} range"
            yield (
                f"{key}: {first} is IPv{first.version}, but the nodes' addresses are "
                f"IPv{version}. {advice}."
            )
    counts = {len(own) for own in given.values()}
    both = [name for name, node in nodes.items() if node.second_address]
    lacking = [name for name, it in nodes.items() if it.runs_kubelet and not it.second_address]
    if counts == {1, 2}:
        key = min(given, key=lambda key: len(given[key]))
        yield f"{key}: has one range, and dual stack needs one of each family. Add the other."
    elif counts == {2} and lacking:
        yield f"nodes: for dual stack, give {some(lacking)} an address in each family."
    elif counts == {1} and both:
        yield (
            f"nodes: a second address, as on {some(both)}, is for dual stack. Give {PODS} and "
            f"{SERVICES} a second range too, or delete it."
        )


def _overlaps(flat: Flat, nodes: Nodes) -> Iterator[str]:
    for pods in networks(flat, PODS):
        for services in filter(pods.overlaps, networks(flat, SERVICES)):
            yield f"{PODS}: {pods} overlaps {SERVICES}, {services}. Move one of them."
    for key, network in _all(flat):
        inside = [
            f"{name} ({address})"
            for name, node in nodes.items()
            for address in node.addresses
            if ipaddress.ip_address(address) in network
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
    for name, network in _all(flat):
        if address in network:
            yield f"{key}: {given} is in {name}, {network}. Choose one on the nodes' network."


def _pod_subnets(pods: Network, prefix: int, manager: str | None, nodes: Nodes) -> Iterator[str]:
    needed = sum(node.runs_kubelet for node in nodes.values())
    shortest = pods.prefixlen + (2 if manager == "etcd" else 0)
    # The controller manager splits an IPv6 range into at most 2**16 subnets.
    longest = 30 if pods.version == 4 else min(126, pods.prefixlen + 16)
    count = subnet_count(str(pods), prefix, manager) if prefix >= pods.prefixlen else 0
    if count < needed:
        yield (
            f"{PODS}: {pods} has room for {count:,} of the /{prefix} subnets that nodes take, "
            f"but {needed:,} nodes run Pods. Widen it, or raise {PREFIX}."
        )
    elif not shortest <= prefix <= longest:
        yield f"{PREFIX}: {prefix} does not suit {pods}. Use {shortest} to {longest}."
