"""Where each pinned binary comes from, and where it goes."""

from saltern import paths
from saltern.components.spec import Download, RenderContext


def kubernetes(context: RenderContext, program: str) -> Download:
    version = context.settings["kubernetes"]["version"]
    upstream = f"dl.k8s.io/release/v{version}/bin/linux/{context.machine.arch}/{program}"
    path = f"{paths.BINARIES}/kubernetes/{version}/{program}"
    return Download(*_source(context, upstream, f"{upstream}.sha256"), path, (path,))


def etcd(context: RenderContext) -> Download:
    version = context.settings["etcd"]["version"]
    release = f"github.com/etcd-io/etcd/releases/download/v{version}"
    upstream = f"{release}/etcd-v{version}-linux-{context.machine.arch}.tar.gz"
    directory = paths.etcd_programs(version)
    programs = (f"{directory}/etcd", f"{directory}/etcdctl")
    source = _source(context, upstream, f"{release}/SHA256SUMS")
    return Download(*source, directory, programs, archive=True, strip=1)


def cni_plugins(context: RenderContext) -> Download:
    version = context.settings["cni"]["version"]
    upstream = (
        f"github.com/containernetworking/plugins/releases/download/v{version}"
        f"/cni-plugins-linux-{context.machine.arch}-v{version}.tgz"
    )
    directory = f"{paths.BINARIES}/cni/{version}"
    programs = tuple(
        f"{directory}/{name}" for name in ("bridge", "host-local", "loopback", "portmap")
    )
    return Download(
        *_source(context, upstream, f"{upstream}.sha256"), directory, programs, archive=True
    )


def _source(context: RenderContext, upstream: str, checksum_file: str) -> tuple[str, str]:
    downloads = context.cluster.options["downloads"]
    base = f"{downloads['mirror']}/" if downloads["mirror"] else "https://"
    pinned = downloads["checksums"].get(upstream)
    return base + upstream, f"sha256={pinned}" if pinned else base + checksum_file
