"""Reasons not to put anything on a host, all found before any host is touched."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from saltern import components, paths
from saltern.components import control_plane, pod_host
from saltern.components.host import platforms
from saltern.components.spec import Machine
from saltern.errors import Refused
from saltern.model import ADMIN, Node, Settings, dex_enabled
from saltern.observe.state import ObservedState
from saltern.record.state import State
from saltern.record.store import Lost
from saltern.wording import listed

_PROBLEMS_SHOWN = 10


def strays(observed: ObservedState) -> list[str]:
    """The hosts of a cluster by this name, if none of them is the record's."""
    if any(map(observed.is_ours, observed.hosts)):
        return []
    owners = {name: host.owner["cluster"] for name, host in observed.hosts.items() if host.owner}
    return [name for name, cluster in owners.items() if cluster == observed.state.name]


def require_record(observed: ObservedState) -> None:
    if running := strays(observed):
        raise Lost(
            f"a cluster named {observed.state.name} is running on {listed(running)}, "
            "but this master has no record of it."
        )


def require_fit(observed: ObservedState, nodes: Iterable[Node], settings: Settings) -> None:
    problems = [f"{node.name} {it}" for node in nodes for it in _problems(observed, node, settings)]
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"... and {len(problems) - _PROBLEMS_SHOWN} more."]
    if problems:
        reason = "\n  ".join(["some hosts are not fit for their roles:", *problems])
        raise Refused(reason, "Mend that, then run the same command again.")


def machine(observed: ObservedState, node: Node) -> Machine:
    """Of a host that `require_fit` has passed."""
    host = observed.hosts[node.name]
    arch = platforms()["architectures"][host.cpu]
    return Machine(host.os, arch, host.addresses[node.address], host.resolv_conf)


def with_machines(observed: ObservedState, state: State, rebuilt: Iterable[Node]) -> State:
    """A reinstalled host may have another system, processor or MTU."""
    entries = {
        it.name: replace(state.nodes[it.name], machine=machine(observed, it)) for it in rebuilt
    }
    return replace(state, nodes={**state.nodes, **entries})


def _problems(observed: ObservedState, node: Node, settings: Settings) -> Iterator[str]:
    host, known = observed.hosts[node.name], platforms()
    owner = host.owner["cluster"] if host.owner and not observed.is_ours(node.name) else None
    if other := observed.elsewhere.get(node.name) or owner:
        yield (
            f"belongs to another cluster, {other}. A minion belongs to one cluster, "
            "and a cluster cannot be renamed."
        )
        return
    if host.os not in known["systems"] or not host.systemd:
        system = host.os if host.systemd else f"{host.os} without systemd"
        yield f"runs {system}. Saltern supports {listed(known['systems'])}, with systemd."
        return
    if host.cpu not in known["architectures"]:
        yield f"has a {host.cpu} processor. Saltern supports amd64 and arm64."
    if node.address not in host.addresses:
        yield f"does not have the address {node.address}. It has {listed(host.addresses)}."
    limit = observed.pillar.settings["preflight"]["max_clock_skew"]
    if host.clock_skew > limit:
        yield f"has a clock {host.clock_skew:.0f} s off the master's. The limit is {limit} s."
    for name in components.names_for(node, settings):
        if name not in host.components:
            yield from _obstacles(observed, node, name, settings)


def _obstacles(
    observed: ObservedState, node: Node, component: str, settings: Settings
) -> Iterator[str]:
    host = observed.hosts[node.name]
    if component == "kubelet" and host.swap:
        yield "has swap on, and a kubelet does not start then. Turn it off, in /etc/fstab too."
    if component == "kubelet" and not host.nameservers:
        yield f"has no nameserver in {host.resolv_conf}, and CoreDNS does not start without one."
    if component in components.OWN_UNITS and components.label(component) in host.installed:
        yield f"has a unit {components.label(component)}.service that Saltern did not install."
    elif component == "etcd" and host.etcd_data:
        yield f"has data in {paths.ETCD_DATA} of an etcd that Saltern did not install."
    elif component == "haproxy" and host.foreign_haproxy:
        yield "has a haproxy that is configured for something else."
    else:
        for port in sorted(set(_ports(node, component, settings)) & set(host.listening)):
            yield f"has port {port} in use, and {components.label(component)} needs it."


def _ports(node: Node, component: str, settings: Settings) -> list[int]:
    fronts_dex = ADMIN in node.roles and dex_enabled(settings)
    return {
        "etcd": [settings["etcd"]["client_port"], settings["etcd"]["peer_port"]],
        "apiserver": [settings["api"]["backend_port"]],
        "haproxy": [settings["api"]["port"], *[settings["dex"]["node_port"]] * fronts_dex],
        "controller_manager": [control_plane.CONTROLLER_MANAGER_PORT],
        "scheduler": [control_plane.SCHEDULER_PORT],
        "kubelet": [pod_host.KUBELET_HEALTH_PORT, pod_host.KUBELET_PORT],
        "kube_proxy": [pod_host.PROXY_METRICS_PORT, pod_host.PROXY_HEALTH_PORT],
    }.get(component, [])
