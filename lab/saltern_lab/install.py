"""Write a new host's disk: what an installer and a Salt bootstrap script would leave on it."""

import secrets
import uuid
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from saltern_lab import layout, master_python, mirror
from saltern_lab.network import ETC_HOSTS
from saltern_lab.options import Options
from saltern_lab.software import SALT_PREFIX

SALT_COMMANDS = ("salt", "salt-call", "salt-cp", "salt-key", "salt-run")
PILLAR = "srv/pillar/cluster.sls"
NO_CARE = "etc/salt/master.d/no-care.conf"
MASTER_KEY = "salt-master"
DEX_PASSWORD_HASH = "$2b$10$M7OfoAWTNX59qnjM2Tny4OzB/i.vlYqegLiITUE/56uo2J/bsAqhi"  # of "password"


def make_identities(directory: Path, checksums: dict[str, str]) -> None:
    """Make what outlasts a wipe: the Salt keys, and the pillar with its secret."""
    for name in (MASTER_KEY, *Options.load().hosts):
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        _write(directory / f"{name}.pem", private.decode(), 0o400)
        _write(directory / f"{name}.pub", public.decode())
    _write(directory / "cluster.sls", yaml.safe_dump(pillar(checksums), sort_keys=False))


def pin(file: Path, checksums: dict[str, str]) -> None:
    """Add to the `downloads.checksums` of a pillar."""
    content = yaml.safe_load(file.read_text())
    content["saltern"].setdefault("downloads", {}).setdefault("checksums", {}).update(checksums)
    file.write_text(yaml.safe_dump(content, sort_keys=False))


def pillar(checksums: dict[str, str]) -> dict[str, object]:
    downloads = {"mirror": f"http://{layout.MIRROR_NAME}", "checksums": checksums}
    if Options.load().kubeadm:
        described = yaml.safe_load((layout.DATA / "kubeadm/cluster.sls").read_text())["saltern"]
        return {
            "saltern": {
                **layout.cluster(*Options.load().subnets),
                **described,
                "downloads": downloads,
            }
        }
    user = {
        "email": "admin@lab.test",
        "username": "admin",
        "hash": DEX_PASSWORD_HASH,
        "groups": ["viewers"],
    }
    client = {
        "id": "lab-app",
        "name": "Lab app",
        "secret": secrets.token_hex(16),
        "redirectURIs": ["http://127.0.0.1:5555/callback"],
    }
    return {
        "saltern": {
            **layout.cluster(*Options.load().subnets),
            "downloads": downloads,
            "api": {"external_fqdn": layout.API_NAME},
            "cni": {"version": mirror.CNI_VERSION},
            "dex": {"static_users": [user], "clients": [client], "groups": {"viewers": ["view"]}},
        }
    }


def install(name: str, disk: Path, identities: Path) -> None:
    options = Options.load()
    _copy_files(layout.DATA / "every-host", disk)
    if options.ipv6:
        _write(disk / "etc/salt/minion.d/ipv6.conf", "ipv6: true\n")
    _write(disk / "etc/hostname", f"{name}\n")
    _write(disk / "etc/hosts", ETC_HOSTS.read_text())
    _write(disk / "etc/machine-id", f"{uuid.uuid4().hex}\n")
    # Nothing answers there, but CoreDNS will not start without a server to forward to.
    _write(disk / "etc/resolv.conf", f"nameserver {options.subnet.gateway}\n")
    _write(disk / "etc/salt/minion_id", f"{name}\n")
    _copy_key(identities, name, disk / "etc/salt/pki/minion/minion")
    prefixes = dict.fromkeys(SALT_COMMANDS, SALT_PREFIX)
    if name == layout.MASTER:
        prefixes |= dict.fromkeys(master_python.COMMANDS, master_python.PREFIX)
    for command, prefix in prefixes.items():
        _link(disk / "usr/local/bin" / command, prefix / "bin" / command)
    _enable(disk, "lab-kernel.service", "sysinit.target")
    _enable(disk, "salt-minion.service", "multi-user.target")
    if name == layout.MASTER:
        _install_master(disk, identities)
    elif options.kubeadm:
        _copy_files(layout.DATA / "kubeadm/runtime", disk)
        _enable(disk, "lab-runtime.service", "multi-user.target")


def _install_master(disk: Path, identities: Path) -> None:
    options = Options.load()
    _copy_files(layout.DATA / "master", disk)
    if not options.care:
        _write(disk / NO_CARE, "saltern_care: false\n")
    if options.site:
        _copy_files(layout.DATA / "site", disk)
    if options.ipv6:
        _write(disk / "etc/salt/master.d/ipv6.conf", "ipv6: true\ninterface: '::'\n")
    _make_directory(disk / "srv/salt")
    _write(disk / PILLAR, (identities / "cluster.sls").read_text())
    pki = disk / "etc/salt/pki/master"
    _copy_key(identities, MASTER_KEY, pki / "master")
    for minion in options.hosts:
        _write(pki / "minions" / minion, (identities / f"{minion}.pub").read_text())
    _enable(disk, "salt-master.service", "multi-user.target")


def _copy_files(tree: Path, disk: Path) -> None:
    # Modes are set here because a wheel does not keep them.
    for source in tree.rglob("*"):
        if source.is_file() and source.suffix != ".pyc":
            text = source.read_text()
            _write(disk / source.relative_to(tree), text, 0o755 if text[:2] == "#!" else 0o644)


def _copy_key(identities: Path, name: str, stem: Path) -> None:
    _write(stem.with_suffix(".pem"), (identities / f"{name}.pem").read_text(), 0o400)
    _write(stem.with_suffix(".pub"), (identities / f"{name}.pub").read_text())


def _enable(disk: Path, unit: str, target: str) -> None:
    _link(disk / f"etc/systemd/system/{target}.wants" / unit, Path("/etc/systemd/system") / unit)


def _link(path: Path, target: Path) -> None:
    _make_directory(path.parent)
    path.symlink_to(target)


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    _make_directory(path.parent)
    path.write_text(text)
    path.chmod(mode)


def _make_directory(path: Path) -> None:
    if not path.exists():
        _make_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)
