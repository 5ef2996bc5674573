"""Real programs from Debian and conda-forge, fetched once into a cache. Needs no root."""

import asyncio
import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import rattler
from rattler import exceptions as conda_errors

from saltern.common.errors import SalternError
from saltern_lab.programs import CONTAINED, call

ETCD_SUITES = {"3.4.23": "bookworm", "3.5.16": "trixie"}
KUBERNETES_VERSIONS = ("1.33.4", "1.34.3")
KUBERNETES_PROGRAMS = (
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kube-proxy",
    "kubectl",
)
HELM_VERSION = "4.2.0"
DOWNLOAD_TIMEOUT = 1800
_REQUEST_TIMEOUT = 300


def cache_dir() -> Path:
    if chosen := os.environ.get("SALTERN_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "saltern"


def entry_name(label: str, *inputs: object) -> str:
    """A name for a cache entry that changes whenever what it is made from does."""
    return f"{label}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The directory `name`, which `build` fills the first time. It is either whole or absent."""
    entry = cache_dir() / name
    if entry.exists():
        return entry
    attempts = cache_dir() / "partial" / name
    attempts.parent.mkdir(parents=True, exist_ok=True)
    with attempts.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            # A new directory each time: a killed attempt's children may still be writing.
            partial = attempts / secrets.token_hex(4)
            partial.mkdir(parents=True)
            partial.chmod(0o755)
            try:
                build(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(attempts, ignore_errors=True)
    return entry


def etcd_bin(version: str) -> Path:
    """A directory with etcd, etcdctl and, from 3.5, etcdutl."""
    if version not in ETCD_SUITES:
        raise SalternError(f"The lab has etcd {' and '.join(ETCD_SUITES)}, not {version}.")

    def build(directory: Path) -> None:
        tree = debian_packages(ETCD_SUITES[version], "etcd-server", "etcd-client")
        for program in (tree / "usr/bin").glob("etcd*"):
            os.link(program, directory / program.name)
        found = call(directory / "etcd", "--version").splitlines()[0].split()[-1]
        if found != version:
            raise SalternError(f"Debian {ETCD_SUITES[version]} has etcd {found}, not {version}.")

    return cached(f"etcd-{version}", build)


def kubernetes_bin(version: str) -> Path:
    """A directory with each of `KUBERNETES_PROGRAMS`."""

    def build(directory: Path) -> None:
        for program in KUBERNETES_PROGRAMS:
            os.link(kubernetes_program(version, program), directory / program)

    return cached(f"kubernetes-{version}", build)


def kubernetes_program(version: str, name: str) -> Path:
    specs = (f"kubernetes-{part}=={version}" for part in ("server", "node", "client"))
    return (conda_packages(*specs) / "bin" / name).resolve()


def helm_bin() -> Path:
    def build(directory: Path) -> None:
        os.link(conda_packages(f"kubernetes-helm=={HELM_VERSION}") / "bin/helm", directory / "helm")

    return cached(f"helm-{HELM_VERSION}", build)


def debian_packages(suite: str, *names: str) -> Path:
    """A tree with these packages and their dependencies unpacked. None of their scripts is run."""

    def build(tree: Path) -> None:
        mmdebstrap(suite, tree, "--variant=extract", f"--include={','.join(names)}")

    return cached(entry_name(f"debian-{suite}", *sorted(names)), build)


def loader(tree: Path) -> tuple[str | Path, ...]:
    """A prefix that runs a Debian tree's programs with the tree's libraries, not this machine's."""
    program = next(chain(tree.glob("lib/*/ld-linux*"), tree.glob("usr/lib/*/ld-linux*")))
    directories = f"{program.parent}:{tree / 'usr/lib' / program.parent.name}"
    return program, "--inhibit-cache", "--library-path", directories


def mmdebstrap(suite: str, tree: Path, *options: str) -> None:
    # Ubuntu 22.04's keyring can verify bookworm but not trixie; bookworm's can verify both.
    if suite != "bookworm":
        keys = debian_packages("bookworm", "debian-archive-keyring") / "etc/apt/trusted.gpg.d"
        options = (*options, f"--keyring={keys}")
    # Whether an archive may be a past snapshot is this machine's choice, as for its own apt.
    if policy := call("apt-config", "dump", "Acquire::Check-Valid-Until").strip():
        options = (*options, f"--aptopt={policy}")
    mode = "root" if os.geteuid() == 0 else "chrootless"
    # Only an installation mounts anything, and its mounts must not outlive an interruption.
    private = () if "--variant=extract" in options else CONTAINED
    call(*private, "mmdebstrap", f"--mode={mode}", *options, suite, tree, timeout=DOWNLOAD_TIMEOUT)


def conda_packages(*specs: str) -> Path:
    """A prefix with these conda-forge packages and their dependencies."""
    name = entry_name("conda", *sorted(specs))

    async def install(prefix: Path) -> None:
        downloads = prefix / ".downloads"
        # Rattler's own client waits for ever on a connection that has stalled.
        client = rattler.Client.default_client(timeout=_REQUEST_TIMEOUT)
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_dir() / "conda-index", client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads, client=client, show_progress=False
        )
        shutil.rmtree(downloads)

    def build(prefix: Path) -> None:
        try:
            asyncio.run(install(prefix))
        except (
            conda_errors.GatewayError,
            conda_errors.InstallerError,
            conda_errors.SolverError,
        ) as error:
            raise SalternError(f"Could not fetch {', '.join(specs)}: {error}") from error

    return cached(name, build)
