"""A cluster as the rest of the library sees it: validated, with every default filled in."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

ADMIN = "admin"
CONTROL_PLANE = "control-plane"
ETCD = "etcd"
WORKER = "worker"
ROLES = (ADMIN, CONTROL_PLANE, ETCD, WORKER)
KUBELET_ROLES = frozenset({CONTROL_PLANE, WORKER})

KUBECTL_ROLES = frozenset({ADMIN, CONTROL_PLANE})
ROLE_LABEL = "node-role.kubernetes.io/"
ZONE_LABEL = "topology.kubernetes.io/zone"
# Why a snapshot was taken, where its name says so.
BEFORE_UPGRADE, BEFORE_RESTORE, SURVIVOR = "before-upgrade", "before-restore", "survivor"
SNAPSHOT_LABELS = (BEFORE_UPGRADE, BEFORE_RESTORE, SURVIVOR)
DNS_INDEX = 10  # in the Service range

# Sections of the `saltern:` pillar, as plain JSON data.
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Node:
    """One host. `name` is its minion ID, and `node_name` its name in Kubernetes."""

    name: str
    address: str
    node_name: str
    roles: frozenset[str] = frozenset()
    zone: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[str, ...] = ()  # as kubectl writes them: key[=value]:Effect
    pool: str | None = None  # its labels and taints are among the node's own
    second_address: str | None = None  # in the other IP family

    @property
    def addresses(self) -> list[str]:
        return [self.address, *filter(None, [self.second_address])]

    @property
    def runs_kubelet(self) -> bool:
        return bool(self.roles & KUBELET_ROLES)


@dataclass(frozen=True)
class Cluster:
    name: str
    nodes: Mapping[str, Node]
    settings: Settings  # what nodes run with: flows record, compare and roll out these
    options: Settings  # what only steers a flow, and so always comes from the pillar
    user_data: Settings = field(default_factory=dict)  # for new hosts
    # What reading the pillar has shown, and its values no longer do.
    obstacles: tuple[str, ...] = field(default=(), compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)
    main_admin: str = ""  # of several, the one whose address users were given

    def with_role(self, role: str) -> list[Node]:
        return [node for _, node in sorted(self.nodes.items()) if role in node.roles]

    @property
    def admin(self) -> Node:
        return self.nodes.get(self.main_admin) or self.with_role(ADMIN)[0]

    @property
    def external_name(self) -> str:
        """The name or address at which users reach the API and Dex."""
        return stable_name(self.settings) or self.admin.address


def is_member_name(name: str) -> bool:
    """Whether a name can stand in etcd's `--initial-cluster`. A member's name is its minion ID."""
    return not re.search(r"[\s,=&;%]", name)


def stable_name(settings: Settings) -> str:
    """The name or address of the API that outlasts any node, if there is one."""
    return str(settings["api"]["external_fqdn"] or settings["api"]["virtual_ip"] or "")


def flannel_uses_etcd(settings: Settings) -> bool:
    flannel = settings["cni"]["plugin"] == "flannel"
    return bool(flannel and settings["flannel"]["subnet_manager"] == "etcd")


def dex_enabled(settings: Settings) -> bool:
    return bool(settings["dex"]["connectors"] or settings["dex"]["static_users"])


def is_cis(settings: Settings) -> bool:
    return bool(settings["profile"] == "cis")


def service_issuer(settings: Settings) -> str:
    """The default issuer of service-account tokens."""
    return f"https://kubernetes.default.svc.{settings['kubernetes']['dns_domain']}"


def service_address(settings: Settings, index: int) -> str:
    """The API's Service takes the first address of the Service range, and DNS the tenth."""
    return str(ipaddress.ip_network(ranges(settings, "service_cidr")[0])[index])


def ranges(settings: Settings, name: str) -> list[str]:
    """The Pods' or the Services' range in each family. Settings have them as flags do: `A,B`."""
    written = settings["kubernetes"][name]
    return written.split(",") if written else []


def node_prefixes(settings: Settings) -> dict[str, int]:
    """By Pod range, the prefix length of each node's subnet."""
    given = settings["kubernetes"]["node_prefix"]
    lengths = given if isinstance(given, list) else [given]
    return dict(zip(ranges(settings, "pod_cidr"), lengths, strict=False))


def is_dual_stack(settings: Settings) -> bool:
    return len(ranges(settings, "service_cidr")) == 2


def addresses_in_use(node: Node, settings: Settings) -> list[str]:
    """The pillar may have a node's second address before the cluster has turned to dual stack."""
    return node.addresses if is_dual_stack(settings) else [node.address]


def family(address_or_range: str) -> int:
    return 6 if ":" in address_or_range else 4


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def https_url(host: str, port: int) -> str:
    return f"https://{host_port(host, port)}"
