"""What a flow needs to know about this host. Looking changes nothing."""

import ipaddress
import json
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from saltern.common import paths
from saltern.common.errors import NewerFormat, SalternError
from saltern.node.host import packages, stamps

_TCP_ESTABLISHED, _TCP_LISTEN = "01", "0A"
_RTF_ADDRCONF = 0x40000
_SYSCTL_PATH = str.maketrans("./", "/.")
_UPSTREAM_RESOLVERS = "/run/systemd/resolve/resolv.conf"


def gather(components: Mapping[str, str | None], sysctls: Sequence[str] = ()) -> dict[str, Any]:
    """`components` are those to look for, each with its unit if it has one."""
    systemd = Path("/run/systemd/system").is_dir()
    units = _units(list(filter(None, components.values()))) if systemd else {}
    present = [name for name in components if Path(paths.directory(name)).is_dir()]
    try:
        found, too_new = {name: stamps.read(Path(paths.STAMPS), name) for name in present}, ""
        belongs_to = owner()
    except NewerFormat as error:
        found, too_new, belongs_to = {}, error.reason, None
    # Pods cannot use systemd-resolved's stub, which listens on the host's loopback.
    resolv_conf = _UPSTREAM_RESOLVERS if Path(_UPSTREAM_RESOLVERS).exists() else "/etc/resolv.conf"
    return {
        "time": time.time(),
        "boot_id": boot_id(),
        "hostname": socket.gethostname(),
        "systemd": systemd,
        "sysctls": {name: _sysctl(name) for name in sysctls},
        "disks": {directory: _disk(Path(directory)) for directory in paths.GROWING},
        "binaries": sorted(map(str, Path(paths.BINARIES).glob("*/*/"))),
        "cgroup_v2": Path("/sys/fs/cgroup/cgroup.controllers").exists(),
        "swap": len(_lines(Path("/proc/swaps"))) > 1,
        "listening": sorted(listening()),
        "resolv_conf": resolv_conf,
        "nameservers": re.findall(r"(?m)^nameserver\s+(\S+)", "\n".join(_lines(Path(resolv_conf)))),
        "owner": belongs_to,
        "too_new": too_new,
        "installed": [name for name, unit in units.items() if unit["LoadState"] == "loaded"],
        "running": [name for name, unit in units.items() if unit["ActiveState"] == "active"],
        "enabled": [name for name, unit in units.items() if unit["UnitFileState"] == "enabled"],
        "etcd_data": has_etcd_data(),
        "generation": max(
            map(int, filter(str.isdecimal, _lines(Path(paths.GENERATION)))), default=0
        ),
        "foreign_haproxy": _foreign_haproxy(),
        **({} if "containerd" in present else _foreign_containerd()),
        "components": present,
        "stamps": {
            name: {"revision": stamp.revision, "drifted": stamp.drifted(), **stamp.digests()}
            for name, stamp in found.items()
            if stamp
        },
    }


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def mtu(interface: str) -> int:
    # An alias such as eth0:1 has its parent's MTU.
    return int(Path("/sys/class/net", interface.partition(":")[0], "mtu").read_text())


def networks(addresses: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, str]:
    """Those on which the host has neighbours, from each interface's entries as Salt gives them."""
    found: dict[str, str] = {}
    for interface, entry in addresses:
        if size := entry.get("netmask") or entry.get("prefixlen"):
            network = ipaddress.ip_network(f"{entry['address']}/{size}", strict=False)
            if network.num_addresses > 1 and not (network.is_loopback or network.is_link_local):
                found.setdefault(str(network), interface.partition(":")[0])
    return found


def ra_interfaces(table: Path = Path("/proc/net/ipv6_route")) -> list[str]:
    """Those on which the kernel has a default route from a router advertisement."""
    routes = (line.split() for line in _lines(table))
    return sorted({row[9] for row in routes if row[1] == "00" and int(row[8], 16) & _RTF_ADDRCONF})


def _sysctl(name: str) -> str | None:
    """None if the kernel lacks it, as when its module is not loaded."""
    return next(iter(_lines(Path("/proc/sys", name.translate(_SYSCTL_PATH)))), None)


def _disk(directory: Path) -> dict[str, int]:
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    return {"device": existing.stat().st_dev, "free": shutil.disk_usage(existing).free}


def _units(names: Sequence[str]) -> dict[str, dict[str, str]]:
    command = ["systemctl", "show", "--property=Id,LoadState,ActiveState,UnitFileState", *names]
    try:
        shown = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except subprocess.SubprocessError as error:
        raise SalternError(f"systemd does not answer: {error}") from error
    blocks = [dict(re.findall(r"(\w+)=(.*)", block)) for block in shown.stdout.split("\n\n")]
    return {name: {"UnitFileState": "", **block} for name, block in zip(names, blocks, strict=True)}


def listening() -> set[int]:
    return {port for state, _, port, _ in _sockets() if state == _TCP_LISTEN}


def has_remote_clients(port: int) -> bool:
    return any(
        (state, own_port) == (_TCP_ESTABLISHED, port) and own != peer
        for state, own, own_port, peer in _sockets()
    )


def _sockets() -> Iterator[tuple[str, str, int, str]]:
    """Each one's state, address, port and peer's address, as the kernel writes them."""
    for table in ("tcp", "tcp6"):
        for row in map(str.split, _lines(Path("/proc/net", table))[1:]):
            (own, port), (peer, _) = row[1].split(":"), row[2].split(":")
            yield row[3], own, int(port, 16), peer


def has_etcd_data() -> bool:
    logs = Path(paths.ETCD_DATA).rglob("*.wal")
    return any(not log.is_relative_to(paths.RESTORE) for log in logs)


def etcd_urls() -> list[str]:
    """Where this host's own etcd takes clients, whatever the master's record says."""
    return re.findall(r'--advertise-client-urls=([^"]+)', "".join(_lines(Path(paths.unit("etcd")))))


def owner() -> dict[str, str] | None:
    """The name and ID of the cluster that this host belongs to."""
    try:
        content = json.loads(Path(paths.OWNER).read_bytes())
        if content["format"] > paths.OWNER_FORMAT:
            raise NewerFormat(paths.OWNER, content["format"], paths.OWNER_FORMAT)
        return {"cluster": str(content["cluster"]), "id": str(content["id"])}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _foreign_haproxy() -> bool:
    """The distribution's own file proxies nothing, and Saltern's names its directory."""
    lines = _lines(Path(paths.HAPROXY_CONFIG))
    proxies = any(line.split()[:1] in (["frontend"], ["listen"]) for line in lines)
    return proxies and not any(paths.directory("haproxy") in line for line in lines)


def _foreign_containerd() -> dict[str, Any]:
    """A file with nothing but comments holds nothing to lose."""
    known, path = packages.known(), Path(paths.CONTAINERD_CONFIG)
    has_settings = any(line.partition("#")[0].strip() for line in _lines(path))
    return {
        "foreign_containerd_config": has_settings and not packages.is_as_shipped(known, path),
        "foreign_containerd_package": packages.in_place_of(known, ("containerd", "runc")),
    }


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []
