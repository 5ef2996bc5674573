"""One host: its disk, its power switch and a way in."""

import ipaddress
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from saltern.common.errors import NotYet, SalternError
from saltern_lab.cgroups import Group
from saltern_lab.layout import DATA, STATE
from saltern_lab.network import Network
from saltern_lab.options import Options
from saltern_lab.programs import DIES_WITH_PARENT, SYSTEM_PATH, detach, tail

ROOT_ENVIRONMENT = {
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "LOGNAME": "root",
    "PATH": SYSTEM_PATH,
    "USER": "root",
}
TCP_ESTABLISHED = "01"


class Stopped(SalternError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is stopped. Run `saltern lab start {name}`.")


class Host:
    def __init__(self, name: str, address: str, lab: Group, network: Network) -> None:
        self.name = name
        self.address = address
        self.directory = STATE / "hosts" / name
        self._group = lab / f"host-{name}"
        self._network = network
        self._port = f"to-{name}"

    @property
    def disk(self) -> Path:
        """The host's own layer over the Debian that all share."""
        return self.directory / "upper"

    @property
    def is_running(self) -> bool:
        return self._group.is_populated

    @property
    def is_frozen(self) -> bool:
        return self._group.is_frozen

    @property
    def pid(self) -> int:
        """The host's systemd, as this machine numbers it."""
        for pid in (self._group / "payload" / "init.scope").pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return pid
        if self.is_running:
            raise NotYet(f"{self.name} is booting or shutting down.")
        raise Stopped(self.name)

    @property
    def console(self) -> str:
        return tail((self.directory / "console.log").read_text(errors="replace"))

    def is_connected_to(self, port: int) -> bool:
        name = "tcp6" if ":" in self.address else "tcp"
        table = Path(f"/proc/{self.pid}/net/{name}").read_text()
        return f":{port:04X} {TCP_ESTABLISHED} " in table

    def power_on(self, debian: Path, shared: dict[str, Path]) -> None:
        """Start booting, with each of `shared` mounted read-only at its key."""
        self.power_off()
        mac = "02:00:" + ipaddress.ip_address(self.address).packed[-4:].hex(":")
        subnets = Options.load().subnets
        addresses = " ".join(f"{it.address(self.address)}/{it.length}" for it in subnets)
        binds = [f"--bind-ro={_escaped(source)}:{target}" for target, source in shared.items()]
        boot = self._group.command(
            *("unshare", "--net", "sh", DATA / "plug-in.sh", str(self._network.pid), self._port),
            *(mac, addresses, " ".join(subnet.gateway for subnet in subnets)),
            *("setsid", "--fork", "unshare", "--mount", "--cgroup", "--pid", "--fork"),
            *("--mount-proc", "sh", DATA / "boot.sh"),
            *(self.name, self.directory, debian),
            *binds,
        )
        detach(boot, self.directory / "console.log")

    def power_off(self) -> None:
        """Cut the power. The cable goes first, so that peers hear no goodbye from the kernel."""
        if self._group.path.exists():
            self._network.unplug(self._port)
            self._group.remove()

    def set_frozen(self, frozen: bool) -> None:
        if not self.is_running:
            raise Stopped(self.name)
        self._group.set_frozen(frozen)

    def erase(self) -> None:
        self.power_off()
        with suppress(FileNotFoundError):
            shutil.rmtree(self.directory)

    def command(self, argv: Sequence[str | Path]) -> list[str]:
        """`argv`, run as the host's root. Killing the process that this starts kills it too."""
        if self.is_frozen:
            raise SalternError(f"{self.name} is frozen. Run `saltern lab thaw {self.name}`.")
        return (self._group / "payload" / "lab-exec").command(
            *("nsenter", f"--target={self.pid}", "--mount", "--uts", "--ipc", "--net", "--pid"),
            *("--cgroup", "--root", "--wd", *DIES_WITH_PARENT),
            *("sh", "-c", 'cd && umask 022 && unset OLDPWD && exec "$@"', self.name, *argv),
        )


def _escaped(path: Path) -> str:
    return str(path).replace("\\", "\\\\").replace(":", "\\:")
