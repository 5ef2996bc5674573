"""Keep a change of this host's API server from dropping a key that a stored Secret needs."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from saltern.common import paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.common.wording import listed
from saltern.node.etcd import secrets
from saltern.node.etcd.client import CallFailed, Connection

_UNIT = paths.unit("kube-apiserver")
_ALL_SECRETS = {"secrets", "*.", "*.*"}

Read = Callable[[str], str | None]  # a file's text, if there is such a file


def dropped(old: Read, new: Read) -> set[str]:
    """The prefix that Secrets have in etcd, for each key that only the old files have."""
    if not (old(_UNIT) and new(_UNIT)):
        return set()
    return {prefix for prefix, _ in _keys(old) - _keys(new)}


def require_unneeded(files: Mapping[str, str], deadline: Deadline) -> None:
    """`files` are those that the API server is about to get. Their certificates reach etcd."""
    if not (prefixes := dropped(_on_disk, files.get)):
        return
    flags = _flags(files[_UNIT])
    with tempfile.TemporaryDirectory() as directory:
        ca, certificate = Path(directory, "ca"), Path(directory, "certificate")
        ca.write_text(files[flags["etcd-cafile"]])
        certificate.write_text(files[flags["etcd-certfile"]])
        connections = [
            Connection([url], str(ca), str(certificate), flags["etcd-keyfile"])
            for url in flags["etcd-servers"].split(",")
        ]

        def attempt() -> list[str]:
            connections.append(connection := connections.pop(0))
            try:
                return secrets.stored_with(connection, prefixes, deadline)
            except CallFailed as cause:
                raise NotYet(str(cause)) from cause

        needing = until(deadline, "etcd to say which keys its Secrets need", attempt)
    if needing:
        raise SalternError(refusal(needing))


def refusal(needing: list[str]) -> str:
    return (
        f"This would drop a key that these Secrets are stored with: {listed(needing, most=10)}. "
        "If the key is in your own file, keep it until you have rewritten them. If it is "
        "Saltern's, restore a snapshot that has it, with record_only and confirm."
    )


def _keys(read: Read) -> set[tuple[str, str]]:
    """Each with its prefix. A file that no API server would accept has none."""
    path = _flags(read(_UNIT) or "").get("encryption-provider-config")
    if path is None:
        return {(secrets.PLAIN, "")}
    try:
        rules = yaml.safe_load(read(path) or _on_disk(path) or "")["resources"]
        covering = (rule["providers"] for rule in rules if _ALL_SECRETS & {*rule["resources"]})
        providers: list[Mapping[str, Any]] = next(covering, [{"identity": {}}])
        return {
            key
            for provider in providers
            for kind, options in provider.items()
            for key in _of_provider(kind, options)
        }
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        return set()


def _of_provider(kind: str, options: Mapping[str, Any]) -> set[tuple[str, str]]:
    if kind == "identity":
        return {(secrets.PLAIN, "")}
    if kind == "kms":
        return {(f"k8s:enc:kms:{options.get('apiVersion', 'v1')}:{options['name']}:", "")}
    return {(f"k8s:enc:{kind}:v1:{key['name']}:", key["secret"]) for key in options["keys"]}


def _flags(unit: str) -> dict[str, str]:
    return dict(re.findall(r'"--([\w-]+)=([^"]*)"', unit))


def _on_disk(path: str) -> str | None:
    return Path(path).read_text(errors="replace") if Path(path).is_file() else None
