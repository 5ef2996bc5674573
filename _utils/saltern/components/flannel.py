"""flannel's network configuration, and the values for its manifest."""

import json
import re
from collections.abc import Sequence
from typing import Any

from saltern.common import images, paths, versions
from saltern.common.model import Cluster, Settings, family, is_dual_stack, node_prefixes, ranges
from saltern.components import render

_FLANNELD = "/opt/bin/flanneld"
_READYZ_SINCE = (0, 28, 9)
# flannel subtracts VXLAN's overhead over IPv4 from the MTU, whatever the family.
_LONGER_IPV6_HEADER = 20
# By backend, what flannel takes off the MTU, and its devices. host-gw has neither.
TUNNELS = {"vxlan": (50, "flannel.1 flannel-v6.1"), "wireguard": (80, "flannel-wg flannel-wg-v6")}
# flanneld and the bridge plugin leave a device that exists at its old MTU.
_SET_MTU = """\
mtu=$(sed 's/.*"MTU": *//; s/[^0-9].*//' /etc/kube-flannel/net-conf.json)
for device in {1} cni0; do
  ip link show dev "$device" >/dev/null 2>&1 || continue
  ip link set dev "$device" mtu $((mtu - {0})) || exit
done"""
_CNI_CONFIG = {
    "name": "flannel",
    "cniVersion": "0.3.1",
    "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": True, "isDefaultGateway": True}},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ],
}


def network(cluster: Cluster, mtu: int) -> dict[str, Any]:
    """flannel's network configuration, for its ConfigMap or for etcd."""
    flannel, prefixes = cluster.settings["flannel"], node_prefixes(cluster.settings)
    cidrs = {family(cidr): cidr for cidr in prefixes}
    config: dict[str, Any] = {"Network": cidrs[4]} if 4 in cidrs else {"EnableIPv4": False}
    if ipv6 := 6 in cidrs:
        config |= {"EnableIPv6": True, "IPv6Network": cidrs[6]}
    if flannel["subnet_manager"] == "etcd":
        [config["SubnetLen"]] = prefixes.values()
    # flannel subtracts its own overhead from the MTU. host-gw has none, and takes no setting.
    mtu = flannel["mtu"] or mtu
    wireguard_ports = {
        {4: "ListenPort", 6: "ListenPortV6"}[version]: port
        for port, version in enumerate(cidrs, start=flannel["wireguard_port"])
    }
    options: dict[str, dict[str, int]] = {
        "vxlan": {"Port": flannel["port"], "MTU": mtu - _LONGER_IPV6_HEADER * ipv6},
        "wireguard": {**wireguard_ports, "MTU": mtu},
        "host-gw": {},
    }
    return {**config, "Backend": {"Type": flannel["backend"], **options[flannel["backend"]]}}


def values(cluster: Cluster, etcd_endpoints: Sequence[str], mtu: int) -> dict[str, Any]:
    settings = cluster.settings
    if settings["cni"]["plugin"] != "flannel":
        return {"enabled": False}
    flannel = settings["flannel"]
    in_etcd = flannel["subnet_manager"] == "etcd"
    text = json.dumps(network(cluster, mtu), sort_keys=True)
    cni_config, tunnel = json.dumps(_CNI_CONFIG), TUNNELS.get(flannel["backend"])
    return {
        "enabled": True,
        "image": images.to_pull(settings, flannel["image"]),
        "cni_image": images.to_pull(settings, flannel["cni_image"]),
        "command": _command(settings),
        "arguments": _arguments(settings, etcd_endpoints if in_etcd else None),
        "healthz_port": flannel["healthz_port"],
        "readiness_path": _readiness(flannel["image"]),
        "network": text,
        "cni_config": cni_config,
        "set_mtu": tunnel and _SET_MTU.format(*tunnel).replace("$", "$$"),
        "digest": render.digest(text, cni_config),
        "cni_binaries_directory": paths.CNI_BINARIES,
        "cni_config_directory": paths.CNI_CONFIG,
        "etcd_directory": paths.directory("flannel") if in_etcd else None,
    }


def _readiness(image: str) -> str:
    """Use /healthz, which every release has, unless the tag shows that there is a /readyz."""
    tag = re.search(r":v?(\d+\.\d+\.\d+)[\w.-]*(?:@|$)", image)
    return "/readyz" if tag and versions.release(tag[1]) >= _READYZ_SINCE else "/healthz"


def _follows_both_addresses(settings: Settings) -> bool:
    flannel = settings["flannel"]
    return is_dual_stack(settings) and not (
        flannel["interface"] or "iface" in flannel["extra_args"]
    )


def _command(settings: Settings) -> list[str]:
    """Left alone, flannel takes any address of the second family that the interface has."""
    if not _follows_both_addresses(settings):
        return [_FLANNELD]
    # The Pod is told the node's two addresses only as one text, `A,B`.
    parts = ("${NODE_IPS%,*}", "${NODE_IPS#*,}")
    own = dict(zip(map(family, ranges(settings, "service_cidr")), parts, strict=True))
    script = f'exec {_FLANNELD} --iface={own[4]} --public-ipv6={own[6]} "$@"'
    return ["sh", "-c", script.replace("$", "$$"), "flanneld"]


def _arguments(settings: Settings, etcd: Sequence[str] | None) -> list[str]:
    flannel = settings["flannel"]
    flags = {"ip-masq": True, "healthz-port": flannel["healthz_port"], "v": flannel["log_level"]}
    if etcd is None:
        flags["kube-subnet-mgr"] = True
    else:
        flags["etcd-endpoints"] = ",".join(sorted(etcd))
        flags["etcd-cafile"] = paths.certificate("flannel", "ca")
        flags["etcd-certfile"] = paths.certificate("flannel", "client")
        flags["etcd-keyfile"] = paths.key("flannel", "client")
    if flannel["interface"]:
        flags["iface"] = flannel["interface"]
    flags.update(flannel["extra_args"])
    # Left alone, flannel takes the default route's interface, which need not be the node's.
    is_chosen = "iface" in flags or _follows_both_addresses(settings)
    from_address = [f"--{flag}=$(NODE_IP)" for flag in ("healthz-ip", *["iface"] * (not is_chosen))]
    return from_address + [
        _argument(flag, value)
        for flag, given in sorted(flags.items())
        for value in (given if isinstance(given, list) else [given])
        if value is not None
    ]


def _argument(flag: str, value: object) -> str:
    """The kubelet expands $(NAME) in a container's arguments, and reads $$ as $."""
    return (f"--{flag}" if value is True else f"--{flag}={value}").replace("$", "$$")
