"""Refuse an adoption unless the pillar describes the cluster that runs."""

from collections.abc import Iterator, Mapping

from saltern import config
from saltern.checks import inventory
from saltern.common import overlay, versions
from saltern.common.commands import orchestrate, runner
from saltern.common.errors import Refused
from saltern.common.model import ADMIN, CONTROL_PLANE, ETCD, Cluster, Node, Settings
from saltern.common.wording import listed
from saltern.config import advice, values
from saltern.flows.adopt import live as asking
from saltern.flows.adopt import obstacles
from saltern.flows.adopt.live import Live
from saltern.flows.adopt.pillar import Described
from saltern.flows.adopt.takeover import KEY
from saltern.node.host.kubeadm import MANIFESTS
from saltern.observe.fleet import Fleet
from saltern.observe.state import ObservedState


def nodes(observed: ObservedState) -> dict[str, Node]:
    state = observed.state
    if problems := config.obstacles(observed.pillar):
        raise Refused("\n".join(problems))
    for found in inventory.contradictions(observed, state):
        raise Refused(found.reason, "Put that back in the pillar until every node is adopted.")
    names = state.nodes or [name for name, node in observed.pillar.nodes.items() if node.roles]
    return {name: observed.pillar.nodes[name] for name in sorted(names)}


def is_untouched(observed: ObservedState) -> bool:
    """Whether kubeadm still runs every static Pod and kubelet."""
    held = map(observed.record.assigned, observed.state.nodes)
    return not any(name in each for each in held for name in ("apiserver", "kubelet"))


def looked_at(observed: ObservedState, wanted: Mapping[str, Node], fleet: Fleet) -> Live:
    described = asking.described(fleet, wanted)
    servers = [name for name, node in wanted.items() if CONTROL_PLANE in node.roles]
    if is_untouched(observed) and "apiserver" not in described[servers[0]]["pods"]:
        reason = f"{servers[0]} has no static Pod of kube-apiserver, so there is nothing to adopt."
        raise Refused(reason, "A new cluster starts with:", orchestrate("bootstrap"))
    cluster = asking.cluster(fleet, servers[0])
    minions = {
        node.node_name: name
        for name, node in wanted.items()
        if node.runs_kubelet
        and node.node_name in cluster["nodes"]
        and cluster["nodes"][node.node_name]["address"] == node.address
    }
    if strangers := {name for name, node in wanted.items() if node.runs_kubelet} - {
        *minions.values()
    }:
        raise Refused(
            f"no Node has the node_name and address of {listed(strangers)}.",
            "Correct those. A new host needs `roles: []` until the cluster has been adopted.",
        )
    return Live(cluster, minions, described, {name: observed.hosts[name] for name in wanted})


def require_adoptable(observed: ObservedState, live: Live) -> list[str]:
    """Return what is not carried over."""
    described, written = Described(live), observed.pillar
    if problems := obstacles.of_cluster(live, described.pillar):
        raise Refused("this cluster cannot be adopted as it is.", details=problems)
    found = config.load(described.pillar)
    problems = [
        *_roles(found, written),
        *_settings(found.settings, written.settings),
        *_names(found, written),
        *_dns(found, written),
    ]
    if problems:
        raise Refused(
            "the pillar does not describe the cluster that runs.",
            "This prints one that does:",
            f"{runner('discover')} {live.control_planes[0]}",
            details=problems,
        )
    # Saltern's own haproxy has taken the site's place by the time of a second run.
    return described.left_out if KEY not in observed.state.unfinished else []


def require_same_cluster(observed: ObservedState) -> None:
    """Between two runs, the pillar may put a flag right, but not describe another cluster."""
    old, new = observed.state.settings, observed.pillar.settings
    problems = [
        *config.obstacles(observed.pillar),
        *config.unsafe_changes(old, new, observed.record.keyring.encryption_key),
        *_settings(old, new),
    ]
    if problems:
        raise Refused("the pillar has changed since the adoption began.", details=problems)


def adopted(live: Live, node: Node) -> list[str]:
    """The components that take the place of something on that node."""
    names = ["kubelet", "kube_proxy", *(MANIFESTS if CONTROL_PLANE in node.roles else ())]
    is_balancer = ADMIN in node.roles and live.is_load_balancer(node.name)
    return [*names, "haproxy"] if is_balancer else names


def _roles(found: Cluster, written: Cluster) -> Iterator[str]:
    for role in (CONTROL_PLANE, ETCD):
        holders, named = ([node.name for node in each.with_role(role)] for each in (found, written))
        if holders != named:
            yield f"nodes: give the {role} role to {listed(holders, most=9)}, and to no other node."


def _settings(found: Settings, written: Settings) -> Iterator[str]:
    fixed = [pair for pair in advice.FIXED if pair[0] != "flannel"]
    for section, name in (*fixed, ("etcd", "client_port")):
        if found[section][name] != written[section][name]:
            yield f"{section}.{name}: must be {advice.written(found[section][name])}."
    for section in ("kubernetes", "etcd"):
        running, wanted = (each[section]["version"] for each in (found, written))
        if versions.minor(running) != versions.minor(wanted):
            yield f"{section}.version: the cluster runs {running}. Upgrade it afterwards."
    if written["kube_proxy"]["mode"] not in (mode := found["kube_proxy"]["mode"], "none"):
        yield f"kube_proxy.mode: must be {values.show(mode)}."
    if (accepted := config.token_issuers(found)) != config.token_issuers(written):
        key = "api.extra_args.service-account-issuer"
        yield f"{key}: must be {listed(accepted)}, as in every Pod's token."
    if config.has_own_encryption(found) and not config.has_own_encryption(written):
        yield "api.extra_args.encryption-provider-config: is needed to read what is stored."


def _dns(found: Cluster, written: Cluster) -> Iterator[str]:
    for name in sorted(name for name, node in found.nodes.items() if node.runs_kubelet):
        had, has = (
            overlay.section(each.settings, "kubelet", each.nodes[name].pool)["config"].get(
                "clusterDNS"
            )
            for each in (found, written)
        )
        if had != has:
            yield f"kubelet.config.clusterDNS: must be {had} on {name}."


def _names(found: Cluster, written: Cluster) -> Iterator[str]:
    """Require the names of the API's certificate. Any may be in somebody's kubeconfig."""
    api = written.settings["api"]
    kept = {written.external_name, api["virtual_ip"], *api["extra_sans"], "localhost", "127.0.0.1"}
    kept.update(node.address for node in written.with_role(ADMIN))
    had = {found.settings["api"]["external_fqdn"], *found.settings["api"]["extra_sans"]}
    if lacking := had - kept - {None}:
        yield f"api.extra_sans: lacks {listed(lacking, most=20)}, which the API's certificate has."
