"""End what runs in Pods on this host, when no kubelet will."""

import os
import re
from pathlib import Path

from saltern.common import paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.common.wording import listed
from saltern.node.host import programs, units

_CTR = ("ctr", "--namespace", "k8s.io")
_SOCKET = Path("/run/containerd/containerd.sock")
_REMOVERS = (
    ("containers", (*_CTR, "tasks", "delete", "--force")),
    ("containers", (*_CTR, "containers", "delete")),
    ("mounts", ("umount",)),
    ("networks", ("ip", "netns", "delete")),
    ("links", ("ip", "link", "delete")),
)
_LINKS = ("cni0", "flannel.1", "flannel-v6.1", "flannel-wg", "flannel-wg-v6")


def leftovers(deadline: Deadline) -> dict[str, list[str]]:
    found = {
        "containers": _containers(deadline),
        "mounts": mounts_under(paths.KUBELET_DATA),
        "networks": sorted(path.name for path in Path("/run/netns").glob("cni-*")),
        "links": [link for link in _LINKS if Path("/sys/class/net", link).exists()],
    }
    return {kind: names for kind, names in found.items() if names}


def remove(deadline: Deadline) -> None:
    """Succeeds only with nothing left mounted: deleting through a mount would empty a volume."""

    def attempt() -> None:
        left = leftovers(deadline)
        complaints = [
            programs.run(*command, name, timeout=deadline.remaining).stderr
            for kind, command in _REMOVERS
            for name in left.get(kind, ())
        ]
        if left := leftovers(deadline):
            found = "; ".join(f"{kind}: {listed(names)}" for kind, names in left.items())
            raise NotYet(f"{found}\n{''.join(complaints)}")

    until(deadline, "this host's Pods to end", attempt)


def runtime_programs() -> list[str] | None:
    """Saltern's directories on the running containerd's PATH. None if it is not running."""
    pid = units.shown("containerd", "MainPID")
    try:
        environment = os.fsdecode(Path("/proc", pid, "environ").read_bytes())
    except OSError:
        return None
    return re.findall(rf"{paths.BINARIES}/[^:\0]+", environment)


def end_containers(deadline: Deadline) -> None:
    """Their Pods stay, and the kubelet starts them anew once it runs again."""

    def attempt() -> None:
        tasks = programs.run(*_CTR, "tasks", "list", "--quiet", timeout=deadline.remaining)
        if tasks.returncode or tasks.stdout.split():
            programs.run(
                *_CTR,
                "tasks",
                "delete",
                "--force",
                *tasks.stdout.split(),
                timeout=deadline.remaining,
            )
            raise NotYet(tasks.stderr or f"{len(tasks.stdout.split())} are left")

    programs.run("systemctl", "stop", "kubelet", timeout=deadline.remaining)
    until(deadline, "this host's containers to end", attempt)


def mounts_under(directory: str, table: Path = Path("/proc/self/mounts")) -> list[str]:
    """Deepest first. The directory itself may be the operator's own mount, and is not listed."""
    inside = f"{Path(directory).resolve()}/"
    escaped = (line.split(b" ")[1] for line in table.read_bytes().split(b"\n") if line)
    points = (
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
        for field in escaped
    )
    return sorted((point for point in points if point.startswith(inside)), reverse=True)


def _containers(deadline: Deadline) -> list[str]:
    if not _SOCKET.exists():
        return []
    listing = programs.run(*_CTR, "containers", "list", "--quiet", timeout=deadline.remaining)
    if listing.returncode:
        raise SalternError(f"containerd does not list its containers: {listing.stderr.strip()}")
    return listing.stdout.split()
