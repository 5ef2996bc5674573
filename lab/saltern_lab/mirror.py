"""A download mirror in upstream's layout: `https://HOST/PATH` is the file `HOST/PATH`."""

import hashlib
import os
import platform
import tarfile
from pathlib import Path

from saltern_lab import artifacts
from saltern_lab.layout import SUITE

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
CNI_VERSION = "1.1.1"


def files() -> Path:
    arch = ARCHITECTURES[platform.machine()]

    def build(root: Path) -> None:
        for version in artifacts.KUBERNETES_VERSIONS:
            add_kubernetes(root, version, arch, artifacts.kubernetes_bin(version))
        for version in artifacts.ETCD_SUITES:
            add_etcd(root, version, arch, artifacts.etcd_bin(version))
        plugins = artifacts.debian_packages(SUITE, "containernetworking-plugins") / "usr/lib/cni"
        add_cni_plugins(root, CNI_VERSION, arch, plugins)

    versions = (artifacts.KUBERNETES_VERSIONS, artifacts.ETCD_SUITES, CNI_VERSION)
    return artifacts.cached(artifacts.entry_name("mirror", arch, versions), build)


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


def _pack(archive: Path, directory: str, programs: Path, checksums: str) -> None:
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
        tar.add(programs, directory)
    archive.with_name(checksums).write_text(f"{_sha256(archive)}  {archive.name}\n")


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
