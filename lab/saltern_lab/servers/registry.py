"""A private registry, Distribution, with TLS from a CA of its own and a login."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timezone

import yaml

from saltern.common import pki
from saltern.common.model import host_port
from saltern_lab import layout
from saltern_lab.images import layers, oci
from saltern_lab.lab import Lab
from saltern_lab.network import Network
from saltern_lab.programs import call
from saltern_lab.servers import daemons

PORT = 5000
USERNAME = "puller"
DIRECTORY = layout.STATE / "registry"
LOG = DIRECTORY / "log"
CA = DIRECTORY / "trust" / "ca.crt"  # alone there, since skopeo reads the whole directory
PASSWORD = DIRECTORY / "password"
VALID_DAYS = 30


@dataclass(frozen=True)
class Registry:
    ca: str
    password: str = field(repr=False)
    username: str = USERNAME
    name: str = f"{layout.REGISTRY_NAME}:{PORT}"
    proxied_name: str = f"{layout.PROXIED_REGISTRY_NAME}:{PORT}"
    """The same server, by the name that only the proxy resolves."""

    @property
    def image(self) -> str:
        return f"{self.name}/private/busybox:1"

    @property
    def proxied_image(self) -> str:
        return f"{self.proxied_name}/private/busybox:1"

    def log(self) -> str:
        return LOG.read_text(errors="replace")


def start_registry(lab: Lab) -> Registry:
    """Start it unless it runs. It holds one image, whose layer no host has."""
    network = lab.network
    if daemons.is_listening(network, PORT):
        return Registry(CA.read_text(), PASSWORD.read_text())
    CA.parent.mkdir(parents=True, exist_ok=True)
    registry = Registry(_make_certificates(), _make_login())
    config = DIRECTORY / "config.yml"
    config.write_text(yaml.safe_dump(_config(network.gateway)))
    network.start([*daemons.program("docker-registry"), "serve", config], LOG)
    daemons.await_port(network, PORT, LOG)
    _push_busybox(network, registry)
    return registry


def _make_certificates() -> str:
    now, key = datetime.now(timezone.utc), pki.new_private_key()
    ca = pki.CA.create("CA of the lab's registry", now, VALID_DAYS)
    names = (layout.REGISTRY_NAME, layout.PROXIED_REGISTRY_NAME)
    identity = pki.Identity("registry", layout.REGISTRY_NAME, hosts=names, client=False)
    certificate = ca.issue(identity, pki.public_key_of(key), now, VALID_DAYS)
    (DIRECTORY / "server.crt").write_text(certificate)
    (DIRECTORY / "server.key").write_text(key)
    CA.write_text(ca.certificate)
    return ca.certificate


def _make_login() -> str:
    password = secrets.token_urlsafe(18)
    PASSWORD.write_text(password)
    call(*daemons.program("htpasswd"), "-Bci", DIRECTORY / "htpasswd", USERNAME, input=password)
    return password


def _config(address: str) -> dict[str, object]:
    return {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": f"{DIRECTORY}/storage"}},
        "auth": {"htpasswd": {"realm": "lab", "path": f"{DIRECTORY}/htpasswd"}},
        "http": {
            "addr": host_port(address, PORT),
            "tls": {"certificate": f"{DIRECTORY}/server.crt", "key": f"{DIRECTORY}/server.key"},
        },
    }


def _push_busybox(network: Network, registry: Registry) -> None:
    archive = DIRECTORY / "busybox.tar"
    # One more file gives the layer a digest that is in no host's store.
    layer = oci.tar({**layers.busybox(), "etc/origin": oci.File(b"private registry\n")})
    oci.write_archive(archive, registry.image, [layer], {"Cmd": ["sh"]})
    push = network.command(
        # Without the machine's proxy settings, and with skopeo's own files kept in the lab.
        *("env", "-i", f"HOME={DIRECTORY}", *daemons.program("skopeo")),
        *("--insecure-policy", f"--tmpdir={DIRECTORY}", "copy", f"--dest-cert-dir={CA.parent}"),
        f"--dest-creds={registry.username}:{registry.password}",
        *(f"oci-archive:{archive}", f"docker://{registry.image}"),
    )
    call(*push)
