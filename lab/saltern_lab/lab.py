"""Bring the lab up and down, and act on its hosts."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError, TimedOut
from saltern.common.wording import listed
from saltern_lab import cgroups, install, layout, master_python, mirror, prerequisites, software
from saltern_lab.host import ROOT_ENVIRONMENT, Host, Stopped
from saltern_lab.layout import MASTER, STATE
from saltern_lab.network import ETC_HOSTS, Network
from saltern_lab.options import Options
from saltern_lab.programs import tail

Argv = Sequence[str | Path]

IDENTITIES = STATE / "identities"
MIRROR = STATE / "mirror"
MIRROR_LOG = STATE / "mirror.log"
MOUNTS = STATE / "mounts.json"
READY = STATE / "ready"
MASTER_PYTHON = STATE / "master-python"
BOOT_TIMEOUT = 240
PUBLISH_PORT = 4505


class Lab:
    """The one lab of this machine. Its state is on disk, so any process may pick it up."""

    def __init__(self) -> None:
        self.hosts = Options.load().hosts
        self._group = cgroups.lab_group()
        self.network = Network(self._group)

    @property
    def is_up(self) -> bool:
        return self.network.is_up and READY.exists()

    def is_running(self, host: str) -> bool:
        """False once the host has been stopped, or has powered itself off."""
        return self._host(host).is_running

    def up(
        self,
        images: Path | None = None,
        report: Callable[[str], object] = lambda step: None,
        *,
        saltern: Path | None = None,
        care: bool = False,
        site: bool = False,
        salt_3006: Sequence[str] = (),
        debian: int = layout.DEBIAN,
        ipv6: bool = False,
        dual_stack: bool = False,
        kubeadm: bool = False,
    ) -> None:
        """Boot every host and wait for its minion. `images` is a directory of image archives.

        With `saltern`, the master installs that checkout, and not this Saltern. Without `care` it
        takes no snapshot and renews nothing unasked, so only the caller changes the cluster. With
        `site`, it runs as `salt` and has work of its own. The hosts in `salt_3006` run that Salt.
        `debian` is the hosts' release. With `ipv6`, they have no IPv4 address but loopback.
        With `dual_stack` they have both families, and `ipv6` makes that one the primary.
        With `kubeadm`, they have what `Kubeadm(lab).build()` needs.
        """
        prerequisites.check()
        options = Options(site, list(salt_3006), care, debian, ipv6, kubeadm, dual_stack)
        if kubeadm and ipv6:
            raise SalternError("The lab's kubeadm cluster has IPv4 as its primary family.")
        if debian not in layout.SUITES:
            releases = " and ".join(map(str, layout.SUITES))
            raise SalternError(f"The lab has Debian {releases}, not {debian}.")
        if wrong := set(salt_3006) - (options.hosts.keys() - {MASTER}):
            others = listed(options.hosts.keys() - {MASTER}, most=9)
            raise SalternError(f"Salt 3006 can run on {others}, not on {listed(wrong)}.")
        self._refuse_if_present()
        report("Preparing Debian, Salt, images and downloads (minutes, the first time)")
        python = master_python.build(saltern)
        archives = [*software.image_archives(images), *(software.static_pods() if kubeadm else ())]
        mounts = {
            "debian": software.debian(debian),
            "salt": software.salt(),
            "images": software.image_store(archives),
            **({"salt-3006": software.salt_3006()} if salt_3006 else {}),
            **({"kubeadm": software.kubeadm()} if kubeadm else {}),
        }
        downloads = mirror.files()
        self._refuse_if_present()
        STATE.mkdir(mode=0o700)
        try:
            options.save()
            self.hosts = options.hosts
            report(f"Booting {', '.join(self.hosts)}")
            MOUNTS.write_text(json.dumps(mounts, default=str))
            master_python.publish(python, MASTER_PYTHON)
            install.make_identities(IDENTITIES, mirror.checksums(downloads))
            self.network.create()
            mirror.publish(downloads, MIRROR)
            self.network.serve(MIRROR, MIRROR_LOG)
            hosts = [self._host(name) for name in self.hosts]
            for host in hosts:
                install.install(host.name, host.disk, IDENTITIES)
                self._power_on(host)
            deadline = Deadline(BOOT_TIMEOUT)
            for host in hosts:
                self._await_systemd(host, deadline)
            self._await_minions(hosts, deadline)
            until(deadline, "the mirror", self._ask_mirror)
            READY.touch()
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        """Remove the lab, or whatever an interrupted one left. The cache stays."""
        prerequisites.require_root()
        READY.unlink(missing_ok=True)
        self._group.remove()
        with suppress(FileNotFoundError):
            shutil.rmtree(STATE)

    def upgrade_saltern(self, saltern: Path | None = None) -> None:
        """Install that checkout, or this Saltern as it is now; run setup; restart the master.

        The record, and the modules that minions have synced, stay as they are.
        """
        self._host(MASTER)
        master_python.publish(master_python.build(saltern), MASTER_PYTHON)
        for command in (["saltern", "setup"], ["systemctl", "restart", "salt-master"]):
            if (done := self.run(MASTER, command)).returncode:
                raise SalternError(f"`{' '.join(command)}` failed:\n{done.stdout}{done.stderr}")
        self.start(MASTER)

    def add_to_mirror(self, files: Path) -> None:
        """Serve and pin `mirror.runtime_files()` or `mirror.helm_files()`."""
        self.network.require()
        mirror.publish(files, MIRROR)
        for pillar in (IDENTITIES / "cluster.sls", self.path(MASTER, install.PILLAR)):
            install.pin(pillar, mirror.checksums(files))

    def add_name(self, name: str, host: str) -> None:
        """Make `name` resolve to the host's address everywhere, also after a wipe."""
        line = f"{self._host(host).address} {name}\n"
        for path in (ETC_HOSTS, *(self._host(other).disk / "etc/hosts" for other in self.hosts)):
            with path.open("a") as file:
                file.write(line)

    def stop(self, host: str) -> None:
        """Cut the host's power."""
        self._host(host).power_off()

    def start(self, host: str) -> None:
        """Boot the host unless it is running, and wait for its minion if the master is up.

        For the master's host, wait until every running minion has found it again.
        """
        machine = self._host(host)
        deadline = Deadline(BOOT_TIMEOUT)
        if not self._settles_running(machine, deadline):
            self._power_on(machine)
            self._await_systemd(machine, deadline)
        if self._is_active(self._host(MASTER), "salt-master"):
            affected = map(self._host, self.hosts) if host == MASTER else [machine]
            minions = [other for other in affected if self._is_active(other, "salt-minion")]
            self._await_minions(minions, deadline)

    def freeze(self, host: str) -> None:
        """Suspend the host's processes. Its kernel still accepts connections, as in a hang."""
        self._host(host).set_frozen(True)

    def thaw(self, host: str) -> None:
        self._host(host).set_frozen(False)

    def wipe(self, host: str) -> None:
        """Reinstall the host under the same name, address and Salt key, and start it."""
        machine = self._host(host)
        machine.erase()
        install.install(host, machine.disk, IDENTITIES)
        self.start(host)

    def exec(self, host: str, argv: Argv) -> NoReturn:
        """Replace this process with `argv` on the host."""
        command = self._host(host).command(argv)
        terminal = {"TERM": os.environ["TERM"]} if "TERM" in os.environ else {}
        # Python ignores these two, and the command would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execve(command[0], command, ROOT_ENVIRONMENT | terminal)

    def popen(self, host: str, argv: Argv, **options: Any) -> "subprocess.Popen[Any]":
        """Start `argv` on the host. `env` adds to root's environment."""
        environment = {**ROOT_ENVIRONMENT, **options.pop("env", {})}
        return subprocess.Popen(self._host(host).command(argv), env=environment, **options)

    def run(
        self,
        host: str,
        argv: Argv,
        input: str | None = None,
        timeout: float = 600,
        check: bool = False,
    ) -> "subprocess.CompletedProcess[str]":
        """Like `subprocess.run` on the host, with text captured."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.popen(
            host, argv, **pipes, encoding="utf-8", errors="replace", start_new_session=True
        ) as process:
            try:
                output, errors = process.communicate(input, timeout)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        done = subprocess.CompletedProcess(list(argv), process.returncode, output, errors)
        if check:
            done.check_returncode()
        return done

    def popen_in_network(self, argv: Argv, **options: Any) -> "subprocess.Popen[Any]":
        """Start a program of this machine inside the lab's network. `down` ends it."""
        return subprocess.Popen(self.network.command(*argv), **options)

    def path(self, host: str, path: str | Path) -> Path:
        """Where a running host's file is. An absolute symlink in it leads back to this machine."""
        return Path(f"/proc/{self._host(host).pid}/root") / str(path).lstrip("/")

    def _refuse_if_present(self) -> None:
        if self.is_up:
            raise SalternError("The lab is already up. To start afresh, run `saltern lab down`.")
        if STATE.exists() or self._group.path.exists():
            raise SalternError(
                "Another lab is starting, or was interrupted. To remove it, run `saltern lab down`."
            )

    def _host(self, name: str) -> Host:
        if name not in self.hosts:
            raise SalternError(f"The lab has no host {name!r}. It has {', '.join(self.hosts)}.")
        prerequisites.require_root()
        self.network.require()
        return Host(name, self.hosts[name], self._group, self.network)

    def _power_on(self, host: Host) -> None:
        mounts = {name: Path(path) for name, path in json.loads(MOUNTS.read_text()).items()}
        salt = mounts["salt-3006" if host.name in Options.load().salt_3006 else "salt"]
        shared = {str(software.SALT_PREFIX): salt, "/opt/lab-images": mounts["images"]}
        if "kubeadm" in mounts:
            shared[str(software.KUBEADM_PREFIX)] = mounts["kubeadm"]
        if host.name == MASTER:
            shared[str(master_python.PREFIX)] = MASTER_PYTHON
        host.power_on(mounts["debian"], shared)

    def _ask_mirror(self) -> None:
        if self.run(MASTER, ["curl", "--fail", "--max-time", "10", layout.MIRROR_NAME]).returncode:
            raise NotYet(tail(MIRROR_LOG.read_text()))

    def _is_active(self, host: Host, unit: str) -> bool:
        if not host.is_running or host.is_frozen:
            return False
        return self.run(host.name, ["systemctl", "is-active", unit]).returncode == 0

    def _settles_running(self, host: Host, deadline: Deadline) -> bool:
        """Wait until the host is neither booting nor shutting down, and say if it is up."""

        def settled() -> bool:
            try:
                done = self.run(host.name, ["systemctl", "is-system-running"])
                state = done.stdout.strip()
                # A unit that waits for other hosts, as etcd does, keeps a host "starting".
                if state == "starting" and self._is_active(host, "salt-minion"):
                    return True
            except Stopped:
                return False
            if state not in ("running", "degraded"):
                raise NotYet(tail(done.stdout + done.stderr))
            return True

        return until(deadline, f"{host.name} to boot", settled)

    def _await_systemd(self, host: Host, deadline: Deadline) -> None:
        if not self._settles_running(host, deadline):
            raise SalternError(f"{host.name} did not boot:\n{host.console}")

    def _await_minions(self, hosts: list[Host], deadline: Deadline) -> None:
        silent = {host.name: host for host in hosts}

        def answered() -> None:
            # Starting `salt` is costly, so first look for each minion's connection.
            for host in silent.values():
                if not host.is_connected_to(PUBLISH_PORT):
                    raise NotYet(f"{host.name} is not connected to the master")
            ping = ["salt", "--out=json", "--static", "--list", ",".join(silent), "test.ping"]
            done = self.run(MASTER, ping)
            with suppress(json.JSONDecodeError):
                for name, answer in json.loads(done.stdout).items():
                    if answer is True:
                        del silent[name]
            if silent:
                raise NotYet(tail(done.stdout + done.stderr))

        if not silent:
            return
        try:
            until(deadline, "the Salt minions", answered)
        except TimedOut as error:
            name = next(iter(silent))
            log = self.run(name, ["journalctl", "--unit=salt-*", "--lines=15", "--output=cat"])
            raise TimedOut(f"{error}\nSalt's log on {name} ends:\n{log.stdout}") from error
