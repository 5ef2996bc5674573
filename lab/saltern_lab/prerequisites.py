"""What the lab asks of this machine."""

import os
import platform
import re
from pathlib import Path

from saltern.common.errors import SalternError
from saltern_lab import programs
from saltern_lab.images.oci import ARCHITECTURES

PACKAGE_OF = {
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "systemd-nspawn": "systemd-container",
    "unshare": "util-linux",
}
OLDEST_KERNEL = (5, 14)  # for cgroup.kill


def require_root() -> None:
    if os.geteuid() != 0:
        raise SalternError("The lab needs root, to make namespaces and control groups. Use sudo.")


def check() -> None:
    """Raise one error that names everything that is missing."""
    require_root()
    problems = []
    if missing := {package for name, package in PACKAGE_OF.items() if not programs.find(name)}:
        problems.append(f"Programs are missing: apt-get install {' '.join(sorted(missing))}")
    if platform.machine() not in ARCHITECTURES:
        problems.append(f"It runs on {' or '.join(ARCHITECTURES)}, not {platform.machine()}.")
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < OLDEST_KERNEL:
        oldest = ".".join(map(str, OLDEST_KERNEL))
        problems.append(f"It needs Linux {oldest} or later, not {platform.release()}.")
    if not Path("/proc/sys/net/bridge").exists():
        problems.append("Its hosts cannot load kernel modules: modprobe br_netfilter")
    if problems:
        raise SalternError("\n  ".join(["The lab cannot run here.", *problems]))
