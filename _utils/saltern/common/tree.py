"""Where Saltern's own Salt trees are, and which of their files nodes get."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from saltern.common.errors import SalternError

_LIBRARY = Path(__file__).resolve().parents[1]
_ON_MASTER = "saltern_flow.py"  # the states of an orchestration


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
    """The part of this library that nodes get, by its path from above `saltern/`."""
    patterns = ("*.py", "common/*.py", "node/*.py", "node/*/*.py")
    found = sorted(str(path) for pattern in patterns for path in _LIBRARY.glob(pattern))
    return {path.removeprefix(f"{_LIBRARY.parent}/"): Path(path) for path in found}


def node_adapters() -> dict[str, Path]:
    """The execution modules and states that nodes get, by their path in Saltern's tree."""
    found = (path for kind in ("_modules", "_states") for path in root().glob(f"{kind}/*.py"))
    return {f"{it.parent.name}/{it.name}": it for it in sorted(found) if it.name != _ON_MASTER}


def code_digest() -> str:
    """A hash of all the code that nodes get."""
    return _digest(node_adapters().values())


def synced_digest(extension_modules: Path, adapters: Iterable[str]) -> str:
    """On a minion: the master's `code_digest`, if this one has synced its `node_adapters`."""
    return _digest(extension_modules / name.removeprefix("_") for name in adapters)


def _digest(adapters: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in (*node_library().values(), *adapters):
        digest.update(path.name.encode() + (path.read_bytes() if path.exists() else b""))
    return digest.hexdigest()
