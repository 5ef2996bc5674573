"""The lab's network: a bridge in a namespace of its own, with no link to the machine's."""

import sys
from collections.abc import Sequence
from pathlib import Path

from saltern.common.errors import SalternError
from saltern_lab import layout
from saltern_lab.cgroups import Group
from saltern_lab.layout import DATA, STATE
from saltern_lab.options import Options
from saltern_lab.programs import call, detach

ETC_HOSTS = STATE / "etc-hosts"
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

    @property
    def subnet(self) -> layout.Subnet:
        return Options.load().subnet

    @property
    def gateway(self) -> str:
        return self.subnet.gateway

    def require(self) -> None:
        if not self.is_up:
            raise SalternError("The lab is not up. Start it with `saltern lab up`.")

    def create(self) -> None:
        ETC_HOSTS.write_text(layout.etc_hosts(self.subnet))
        holder = self._holder.command("unshare", "--net", "setsid", "--fork", "sleep", "infinity")
        detach(holder, STATE / "network.log")
        gateways = (f"{subnet.gateway}/{subnet.length}" for subnet in Options.load().subnets)
        call(*self.command("sh", DATA / "bridge.sh", *gateways))

    def serve(self, directory: Path, log: Path) -> None:
        server = (sys.executable, "-m", "http.server", "--bind", self.gateway)
        self.start([*server, "--directory", directory, "80"], log)

    def start(self, argv: Sequence[str | Path], log: Path, etc_hosts: Path = ETC_HOSTS) -> None:
        """Leave a server running at the gateway's address, until the lab goes down."""
        detach(self.command("setsid", "--fork", *argv, etc_hosts=etc_hosts), log)

    def unplug(self, port: str) -> None:
        # The kernel deletes the port by itself some time after its host has powered off.
        call(*self.command("sh", "-c", 'ip link delete "$0" || ! ip link show "$0"', port))

    def command(self, *argv: str | Path, etc_hosts: Path = ETC_HOSTS) -> list[str]:
        """`argv`, run at the gateway's address, with this machine's files and the lab's names."""
        return self._guests.command(
            *("nsenter", f"--target={self.pid}", "--net", "unshare", "--mount"),
            *("sh", "-c", WITH_ETC_HOSTS, etc_hosts, *argv),
        )
