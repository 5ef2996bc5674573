"""Reasons not to put anything on a host, all found before any host is touched."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from saltern import components, paths
from saltern.components.host import platforms
from saltern.components.spec import Machine
from saltern.errors import Refused
from saltern.model import Node, Settings
from saltern.observe.state import ObservedState
from saltern.record.state import State
from saltern.wording import listed

_PROBLEMS_SHOWN = 10


def require_fit(observed: ObservedState, nodes: Iterable[Node], settings: Settings) -> None:
    problems = [
        f"{node.name} {problem}"
        for node in nodes
        for problem in _problems(observed, node, settings)
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"... and {len(problems) - _PROBLEMS_SHOWN} more."]
    if problems:
        reason = "\n  ".join(["some hosts are not fit for their roles:", *problems])
        raise Refused(reason, "Fix that, then run the same command again.")


def machine(observed: ObservedState, node: Node) -> Machine:
    """Of a host that `require_fit` has passed."""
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
    limit = observed.pillar.options["preflight"]["max_clock_skew"]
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
    if (unit := components.own_units().get(component)) in host.installed:
        yield f"has a unit {unit}.service that Saltern did not install."
    elif component == "etcd" and host.etcd_data:
        yield f"has data in {paths.ETCD_DATA} of an etcd that Saltern did not install."
    elif component == "haproxy" and host.foreign_haproxy:
        yield "has a haproxy that is configured for something else."
    else:
        for port in sorted(
            set(components.ALL[component].ports(node, settings)) & set(host.listening)
        ):
            yield f"has port {port} in use, and {components.label(component)} needs it."
