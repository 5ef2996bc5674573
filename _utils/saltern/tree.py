"""Where Saltern's own Salt trees are, on a machine that has the whole package."""

import hashlib
from pathlib import Path

from saltern.errors import SalternError

_ADAPTERS = ("saltern_*.py", "wait_for.py", "etcd_member.py")
_MINION_CODE = (
    ("utils", "saltern/**/*.py"),
    *((kind, pattern) for kind in ("modules", "states") for pattern in _ADAPTERS),
)


def root() -> Path:
    """The directory that holds `pillar/`, `salt/`, `_modules/` and the rest."""
    library = Path(__file__).resolve().parent
    for candidate in (library.parents[1], library.parent / "_saltern_tree"):
        if (candidate / "salt" / "saltern").is_dir():
            return candidate
    raise SalternError(
        f"{library} is a synced copy of Saltern, without its defaults. On the Salt master, "
        "`saltern setup` makes Salt load the whole package."
    )


def code_digest(synced_to: Path | None = None) -> str:
    """Tells whether a minion's synced modules, under `synced_to`, are the master's."""
    digest = hashlib.sha256()
    for kind, pattern in _MINION_CODE:
        directory = synced_to / kind if synced_to else root() / f"_{kind}"
        for path in sorted(directory.glob(pattern)):
            digest.update(f"{kind}/{path.relative_to(directory)}".encode() + path.read_bytes())
    return digest.hexdigest()
