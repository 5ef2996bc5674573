"""What a flow needs to know about this host. Looking changes nothing."""

import json
import re
import shutil
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltern.common import paths
from saltern.common.errors import NewerFormat
from saltern.node.host import packages, stamps, units


def gather(components: Mapping[str, str | None]) -> dict[str, Any]:
    """`components` are those to look for, each with its unit if it has one."""
    systemd = Path("/run/systemd/system").is_dir()
    present = [name for name in components if _is_present(name)]
    try:
        found, too_new = {name: stamps.read(Path(paths.STAMPS), name) for name in present}, ""
        belongs_to = owner()
    except NewerFormat as error:
        found, too_new, belongs_to = {}, error.reason, None
    return {
        "time": time.time(),
        "boot_id": boot_id(),
        "hostname": socket.gethostname(),
        "systemd": systemd,
        "disks": {directory: _disk(Path(directory)) for directory in paths.GROWING},
        "binaries": sorted(map(str, Path(paths.BINARIES).glob("*/*/"))),
        "cgroup_v2": Path("/sys/fs/cgroup/cgroup.controllers").exists(),
        "swap": len(lines(Path("/proc/swaps"))) > 1,
        "owner": belongs_to,
        "too_new": too_new,
        **units.overview(list(filter(None, components.values())) if systemd else []),
        "etcd_data": has_etcd_data(),
        "generation": max(
            map(int, filter(str.isdecimal, lines(Path(paths.GENERATION)))), default=0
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


def _is_present(component: str) -> bool:
    """A directory with only keys does not count: flows make those in advance."""
    directory = Path(paths.directory(component))
    if not directory.is_dir():
        return False
    names = [path.name for path in directory.iterdir()]
    return not names or not all(name.endswith((".key", ".key.next")) for name in names)


def _disk(directory: Path) -> dict[str, int]:
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    return {"device": existing.stat().st_dev, "free": shutil.disk_usage(existing).free}


def has_etcd_data() -> bool:
    logs = Path(paths.ETCD_DATA).rglob("*.wal")
    return any(not log.is_relative_to(paths.RESTORE) for log in logs)


def etcd_urls() -> list[str]:
    """Where this host's own etcd takes clients, whatever the master's record says."""
    return re.findall(r'--advertise-client-urls=([^"]+)', "".join(lines(Path(paths.unit("etcd")))))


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
    config = lines(Path(paths.HAPROXY_CONFIG))
    proxies = any(line.split()[:1] in (["frontend"], ["listen"]) for line in config)
    return proxies and not any(paths.directory("haproxy") in line for line in config)


def _foreign_containerd() -> dict[str, Any]:
    """A file with nothing but comments holds nothing to lose."""
    known, path = packages.known(), Path(paths.CONTAINERD_CONFIG)
    has_settings = any(line.partition("#")[0].strip() for line in lines(path))
    return {
        "foreign_containerd_config": has_settings and not packages.is_as_shipped(known, path),
        "foreign_containerd_package": packages.in_place_of(known, ("containerd", "runc")),
    }


def lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []
