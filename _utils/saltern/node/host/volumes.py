"""Which CAs and tokens the kubelet has projected into this host's Pods."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from saltern.common import pki, tokens


def outdated(kubelet_data: Path, key_id: str, ca: str) -> list[str]:
    """The Pods that have a token from another key than `key_id`, or a bundle without `ca`."""
    found = set()
    for pod in kubelet_data.glob("pods/*"):
        for path, text in _projected(pod):
            lacks_ca = (
                path.name == "ca.crt" and _is_api_access(path) and ca not in pki.fingerprints(text)
            )
            if lacks_ca or tokens.key_id(text) not in (None, key_id):
                found.add(pod.name)
    return sorted(found)


def _is_api_access(path: Path) -> bool:
    return any(part.startswith("kube-api-access-") for part in path.parts)


def _projected(pod: Path) -> Iterator[tuple[Path, str]]:
    """The files that may be a CA or a token."""
    for path in pod.glob("volumes/kubernetes.io~projected/*/..data/**/*"):
        if path.name == "ca.crt" or "token" in path.name:
            with contextlib.suppress(OSError):  # the Pod has just gone, or it is a directory
                yield path, path.read_text(errors="replace")
