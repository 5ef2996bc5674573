"""What is allowed but unwise, and what may not change once a cluster runs."""

import ipaddress
from collections import Counter
from collections.abc import Iterator

from saltern.common import quorum, versions
from saltern.common.model import (
    ADMIN,
    CONTROL_PLANE,
    ETCD,
    ROLE_LABEL,
    WORKER,
    Cluster,
    Settings,
    node_prefixes,
    stable_name,
)
from saltern.config import addons, conflicts, dex, kubelet, pools, protections
from saltern.config.ranges import subnet_count
from saltern.config.values import show, some

FIXED = (
    ("kubernetes", "pod_cidr"),
    ("kubernetes", "node_prefix"),
    ("kubernetes", "service_cidr"),
    ("kubernetes", "dns_domain"),
    ("containerd", "managed"),
    ("cni", "plugin"),
    ("coredns", "managed"),
    ("flannel", "backend"),
    ("flannel", "port"),
    ("flannel", "wireguard_port"),
    ("flannel", "subnet_manager"),
    ("etcd", "peer_port"),
    ("api", "port"),
    ("api", "backend_port"),
)


def fixed_changes(old_settings: Settings, new_settings: Settings) -> list[str]:
    """A problem for each change that a live cluster cannot take."""
    return [
        f"{section}.{name}: changing {written(old)} to {written(new)} on a live cluster needs a "
        f"migration, which Saltern does not do. Set it back to {written(old)}."
        for section, name in FIXED
        if (old := old_settings[section][name]) != (new := new_settings[section][name])
    ]


def written(fixed: object) -> str:
    """The value of a fixed setting, as the pillar would have it."""
    return "null" if fixed is None else str(fixed) if isinstance(fixed, list) else show(fixed)


def obstacles(cluster: Cluster) -> list[str]:
    """What no bootstrap or update can roll out. It must not keep a dead node from being removed."""
    settings = cluster.settings
    return [
        *cluster.obstacles,
        *_nowhere_for_dns(cluster),
        *conflicts.problems(settings),
        *dex.obstacles(settings),
        *addons.obstacles(cluster),
    ]


def _nowhere_for_dns(cluster: Cluster) -> Iterator[str]:
    hosts = [node for node in cluster.nodes.values() if node.runs_kubelet]
    is_managed = cluster.settings["coredns"]["managed"]
    if is_managed and hosts and all(any(map(_repels_dns, node.taints)) for node in hosts):
        yield (
            "nodes: every node has a taint that CoreDNS does not tolerate, so DNS would run "
            "nowhere. Take the taints off one node, or give it only CriticalAddonsOnly:NoSchedule."
        )


def _repels_dns(taint: str) -> bool:
    pair, _, effect = taint.rpartition(":")
    key = pair.partition("=")[0]
    is_tolerated = (key, effect) == (ROLE_LABEL + CONTROL_PLANE, "NoSchedule")
    return not (is_tolerated or key == "CriticalAddonsOnly" or effect == "PreferNoSchedule")


def warnings(cluster: Cluster) -> list[str]:
    return [
        *cluster.warnings,
        *_etcd(cluster),
        *_nodes(cluster),
        *_unused(cluster.settings),
        *dex.warnings(cluster.settings),
        *protections.warnings(cluster.settings),
        *(
            warning
            for key, section in pools.sections(cluster.settings, "kubelet")
            for warning in kubelet.warnings(key, section)
        ),
        *versions.warnings(cluster.settings),
    ]


def _etcd(cluster: Cluster) -> Iterator[str]:
    members = cluster.with_role(ETCD)
    count, wanted = len(members), cluster.settings["etcd"]["members"]
    if count and wanted and wanted != count:
        yield f"etcd.members: {wanted} is ignored, since the etcd role is on {count} of the nodes."
    if count == 1:
        yield f"nodes: {members[0].name} is the only etcd member. Three would tolerate a failure."
    elif count and count % 2 == 0:
        yield f"nodes: {count} etcd members tolerate no more failures than {count - 1}."
    zones = Counter(node.zone for node in members if node.zone)
    if count >= 3 and len({node.zone for node in cluster.nodes.values() if node.zone}) >= 3:
        for zone, held in zones.items():
            if held > quorum.can_lose(count):
                yield f"nodes: losing zone {zone}, with {held} of {count} members, stops etcd."


def _nodes(cluster: Cluster) -> Iterator[str]:
    nodes = cluster.nodes.values()
    if not cluster.with_role(WORKER):
        yield "nodes: no node has the worker role, so ordinary Pods have nowhere to run."
    if local := [node.name for node in nodes if ipaddress.ip_address(node.address).is_loopback]:
        yield f"nodes: no other host can reach the loopback address of {some(local)}."
    if len(cluster.with_role(ADMIN)) > 1 and not stable_name(cluster.settings):
        yield (
            "nodes: kubeconfigs and logins name only one of the admin nodes. To survive its loss, "
            "set api.virtual_ip, or an api.external_fqdn that leads to them all."
        )
    manager = cluster.settings["flannel"]["subnet_manager"]
    subnets = (subnet_count(*each, manager) for each in node_prefixes(cluster.settings).items())
    if sum(node.runs_kubelet for node in nodes) in subnets:
        yield "kubernetes.pod_cidr: has no subnet left for a new or replacement node."


def _unused(settings: Settings) -> Iterator[str]:
    kube_proxy, proxy = settings["kube_proxy"], settings["proxy"]
    if kube_proxy["mode"] == "none" and (kube_proxy["extra_args"] or kube_proxy["files"]):
        yield "kube_proxy: its flags and files have no effect, since its mode is 'none'."
    if proxy["http"] and not proxy["https"]:
        yield "proxy.https: is not set, so image pulls and https:// downloads go direct."
