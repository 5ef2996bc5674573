"""A kubeadm cluster's ranges, kube-proxy and DNS, as the pillar has them."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from typing import Any

from saltern.common.model import DNS_INDEX, family
from saltern.common.wording import listed
from saltern.config.ranges import USUAL_PREFIX
from saltern.flows.adopt import carried, corefile
from saltern.flows.adopt.live import Live

_PROXY_MODES = {"": "iptables", "iptables": "iptables", "nftables": "nftables"}
_DNS_SELECTOR = {"matchLabels": {"k8s-app": "kube-dns"}}
_SERVICE_RANGE = "10.0.0.0/24"  # kube-apiserver's own default


def one_or_two(values: list[Any]) -> Any:
    return values if values[1:] else next(iter(values), None)


def ranges(live: Live) -> dict[str, Any]:
    """With no podSubnet, the CNI has ranges of its own, and the pillar none."""
    pods = _pod_ranges(live)
    usual = [USUAL_PREFIX[family(cidr)] for cidr in pods]
    sizes = [
        live.flag("controller_manager", f"node-cidr-mask-size-ipv{family(cidr)}")
        or live.flag("controller_manager", "node-cidr-mask-size")
        for cidr in pods
    ]
    prefixes = [int(size or default) for size, default in zip(sizes, usual, strict=True)]
    return {
        "pod_cidr": one_or_two(pods),
        "node_prefix": None if prefixes == usual else one_or_two(prefixes),
        "service_cidr": one_or_two(_service_ranges(live)),
    }


def kube_proxy(live: Live, left_out: list[str]) -> dict[str, Any]:
    if (given := live.cluster["kube_proxy"]) is None:
        return {"mode": "none"}
    if (mode := given.get("mode") or "") not in _PROXY_MODES:
        left_out.append(f"kube-proxy's {mode} mode. Its DaemonSet stays, and is yours.")
        return {"mode": "none"}
    if fields := carried.proxy_fields_without_flag(given):
        left_out.append(f"kube-proxy's {listed(fields, most=20)}.")
    own: dict[str, str | None] = {**carried.proxy_flags(given)}
    # It masquerades every other source, and NetworkPolicies then deny that.
    if (local := given.get("clusterCIDR") or "") != ",".join(_pod_ranges(live)):
        own["cluster-cidr"] = local or None
    return {"mode": _PROXY_MODES[mode], "extra_args": own}


def why_own_dns(live: Live) -> str:
    """Why Saltern's CoreDNS cannot take the place of the cluster's DNS, if it cannot."""
    seen, usual = live.cluster["coredns"], str(ip_network(_service_ranges(live)[0])[DNS_INDEX])
    if seen is None or seen["selector"] != _DNS_SELECTOR:
        return "it is not kubeadm's Deployment kube-system/coredns"
    for minion in live.node_names:
        kubelet = live.described[minion]["kubelet"]
        if kubelet and (servers := carried.cluster_dns(kubelet)) != [usual]:
            return f"Pods on {minion} have it at {listed(servers) or 'no address'}, not at {usual}"
    if others := corefile.read(seen["corefile"]).others:
        return f"its Corefile uses {listed(others, most=9)}"
    return ""


def coredns(live: Live, left_out: list[str]) -> dict[str, Any]:
    seen = live.cluster["coredns"]
    if (why := why_own_dns(live)) or seen is None:
        left_out.append(f"The cluster's DNS stays as it is, and is yours to update: {why}.")
        return {"managed": False}
    own = corefile.read(seen["corefile"])
    left_out.append(
        "CoreDNS gets Saltern's Corefile and Pod template, with its image, replicas, upstreams "
        "and stub zones kept. Its Pods are replaced."
    )
    if dropped := own.dropped(live.cluster["dns_domain"]):
        left_out.append(f"The Corefile's {listed(dropped, most=20)}.")
    kept = {key: seen[key] for key in ("image", "replicas")}
    return {**kept, "upstreams": own.upstreams, "zones": own.zones}


def silenced(live: Live, extra_sans: list[str]) -> Iterator[str]:
    """The addresses of control-plane nodes at which the API will no longer answer."""
    inside = list(map(ip_network, (*_pod_ranges(live), *_service_ranges(live))))
    for minion in live.control_planes:
        others = live.hosts[minion].addresses.keys() - {*live.addresses(minion), *extra_sans}
        found = [
            str(address)
            for address in map(ip_address, others)
            if not (address.is_loopback or address.is_link_local)
            and not any(address in network for network in inside)
        ]
        if found:
            yield (
                f"The API on {minion} stops answering at {listed(found)}. To keep an address, add "
                "it to api.extra_sans."
            )


def _pod_ranges(live: Live) -> list[str]:
    given = live.flag("controller_manager", "cluster-cidr")
    return given.split(",") if given else []


def _service_ranges(live: Live) -> list[str]:
    return (live.flag("apiserver", "service-cluster-ip-range") or _SERVICE_RANGE).split(",")
