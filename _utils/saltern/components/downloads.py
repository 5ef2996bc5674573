"""Where each pinned binary comes from, and where it goes."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from saltern.common import paths
from saltern.common.flags import Section
from saltern.components import proxy
from saltern.components.spec import Download, RenderContext


def kubernetes(context: RenderContext, program: str) -> Download:
    version = context.settings["kubernetes"]["version"]
    upstream = f"dl.k8s.io/release/v{version}/bin/linux/{context.machine.arch}/{program}"
    path = f"{paths.BINARIES}/kubernetes/{version}/{program}"
    return _download(context, upstream, f"{upstream}.sha256", path)


def etcd(context: RenderContext) -> Download:
    version = context.settings["etcd"]["version"]
    release = f"github.com/etcd-io/etcd/releases/download/v{version}"
    upstream = f"{release}/etcd-v{version}-linux-{context.machine.arch}.tar.gz"
    directory, programs = paths.etcd_programs(version), ("etcd", "etcdctl")
    return _download(context, upstream, f"{release}/SHA256SUMS", directory, programs, strip=1)


def cni_plugins(context: RenderContext) -> Download:
    version = context.settings["cni"]["version"]
    upstream = (
        f"github.com/containernetworking/plugins/releases/download/v{version}"
        f"/cni-plugins-linux-{context.machine.arch}-v{version}.tgz"
    )
    directory = f"{paths.BINARIES}/cni/{version}"
    programs = ("bridge", "host-local", "loopback", "portmap")
    return _download(context, upstream, f"{upstream}.sha256", directory, programs)


def helm(context: RenderContext) -> Download:
    version = context.settings["helm"]["version"]
    upstream = f"get.helm.sh/helm-v{version}-linux-{context.machine.arch}.tar.gz"
    directory = f"{paths.BINARIES}/helm/{version}"
    return _download(context, upstream, f"{upstream}.sha256sum", directory, ["helm"], strip=1)


def runtime(context: RenderContext, containerd: Section) -> tuple[Download, Download]:
    """containerd and runc."""
    version, runc, arch = containerd["version"], containerd["runc_version"], context.machine.arch
    archive = (
        f"github.com/containerd/containerd/releases/download/v{version}"
        f"/containerd-{version}-linux-{arch}.tar.gz"
    )
    directory = f"{paths.BINARIES}/containerd/{version}"
    programs = ("containerd", "containerd-shim-runc-v2")
    release = f"github.com/opencontainers/runc/releases/download/v{runc}"
    path = f"{paths.BINARIES}/runc/{runc}/runc"
    return (
        _download(context, archive, f"{archive}.sha256sum", directory, programs, strip=1),
        _download(context, f"{release}/runc.{arch}", f"{release}/runc.sha256sum", path),
    )


def _download(
    context: RenderContext,
    upstream: str,
    checksum_file: str,
    path: str,
    in_archive: Sequence[str] = (),
    strip: int = 0,
) -> Download:
    options = context.cluster.options["downloads"]
    base = f"{options['mirror']}/" if options["mirror"] else "https://"
    pinned = options["checksums"].get(upstream)
    urls = (base + upstream, *([] if pinned else [base + checksum_file]))
    proxied = urls if proxy.serves(context.settings, base) else ()
    sources = [f"file://{paths.DOWNLOADS}/{PurePosixPath(url).name}" for url in proxied] or urls
    checksum = f"sha256={pinned}" if pinned else sources[1]
    programs = tuple(f"{path}/{name}" for name in in_archive) or (path,)
    return Download(sources[0], checksum, path, programs, bool(in_archive), strip, proxied)
