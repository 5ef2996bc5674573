"""What every host boots from: Debian, Salt and container images. Each is built once and cached."""

import os
import platform
import shutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from saltern.common.errors import SalternError
from saltern_lab import artifacts, images, layout
from saltern_lab.artifacts import DOWNLOAD_TIMEOUT, cached, conda_packages, entry_name, mmdebstrap
from saltern_lab.layout import DATA, DEBIAN, SUITES
from saltern_lab.programs import CONTAINED, call

PACKAGES = (
    "ca-certificates",
    "conntrack",
    "containerd",
    "curl",
    "dbus",
    "haproxy",
    "iproute2",
    "iptables",
    "keepalived",
    "kmod",
    "nftables",
    "procps",
    "python3",
    "runc",
    "systemd",
    "systemd-sysv",
)
DISABLED_UNITS = ("containerd", "haproxy", "keepalived", "nftables")
# These would act on the machine's kernel and disks, or only burn time.
MASKED_UNITS = (
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "proc-sys-fs-binfmt_misc.automount",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
)
SALT_PREFIX = Path("/opt/salt")
KUBEADM_PREFIX = Path("/opt/lab-kubeadm")


def debian(release: int = DEBIAN) -> Path:
    """A root filesystem with the distribution packages that a node needs, none of them started."""
    suite = SUITES[release]

    def build(root: Path) -> None:
        mmdebstrap(suite, root, "--variant=apt", f"--include={','.join(PACKAGES)}")
        call("chroot", root, "systemctl", "disable", *DISABLED_UNITS)
        call("chroot", root, "systemctl", "mask", *MASKED_UNITS)

    return cached(entry_name("root", suite, PACKAGES, DISABLED_UNITS, MASKED_UNITS), build)


def salt() -> Path:
    """A Python with this environment's version of Salt and no Saltern, for `SALT_PREFIX`."""
    return _salt(metadata.version("salt"), ".".join(platform.python_version_tuple()[:2]))


def salt_3006() -> Path:
    """The same for the newest Salt 3006, on the Python that its packages carry."""
    return _salt("3006.*", "3.10")


def cni_plugins() -> Path:
    return artifacts.debian_packages(layout.SUITE, "containernetworking-plugins") / "usr/lib/cni"


def write_launchers(package: str, packages: Path, directory: Path, prefix: Path) -> None:
    """The package's commands, for a Python that hosts have in `prefix`."""
    [installed] = metadata.distributions(name=package, path=[str(packages)])
    for script in installed.entry_points.select(group="console_scripts"):
        launcher = directory / script.name
        launcher.write_text(
            f"#!{prefix}/bin/python3\n"
            f"from {script.module} import {script.attr}\n\n"
            f'if __name__ == "__main__":\n    raise SystemExit({script.attr}())\n'
        )
        launcher.chmod(0o755)


def _salt(version: str, python: str) -> Path:
    def build(prefix: Path) -> None:
        # The machine's own Python may not run on the hosts' Debian. conda-forge's runs anywhere,
        # and takes the same wheels.
        call("cp", "-a", "-T", conda_packages(f"python {python}.*"), prefix)
        library = prefix / "lib" / f"python{python}"
        is_ours = platform.python_version().startswith(f"{python}.")
        builder = sys.executable if is_ours else prefix / "bin/python3"
        call(
            *(sys.executable, "-m", "uv", "pip", "install", "--link-mode=copy"),
            *("--python", builder, "--target", library / "site-packages"),
            f"salt=={version}",
            timeout=DOWNLOAD_TIMEOUT,
        )
        shutil.rmtree(library / "site-packages" / "bin")
        write_launchers("salt", library / "site-packages", prefix / "bin", SALT_PREFIX)
        # Hosts mount this read-only. Some packages ship files that are not meant to compile.
        compile_all = "import compileall, sys; compileall.compile_dir(sys.argv[1], workers=0)"
        call(prefix / "bin/python3", "-I", "-c", compile_all, library, timeout=DOWNLOAD_TIMEOUT)

    return cached(f"salt-{version.removesuffix('.*')}-python{python}", build)


def kubeadm() -> Path:
    """What Kubernetes' own Debian packages install, for `KUBEADM_PREFIX`."""
    version = layout.cluster()["kubernetes"]["version"]

    def build(prefix: Path) -> None:
        shutil.copytree(cni_plugins(), prefix / "cni")
        for name in ("kubeadm", "kubelet", "kubectl"):
            os.link(artifacts.kubernetes_program(version, name), prefix / name)

    return cached(f"kubeadm-{version}", build)


def static_pods() -> list[Path]:
    """An archive of each image that kubeadm's own Pods need, and the lab's do not."""
    kubernetes, etcd = (layout.cluster()[name]["version"] for name in ("kubernetes", "etcd"))
    tags = {artifacts.etcd_bin(etcd) / "etcd": f"{etcd}-0"}
    for name in ("apiserver", "controller-manager", "scheduler", "proxy"):
        tags[artifacts.kubernetes_program(kubernetes, f"kube-{name}")] = f"v{kubernetes}"
    return [
        images.of_program(program, f"registry.k8s.io/{program.name}:{tag}")
        for program, tag in tags.items()
    ]


def image_archives(extra: Path | None) -> list[Path]:
    """The lab's own archives, and after them those in the directory `extra`."""
    if extra is None:
        return images.archives()
    added = sorted(Path(extra).resolve().glob("*.tar"))
    if not added:
        raise SalternError(f"{extra} is not a directory with image archives (*.tar).")
    replaced = {archive.name for archive in added}
    return [archive for archive in images.archives() if archive.name not in replaced] + added


def image_store(archives: Sequence[Path]) -> Path:
    """A containerd root with these archives unpacked. Where image names clash, the last wins."""
    root, script = debian(), DATA / "import-images.sh"
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in archives]

    def build(store: Path) -> None:
        call(*CONTAINED, "unshare", "--net", "sh", script, root, store, *archives, timeout=600)

    return cached(entry_name("image-store", root.name, script.read_text(), stamps), build)
