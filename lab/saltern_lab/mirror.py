"""A download mirror in upstream's layout: `https://HOST/PATH` is the file `HOST/PATH`."""

import hashlib
import os
import platform
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from saltern.common.errors import SalternError
from saltern_lab import artifacts, software
from saltern_lab.images.oci import ARCHITECTURES
from saltern_lab.layout import DATA
from saltern_lab.options import Options
from saltern_lab.programs import call

CNI_VERSION = "1.1.1"
CONTAINERD_SUITE = "forky"
CONTAINERD_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr")
RUNC_WRAPPER = DATA / "every-host/usr/local/sbin/runc"


def files() -> Path:
    arch = ARCHITECTURES[platform.machine()]

    def build(root: Path) -> None:
        for version in artifacts.KUBERNETES_VERSIONS:
            add_kubernetes(root, version, arch, artifacts.kubernetes_bin(version))
        for version in artifacts.ETCD_SUITES:
            add_etcd(root, version, arch, artifacts.etcd_bin(version))
        add_cni_plugins(root, CNI_VERSION, arch, software.cni_plugins())

    versions = (artifacts.KUBERNETES_VERSIONS, artifacts.ETCD_SUITES, CNI_VERSION)
    return artifacts.cached(artifacts.entry_name("mirror", arch, versions), build)


def runtime_files() -> Path:
    """containerd and runc, which only a lab that asks for them has to fetch."""
    arch = ARCHITECTURES[platform.machine()]
    containerd, runc = containerd_version(), runc_version()

    def build(root: Path) -> None:
        with tempfile.TemporaryDirectory() as programs:
            for name in CONTAINERD_PROGRAMS:
                shutil.copy(_containerd_tree() / "usr/bin" / name, programs)
            Path(programs).chmod(0o755)
            add_containerd(root, containerd, arch, Path(programs))
        add_runc(root, runc, arch, RUNC_WRAPPER)

    name = artifacts.entry_name("mirror-runtime", arch, containerd, runc, RUNC_WRAPPER.read_text())
    return artifacts.cached(name, build)


def helm_files() -> Path:
    """helm, which only a lab that asks for it has to fetch."""
    arch = ARCHITECTURES[platform.machine()]
    name = f"helm-v{artifacts.HELM_VERSION}-linux-{arch}.tar.gz"

    def build(root: Path) -> None:
        archive = root / "get.helm.sh" / name
        _pack(archive, f"linux-{arch}", artifacts.helm_bin(), checksums=f"{name}.sha256sum")

    return artifacts.cached(artifacts.entry_name("mirror-helm", name), build)


def containerd_version() -> str:
    """That of `CONTAINERD_SUITE`, which is newer than Debian 12's and runs there too."""
    return _version(_containerd_tree(), "usr/bin/containerd")


def runc_version() -> str:
    """The version of the hosts' own runc, which the mirror's wrapper runs."""
    return _version(software.debian(Options.load().debian), "usr/sbin/runc")


def checksums(root: Path) -> dict[str, str]:
    """For `downloads.checksums`: everything under `root`, from the checksum files beside it."""
    found = {}
    for path in sorted(root.rglob("*")):
        if path.name.endswith((".sha256", ".sha256sum", "SHA256SUMS")):
            digest, _, name = path.read_text().strip().partition("  ")
            found[str(path.with_name(name or path.stem).relative_to(root))] = digest
    return found


def publish(files: Path, root: Path) -> None:
    """Link each of `files` into the directory that a lab serves."""

    def link(source: str, target: str) -> None:
        Path(target).unlink(missing_ok=True)
        Path(target).symlink_to(source)

    shutil.copytree(files, root, copy_function=link, dirs_exist_ok=True)


def add_kubernetes(root: Path, version: str, arch: str, programs: Path) -> None:
    directory = root / f"dl.k8s.io/release/v{version}/bin/linux/{arch}"
    directory.mkdir(parents=True)
    for program in programs.iterdir():
        os.link(program, directory / program.name)
        (directory / f"{program.name}.sha256").write_text(_sha256(program))


def add_etcd(root: Path, version: str, arch: str, programs: Path) -> None:
    name = f"etcd-v{version}-linux-{arch}"
    archive = root / f"github.com/etcd-io/etcd/releases/download/v{version}/{name}.tar.gz"
    _pack(archive, name, programs, checksums="SHA256SUMS")


def add_cni_plugins(root: Path, version: str, arch: str, programs: Path) -> None:
    name = f"cni-plugins-linux-{arch}-v{version}.tgz"
    archive = root / f"github.com/containernetworking/plugins/releases/download/v{version}/{name}"
    _pack(archive, ".", programs, checksums=f"{name}.sha256")


def add_containerd(root: Path, version: str, arch: str, programs: Path) -> None:
    name = f"containerd-{version}-linux-{arch}.tar.gz"
    archive = root / f"github.com/containerd/containerd/releases/download/v{version}/{name}"
    _pack(archive, "bin", programs, checksums=f"{name}.sha256sum")


def add_runc(root: Path, version: str, arch: str, program: Path) -> None:
    directory = root / f"github.com/opencontainers/runc/releases/download/v{version}"
    directory.mkdir(parents=True)
    shutil.copyfile(program, directory / f"runc.{arch}")
    (directory / "runc.sha256sum").write_text(f"{_sha256(program)}  runc.{arch}\n")


def _containerd_tree() -> Path:
    return artifacts.debian_packages(CONTAINERD_SUITE, "containerd")


def _version(tree: Path, program: str) -> str:
    """Upstream's number, without what Debian adds to it."""
    answer = call(*artifacts.loader(tree), tree / program, "--version")
    if not (found := re.search(r"\d+\.\d+\.\d+", answer)):
        raise SalternError(f"{tree / program} names no version: {answer}")
    return found[0]


def _pack(archive: Path, directory: str, programs: Path, checksums: str) -> None:
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
        tar.add(programs, directory)
    archive.with_name(checksums).write_text(f"{_sha256(archive)}  {archive.name}\n")


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
