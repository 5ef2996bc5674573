"""Where each pinned binary comes from, and where it goes."""

from saltern import paths
from saltern.components.spec import Download, Site


def kubernetes(site: Site, program: str) -> Download:
    version = site.settings["kubernetes"]["version"]
    upstream = f"dl.k8s.io/release/v{version}/bin/linux/{site.machine.arch}/{program}"
    path = f"{paths.BINARIES}/kubernetes/{version}/{program}"
    return Download(*_source(site, upstream, f"{upstream}.sha256"), path, (path,))


def etcd(site: Site) -> Download:
    version = site.settings["etcd"]["version"]
    release = f"github.com/etcd-io/etcd/releases/download/v{version}"
    upstream = f"{release}/etcd-v{version}-linux-{site.machine.arch}.tar.gz"
    folder = paths.etcd_programs(version)
    programs = (f"{folder}/etcd", f"{folder}/etcdctl")
    source = _source(site, upstream, f"{release}/SHA256SUMS")
    return Download(*source, folder, programs, archive=True, strip=1)


def cni_plugins(site: Site) -> Download:
    version = site.settings["cni"]["version"]
    upstream = (
        f"github.com/containernetworking/plugins/releases/download/v{version}"
        f"/cni-plugins-linux-{site.machine.arch}-v{version}.tgz"
    )
    folder = f"{paths.BINARIES}/cni/{version}"
    programs = tuple(f"{folder}/{name}" for name in ("bridge", "host-local", "loopback", "portmap"))
    return Download(*_source(site, upstream, f"{upstream}.sha256"), folder, programs, archive=True)


def _source(site: Site, upstream: str, checksum_file: str) -> tuple[str, str]:
    downloads = site.settings["downloads"]
    base = f"{downloads['mirror']}/" if downloads["mirror"] else "https://"
    pinned = downloads["checksums"].get(upstream)
    return base + upstream, f"sha256={pinned}" if pinned else base + checksum_file
