"""Rules that span settings.

Each takes the settings by dotted key. One that is wrong by itself is absent, and the rules that
need it are skipped: a mistake is reported once.
"""

import re
from collections.abc import Iterator

from saltern.common import flags, ports
from saltern.common.model import DNS_INDEX, ETCD, host_port
from saltern.config import formats, ranges, schema
from saltern.config.ranges import Flat, Nodes

_NODE_PORT_RANGE = "30000-32767"  # kube-apiserver's own default


def problems(flat: Flat, nodes: Nodes) -> list[str]:
    return [
        *ranges.problems(flat, nodes),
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
    served = ranges.networks(flat, ranges.SERVICES)
    for services in (each for each in served if each.num_addresses > DNS_INDEX):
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
