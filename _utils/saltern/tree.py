"""Where Saltern's own Salt trees are, and which of their files nodes need."""

import hashlib
from pathlib import Path

from saltern.errors import SalternError

# What is not named here stays on the master.
_NODE_ADAPTERS = {
    "modules": ("etcd_member", "saltern_host", "saltern_kubeadm", "saltern_snapshot", "wait_for"),
    "states": (
        *("etcd_member", "saltern_etcd", "saltern_gate", "saltern_host", "saltern_kube"),
        *("saltern_addons", "saltern_kubeadm", "saltern_restore", "saltern_rotation", "wait_for"),
    ),
}
_NODE_PACKAGES = ("components", "etcd", "host", "kube", "waits")
_NODE_MODULES = (
    *("__init__", "atomic", "deadline", "errors", "images", "model", "paths", "pki", "ports"),
    "quoting",
    *("addon_manifest", "flags", "overlay", "states", "tokens", "tree", "versions", "wording"),
    *("backup/__init__", "backup/chunks", "backup/encryption", "backup/outbox"),
)
_LIBRARY = Path(__file__).resolve().parent


def root() -> Path:
    """The directory that holds `pillar/`, `salt/`, `_modules/` and the rest."""
    for candidate in (_LIBRARY.parents[1], _LIBRARY.parent / "_saltern_tree"):
        if (candidate / "salt" / "saltern").is_dir():
            return candidate
    raise SalternError(
        f"{_LIBRARY} is a synced copy of Saltern, without its defaults. On the Salt master, "
        "`saltern setup` makes Salt load the whole package."
    )


def node_library() -> dict[str, Path]:
    """The part of this library that nodes run, by its path from above `saltern/`."""
    found = [_LIBRARY / f"{name}.py" for name in _NODE_MODULES]
    found += [path for name in _NODE_PACKAGES for path in (_LIBRARY / name).glob("*.py")]
    return {str(path.relative_to(_LIBRARY.parent)): path for path in sorted(found)}


def node_adapters(synced_to: Path | None = None) -> dict[str, Path]:
    """The execution modules and states that nodes run, by their path in Saltern's tree."""
    return {
        f"_{kind}/{name}.py": (synced_to / kind if synced_to else root() / f"_{kind}")
        / f"{name}.py"
        for kind, names in _NODE_ADAPTERS.items()
        for name in names
    }


def code_digest(synced_to: Path | None = None) -> str:
    """Tells whether a minion's modules, under `synced_to`, and its library are the master's."""
    digest = hashlib.sha256()
    for name, path in {**node_library(), **node_adapters(synced_to)}.items():
        digest.update(name.encode() + (path.read_bytes() if path.exists() else b""))
    return digest.hexdigest()
