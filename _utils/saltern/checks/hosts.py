"""Reasons not to put anything on a host, all found before any host is touched."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from saltern import components
from saltern.checks import findings, kubelets
from saltern.common import paths, versions
from saltern.common.errors import Refused
from saltern.common.model import ETCD, Node, Settings, addresses_in_use, is_dual_stack
from saltern.common.wording import listed
from saltern.components import keepalived
from saltern.components.host import platforms
from saltern.components.spec import Machine
from saltern.observe.observation import Host
from saltern.observe.state import ObservedState
from saltern.record.state import State

_OR_UNMANAGED = "or give a new cluster containerd.managed: false."


def require_fit(
    observed: ObservedState,
    nodes: Iterable[Node],
    settings: Settings,
    adopted: Callable[[Node], Collection[str]] = lambda node: (),
) -> None:
    """`adopted` gives the components that are to displace what the host runs."""
    problems = [
        f"{node.name} {problem}"
        for node in nodes
        for problem in _problems(observed, node, settings, adopted(node))
    ]
    if problems:
        reason = "\n  ".join(
            ["some hosts are not fit for their roles:", *findings.capped(problems)]
        )
        advice = "Fix that, then run the same command again."
        if not observed.state.nodes and any(it.etcd_data for it in observed.hosts.values()):
            advice += (
                " To adopt a kubeadm cluster, start from the pillar that `saltern.discover` prints."
            )
        raise Refused(reason, advice)


def machine(observed: ObservedState, node: Node) -> Machine:
    """Describe a host that has passed `require_fit`."""
    found = observed.hosts[node.name].machine(node.address)
    assert found
    return found


def with_machines(observed: ObservedState, state: State, rebuilt: Iterable[Node]) -> State:
    """A reinstalled host may have another system, processor or MTU."""
    entries = {
        node.name: replace(state.nodes[node.name], machine=machine(observed, node))
        for node in rebuilt
    }
    return replace(state, nodes={**state.nodes, **entries})


def _problems(
    observed: ObservedState, node: Node, settings: Settings, adopted: Collection[str]
) -> Iterator[str]:
    host, known = observed.hosts[node.name], platforms()
    owner = host.owner["cluster"] if host.owner and not observed.is_ours(node.name) else None
    if other := observed.elsewhere.get(node.name) or owner:
        yield (
            f"belongs to another cluster, {other}. A minion belongs to one cluster, "
            "and a cluster cannot be renamed."
        )
        return
    is_too_old = _is_too_old(host) and not observed.is_ours(node.name)
    if host.os not in known["systems"] or not host.systemd or is_too_old:
        system = f"{host.os} {host.release}".strip() + ("" if host.systemd else " without systemd")
        supported = (f"{name} {each['oldest']}" for name, each in known["systems"].items())
        yield f"runs {system}. Saltern supports {listed(supported)} or later, with systemd."
        return
    if host.cpu not in known["architectures"]:
        yield f"has a {host.cpu} processor. Saltern supports amd64 and arm64."
    etcd = settings["etcd"]["version"]
    if (
        ETCD in node.roles
        and host.cpu == "aarch64"
        and versions.minor(etcd) < versions.ETCD_ON_ARM_SINCE
    ):
        yield f"has an arm64 processor, on which etcd {etcd} does not start. Use 3.5 or later."
    if node.runs_kubelet:
        yield from kubelets.problems(observed, node, settings)
    yield from _network(host, node, settings)
    limit = observed.pillar.options["preflight"]["max_clock_skew"]
    if host.clock_skew > limit:
        yield f"has a clock {host.clock_skew:.0f} s off the master's. The limit is {limit} s."
    wanted = components.names_for(node, settings)
    present = {*host.components, *adopted}.intersection(wanted)
    own_ports = {port for name in present for port in components.ALL[name].ports(node, settings)}
    for name in wanted:
        if name not in present:
            yield from _obstacles(host, node, name, settings, own_ports)


def _network(host: Host, node: Node, settings: Settings) -> Iterator[str]:
    addresses = addresses_in_use(node, settings)
    for address in (each for each in addresses if each not in host.addresses):
        yield f"does not have the address {address}. It has {listed(host.addresses)}."
    virtual_ip, found = settings["api"]["virtual_ip"], host.machine(node.address)
    if is_dual_stack(settings) and node.runs_kubelet and found:
        interfaces = {*filter(None, map(found.interface_for, addresses))}
        if not node.second_address:
            yield "has one address in the pillar, and dual stack needs one of each family."
        elif len(interfaces) > 1 and settings["cni"]["plugin"] == "flannel":
            yield f"has its addresses on {listed(interfaces)}, and flannel needs both on one."
    if (
        keepalived.KEEPALIVED.runs_on(node, settings)
        and found
        and not found.interface_for(virtual_ip)
    ):
        yield (
            f"is not on the network of api.virtual_ip, {virtual_ip}, and could not hold it. "
            f"It is on {listed(host.networks)}."
        )


def _is_too_old(host: Host) -> bool:
    """A rolling release, such as Debian testing, has no number."""
    oldest = platforms()["systems"].get(host.os, {}).get("oldest", "0")
    own, least = ([*map(int, re.findall(r"\d+", each))] for each in (host.release, oldest))
    return bool(own) and own < least


def _obstacles(
    host: Host, node: Node, component: str, settings: Settings, own_ports: set[int]
) -> Iterator[str]:
    if (unit := components.own_units().get(component)) in host.installed:
        yield f"has a unit {unit}.service that Saltern did not install."
    elif component == "etcd" and host.etcd_data:
        yield f"has data in {paths.ETCD_DATA} of an etcd that Saltern did not install."
    elif component == "haproxy" and host.foreign_haproxy:
        yield "has a haproxy that is configured for something else."
    elif component == "containerd" and host.foreign_containerd_package:
        yield (
            f"has the package {host.foreign_containerd_package}, which apt would remove, with all "
            f"that depends on it. Remove it yourself, {_OR_UNMANAGED}"
        )
    elif component == "containerd" and host.foreign_containerd_config:
        yield (
            f"has a {paths.CONTAINERD_CONFIG} of its own. Move its settings to containerd.config "
            f"and delete it, {_OR_UNMANAGED}"
        )
    else:
        taken = set(host.listening) - own_ports
        for port in sorted(taken.intersection(components.ALL[component].ports(node, settings))):
            yield f"has port {port} in use, and {components.label(component)} needs it."
