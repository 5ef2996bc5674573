"""What one component of one node should be, and what its builder may look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Any

from saltern.common import overlay, paths, versions
from saltern.common.flags import Section
from saltern.common.model import Cluster, Node, Settings, addresses_in_use
from saltern.common.pki import Identity, Keyring


@dataclass(frozen=True)
class File:
    text: str = field(repr=False)
    mode: str = "0644"
    secret: bool = False


def secret_file(text: str, mode: str = "0600") -> File:
    return File(text, mode, secret=True)


def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A frozen dataclass's fields, from JSON."""
    return {key: tuple(item) if isinstance(item, list) else item for key, item in fields.items()}


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # `sha256=HEX`, or the URL of a checksum file
    path: str  # the file itself, or the directory that an archive is unpacked into
    programs: tuple[str, ...]
    archive: bool = False
    strip: int = 0
    proxied: tuple[str, ...] = ()  # URLs to fetch first. `url` and `checksum` name the copies.


@dataclass(frozen=True)
class Spec:
    """Node states put exactly this in place, so two equal specs never cause a restart."""

    files: Mapping[str, File] = field(default_factory=dict)
    identities: Mapping[str, Identity] = field(default_factory=dict)
    unit: str | None = None
    version: str | None = None
    downloads: tuple[Download, ...] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)  # whatever else its SLS reads
    shown: Mapping[str, str] = field(default_factory=dict)  # what plans quote when it changes


def changes_minor(old: Spec, new: Spec) -> bool:
    before, after = old.version, new.version
    return bool(before and after and versions.minor(before) != versions.minor(after))


@dataclass(frozen=True)
class Assignment:
    """A spec as a node was given it. The node stamps `revision` once it passes its health gate."""

    spec: Spec
    settings_id: str
    certificates: Mapping[str, str]
    revision: str

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Assignment":
        spec = data["spec"]
        typed = {
            "files": {path: File(**file) for path, file in spec["files"].items()},
            "identities": {
                name: Identity(**with_tuples(identity))
                for name, identity in spec["identities"].items()
            },
            "downloads": tuple(Download(**with_tuples(download)) for download in spec["downloads"]),
        }
        return cls(**{**data, "spec": Spec(**{**spec, **typed})})

    def from_other_ca(self, keyring: Keyring) -> list[str]:
        """The names of its certificates that the CA which now signs has not issued."""
        return [
            name
            for name, certificate in self.certificates.items()
            if not keyring.authorities[self.spec.identities[name].authority].has_issued(certificate)
        ]

    def as_pillar(self, component: str) -> dict[str, Any]:
        spec = self.spec
        files = {path: {**vars(file)} for path, file in spec.files.items()}
        for name, certificate in self.certificates.items():
            files[paths.certificate(component, name)] = vars(File(certificate))
        keys = [paths.key(component, name) for name in spec.identities]
        programs = [program for download in spec.downloads for program in download.programs]
        return {
            **spec.inputs,
            "name": component,
            "folder": paths.directory(component),
            "revision": self.revision,
            "unit": spec.unit,
            "files": files,
            "key_files": keys,
            "authority": paths.certificate(component, "ca"),
            "downloads": [{**vars(download)} for download in spec.downloads],
            "binaries": {program.rpartition("/")[2]: program for program in programs},
            "stamped": [*files, *keys, *(programs if component == "host" else [])],
        }


@dataclass(frozen=True)
class Machine:
    """The little that a node may say about itself. None of it grants anything."""

    os: str
    arch: str
    mtu: int
    resolv_conf: str
    ra_interfaces: tuple[str, ...] = ()  # with a default route from IPv6 router advertisements
    has_huge_nr_open: bool = False  # so that "infinity" is a limit of a billion open files
    networks: Mapping[str, str] = field(default_factory=dict)  # each with its interface

    def interface_for(self, address: str) -> str | None:
        """The interface whose network contains that address."""
        found = [each for each in map(ip_network, self.networks) if ip_address(address) in each]
        narrowest = max(found, key=lambda network: network.prefixlen, default=None)
        return self.networks.get(str(narrowest))


@dataclass(frozen=True)
class Topology:
    """Who talks to whom, worked out once for the whole cluster."""

    etcd_members: tuple[Node, ...]
    api_servers: tuple[Node, ...]
    mtu: int
    admins: tuple[Node, ...]
    # While the client port changes, members listen on the old one too.
    old_etcd_ports: frozenset[int] = frozenset()


@dataclass(frozen=True)
class RenderContext:
    cluster: Cluster
    cluster_id: str
    node: Node
    machine: Machine
    topology: Topology
    keyring: Keyring

    @property
    def settings(self) -> Settings:
        return self.cluster.settings

    @property
    def addresses(self) -> list[str]:
        return addresses_in_use(self.node, self.settings)

    @property
    def has_metrics(self) -> bool:
        return bool(self.settings["metrics"]["enabled"])

    @property
    def metrics_address(self) -> str:
        return self.node.address if self.has_metrics else self.loopback

    @property
    def loopback(self) -> str:
        return "::1" if ":" in self.node.address else "127.0.0.1"

    @property
    def api_name(self) -> str | None:
        """To verify in place of `loopback`, which kubeadm's API servers have no certificate for."""
        return "kubernetes.default.svc" if self.keyring.is_adopted else None

    def section(self, name: str) -> Section:
        """A daemon's settings, with those of this node's pool."""
        return overlay.section(self.settings, name, self.node.pool)

    def ca(self, name: str) -> File:
        return File(self.keyring.bundle(name))

    def ca_with_signers(self) -> File:
        """For those who accept what was issued for a CertificateSigningRequest."""
        return File(self.keyring.bundle("kubernetes") + self.keyring.signers)
