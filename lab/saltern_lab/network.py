"""The lab's network: a bridge in a namespace of its own, with no link to the machine's."""

import sys
from pathlib import Path

from saltern.errors import SalternError
from saltern_lab.cgroups import Group
from saltern_lab.layout import DATA, GATEWAY, PREFIX_LENGTH, STATE, etc_hosts
from saltern_lab.programs import call, detach

WITH_ETC_HOSTS = 'mount --bind "$0" /etc/hosts && exec "$@"'


class Network:
    def __init__(self, lab: Group) -> None:
        self._holder = lab / "network"
        self._guests = lab / "guests"

    @property
    def is_up(self) -> bool:
        return self._holder.is_populated

    @property
    def pid(self) -> int:
        """The process that keeps the namespace alive."""
        self.require()
        return self._holder.pids[0]

    def require(self) -> None:
        if not self.is_up:
            raise SalternError("The lab is not up. Start it with `saltern lab up`.")

    def create(self) -> None:
        (STATE / "etc-hosts").write_text(etc_hosts())
        holder = self._holder.command("unshare", "--net", "setsid", "--fork", "sleep", "infinity")
        detach(holder, STATE / "network.log")
        call(*self.command("sh", DATA / "bridge.sh", f"{GATEWAY}/{PREFIX_LENGTH}"))

    def serve(self, directory: Path, log: Path) -> None:
        server = (sys.executable, "-m", "http.server", "--bind", GATEWAY, "--directory", directory)
        detach(self.command("setsid", "--fork", *server, "80"), log)

    def unplug(self, port: str) -> None:
        # The kernel deletes the port by itself some time after its host has powered off.
        call(*self.command("sh", "-c", 'ip link delete "$0" || ! ip link show "$0"', port))

    def command(self, *argv: str | Path) -> list[str]:
        """`argv`, run at the gateway's address, with this machine's files and the lab's names."""
        return self._guests.command(
            *("nsenter", f"--target={self.pid}", "--net", "unshare", "--mount"),
            *("sh", "-c", WITH_ETC_HOSTS, STATE / "etc-hosts", *argv),
        )
