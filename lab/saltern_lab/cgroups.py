"""Control groups own every process of the lab.

Namespaces, mounts and links last only as long as those processes, so ending a group leaves nothing.
"""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError

JOIN_AND_RUN = 'mkdir -p "$0" && echo $$ > "$0/cgroup.procs" && exec "$@"'
PATIENCE = 60


@dataclass(frozen=True)
class Group:
    path: Path

    def __truediv__(self, name: str) -> "Group":
        return Group(self.path / name)

    def command(self, *argv: str | Path) -> list[str]:
        """`argv`, run inside this group, which is made if need be."""
        return ["/bin/sh", "-c", JOIN_AND_RUN, str(self.path), *map(str, argv)]

    @property
    def pids(self) -> list[int]:
        return [int(pid) for pid in self._read("cgroup.procs").split()]

    def cpu_seconds(self, *units: str) -> float:
        """What these systemd services, anywhere below this group, have used so far."""
        found = (Group(path) for unit in units for path in self.path.rglob(f"{unit}.service"))
        return sum(int(group._read("cpu.stat").split()[1]) for group in found) / 1e6

    @property
    def is_populated(self) -> bool:
        return "populated 1" in self._read("cgroup.events")

    @property
    def is_frozen(self) -> bool:
        return "frozen 1" in self._read("cgroup.events")

    def set_frozen(self, frozen: bool) -> None:
        def settled() -> None:
            if self.is_frozen != frozen:
                raise NotYet("it has not")

        (self.path / "cgroup.freeze").write_text(str(int(frozen)))
        change = "freeze" if frozen else "thaw"
        until(Deadline(PATIENCE), f"{self.path.name} to {change}", settled, interval=0.02)

    def remove(self) -> None:
        """Kill every process in and below this group, and delete it."""

        def attempt() -> None:
            with suppress(FileNotFoundError):
                (self.path / "cgroup.kill").write_text("1")
            for directory, _, _ in os.walk(self.path, topdown=False):
                try:
                    Path(directory).rmdir()
                except OSError as error:
                    raise NotYet(str(error)) from error

        until(Deadline(PATIENCE), f"the processes of {self.path} to end", attempt, interval=0.05)

    def _read(self, name: str) -> str:
        try:
            return (self.path / name).read_text()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):
                return ""
            raise


def lab_group(mounts: Path = Path("/proc/self/mounts")) -> Group:
    """The lab's own group, on a hybrid or a v2-only machine."""
    for line in mounts.read_text().splitlines():
        _, mount_point, filesystem, *_ = line.split()
        if filesystem == "cgroup2" and mount_point.startswith("/sys/fs/cgroup"):
            return Group(Path(mount_point) / "saltern-lab")
    raise SalternError("The lab needs cgroup v2, at /sys/fs/cgroup or /sys/fs/cgroup/unified.")
