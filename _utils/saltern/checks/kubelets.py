"""Reasons why a host could not run Pods with these settings."""

import ipaddress
import re
from collections.abc import Iterator

from saltern.common import overlay, versions
from saltern.common.model import Node, Settings
from saltern.components import pod_host
from saltern.observe.observation import Host
from saltern.observe.state import ObservedState


def problems(observed: ObservedState, node: Node, settings: Settings) -> Iterator[str]:
    """For a running kubelet, this lists only what the new settings would break."""
    host, before = observed.hosts[node.name], observed.state.settings
    known = set(_fatal(host, node, before)) if "kubelet" in host.components else set()
    yield from (problem for problem in _fatal(host, node, settings) if problem not in known)
    if not settings["containerd"]["managed"]:
        is_coming = observed.pillar.options["hooks"]["before_join"] and not host.owner
        if "containerd" not in host.running and not is_coming:
            yield "has no running containerd, and containerd.managed is false. Install it first."
        return
    # A pair of versions that the cluster runs must not hold up the replacement of a node.
    known = set(_runtime(host, node, before)) if observed.state.established else set()
    yield from (problem for problem in _runtime(host, node, settings) if problem not in known)


def _fatal(host: Host, node: Node, settings: Settings) -> Iterator[str]:
    for check in (_swap, _dns, _cgroups):
        yield from check(host, node, settings)


def _swap(host: Host, node: Node, settings: Settings) -> Iterator[str]:
    if host.swap and not pod_host.allows_swap(settings, node):
        yield (
            "has swap on, and a kubelet does not start then. Turn it off, in /etc/fstab too, or "
            "set failSwapOn: false in kubelet.config."
        )


def _dns(host: Host, node: Node, settings: Settings) -> Iterator[str]:
    other_file = pod_host.kubelet_setting(settings, node, "resolv-conf", "resolvConf")
    if settings["coredns"]["upstreams"] or other_file or not settings["coredns"]["managed"]:
        return
    if not host.nameservers:
        yield (
            f"has no nameserver in {host.resolv_conf}, and CoreDNS does not start without one. "
            "Add one, or set coredns.upstreams."
        )
    for server in filter(_is_loopback, host.nameservers):
        yield (
            f"has the nameserver {server} in {host.resolv_conf}, and CoreDNS would forward to "
            "itself. Set coredns.upstreams."
        )


def _is_loopback(server: str) -> bool:
    try:
        address = ipaddress.ip_address(server)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _cgroups(host: Host, node: Node, settings: Settings) -> Iterator[str]:
    version = settings["kubernetes"]["version"]
    allowed = pod_host.kubelet_setting(settings, node, "fail-cgroupv1", "failCgroupV1") == "false"
    if not (host.cgroup_v2 or allowed) and versions.minor(version) >= versions.CGROUP_V2_SINCE:
        yield (
            f"uses cgroup v1, on which a kubelet of {version} does not start. Boot it with "
            "systemd.unified_cgroup_hierarchy=1."
        )


def _runtime(host: Host, node: Node, settings: Settings) -> Iterator[str]:
    packaged = re.search(r"\d+\.\d+\.\d+", host.containerd)
    is_pinned = overlay.section(settings, "containerd", node.pool)["version"]
    if (
        packaged
        and not is_pinned
        and (problem := versions.containerd_problem(settings, packaged[0]))
    ):
        yield f"has the distribution's runtime, and {problem}"
