"""What cloud-init needs to turn a blank host into a minion of this master. It holds no secret."""

import ipaddress
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import Cluster, Node, Settings
from saltern.config import values
from saltern.config.ranges import Network

_REPOSITORY_KEY = "/etc/apt/keyrings/saltern-salt.asc"
_part = values.choice("user-data", "network")


@dataclass(frozen=True)
class MasterIdentity:
    """The Salt master: its options, its key's SHA-256 fingerprint, and its host's addresses."""

    options: Mapping[str, Any]
    fingerprint: str
    addresses: Collection[str]


def key_file(options: Mapping[str, Any]) -> str:
    """The public key that a master with these options shows to minions."""
    if options.get("cluster_id"):
        return f"{options['cluster_pki_dir']}/cluster.pub"
    return f"{options['pki_dir']}/master.pub"


def render(cluster: Cluster, name: object, part: object, master: MasterIdentity) -> str:
    """One file's text. `name` and `part` are as Salt read them from the command line."""
    node, settings = _node(cluster, name), cluster.user_data
    if _part("part", part) == "network":
        return _dump(_network(node, settings))
    return "#cloud-config\n" + _dump(_cloud_config(cluster, node, settings, master))


def _node(cluster: Cluster, given: object) -> Node:
    if given is None:
        raise InvalidInput("Name the node by its minion ID: salt-run saltern.user_data NODE")
    name = str(given)
    # Salt reads both 007 and 7 as the number 7.
    padded = isinstance(given, int) and any(
        other != name == other.lstrip("0") for other in cluster.nodes
    )
    if padded or isinstance(given, bool) or not isinstance(given, str | int):
        raise InvalidInput(
            f"Salt read the node's name as {values.show(given)}. Quote it twice, as in \"'007'\"."
        )
    if name not in cluster.nodes:
        close = values.nearest(name, cluster.nodes)
        raise Refused(
            f"cluster {cluster.name} has no node {values.show(name)}.",
            (f"Did you mean '{close}'? " if close else "")
            + "A new host needs its address under `nodes` in the pillar first.",
        )
    return cluster.nodes[name]


def _cloud_config(
    cluster: Cluster, node: Node, settings: Settings, master: MasterIdentity
) -> dict[str, Any]:
    # Not cloud-init's `salt_minion`, which configures the minion only after its package has
    # started it: by then it may have trusted any master that answers to the name `salt`.
    files = {
        "/etc/salt/minion.d/saltern.conf": _dump(_minion(cluster, node, settings, master)),
        "/etc/systemd/journald.conf.d/saltern.conf": (
            f"[Journal]\nSystemMaxUse={settings['journal_size']}\n"
        ),
        **_apt_files(settings),
    }
    document: dict[str, Any] = {"hostname": node.node_name.partition(".")[0]}
    if "." in node.node_name:
        document["fqdn"] = node.node_name
    document["manage_etc_hosts"] = "localhost"
    if settings["ssh_keys"]:
        document["ssh_authorized_keys"] = settings["ssh_keys"]
    return document | {
        "write_files": [{"path": path, "content": text} for path, text in files.items()],
        "packages": ["salt-minion"],
        "runcmd": [
            ["systemctl", "restart", "systemd-journald"],
            ["systemctl", "enable", "salt-minion"],
            ["systemctl", "restart", "salt-minion"],
        ],
    }


def _minion(
    cluster: Cluster, node: Node, settings: Settings, master: MasterIdentity
) -> dict[str, Any]:
    if not master.fingerprint:
        raise Refused(
            f"the master has no public key at {key_file(master.options)}.",
            "Start salt-master, which makes one, and run this as the master's user.",
        )
    address = settings["master"] or _master_address(cluster, master)
    minion = {
        "id": node.name,
        "master": address,
        "master_port": int(master.options["ret_port"]),
        "master_finger": master.fingerprint,
        "transport": master.options["transport"],
    }
    named = not address.replace(".", "").isdigit()
    if ":" in address or (named and ":" in node.address):
        minion["ipv6"] = True
    return minion


def _master_address(cluster: Cluster, master: MasterIdentity) -> str:
    """Only an address that nodes are known to reach: the admin node need not be the master."""
    own = [node.address for node in cluster.nodes.values() if node.address in master.addresses]
    for candidate in (master.options["interface"], *own):
        try:
            address = ipaddress.ip_address(str(candidate).strip("[]"))
        except ValueError:
            continue
        if not (address.is_unspecified or address.is_loopback):
            return str(address)
    raise Refused(
        "the master's address is not known, since it runs on none of the nodes.",
        "In the pillar, set user_data.master to the name or address at which hosts reach it.",
    )


def _apt_files(settings: Settings) -> dict[str, str]:
    files = {}
    if settings["salt_repository"]:
        files[_REPOSITORY_KEY] = settings["salt_repository_key"]
        files["/etc/apt/sources.list.d/saltern-salt.list"] = (
            f"deb [signed-by={_REPOSITORY_KEY}] {settings['salt_repository']}\n"
        )
    if version := settings["salt_version"]:
        # A pattern, so that 3006.1 takes a revision such as 3006.1-2, but not 3006.10.
        pattern = f"/^{version.replace('.', '[.]')}([^0-9]|$)/"
        files["/etc/apt/preferences.d/saltern-salt"] = (
            f"Package: salt-*\nPin: version {pattern}\nPin-Priority: 900\n"
        )
    return files


def _network(node: Node, settings: Settings) -> dict[str, Any]:
    links: dict[str, dict[str, Any]] = {}
    for address in node.addresses:
        network, subnet = _subnet(node, address, settings)
        link = links.setdefault(subnet["interface"], {"dhcp4": False, "dhcp6": False})
        link.setdefault("addresses", []).append(f"{address}/{network.prefixlen}")
        if subnet["gateway"]:
            # Spelt out, since older releases of cloud-init cannot read `to: default`.
            everywhere = "0.0.0.0/0" if network.version == 4 else "::/0"
            link.setdefault("routes", []).append({"to": everywhere, "via": subnet["gateway"]})
        for key, given in (("addresses", subnet["nameservers"]), ("search", subnet["search"])):
            if given:
                resolver = link.setdefault("nameservers", {})
                resolver[key] = list(dict.fromkeys([*resolver.get(key, ()), *given]))
    return {"version": 2, "ethernets": links}


def _subnet(node: Node, written: str, settings: Settings) -> tuple[Network, Mapping[str, Any]]:
    address = ipaddress.ip_address(written)
    holding = [
        subnet for subnet in map(ipaddress.ip_network, settings["subnets"]) if address in subnet
    ]
    if not holding:
        raise Refused(
            f"no subnet in user_data.subnets holds {node.name}'s address, {address}.",
            "Add its subnet to the pillar. A host that gets that address by DHCP needs no "
            "network config.",
        )
    network = max(holding, key=lambda subnet: subnet.prefixlen)
    subnet = settings["subnets"][str(network)]
    ends = (network[0], network[-1]) if network.version == 4 and network.prefixlen < 31 else ()
    if address in ends or written == subnet["gateway"]:
        use = "network or broadcast address" if address in ends else "gateway"
        raise Refused(
            f"{node.name}'s address, {address}, is the {use} of {network}.",
            "Correct the node's address, or user_data.subnets.",
        )
    return network, subnet


class _Dumper(yaml.SafeDumper):
    """Writes a file's content as a block, as a person would."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _dump(document: Mapping[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=2 * values.MAX_TEXT)
