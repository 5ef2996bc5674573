"""Where Saltern's own Salt trees are, on a machine that has the whole package."""

from pathlib import Path

from saltern.errors import SalternError


def root() -> Path:
    """The folder that holds `pillar/`, `salt/`, `_modules/` and the rest."""
    library = Path(__file__).resolve().parent
    for candidate in (library.parents[1], library.parent / "_saltern_tree"):
        if (candidate / "salt" / "saltern").is_dir():
            return candidate
    raise SalternError(
        f"{library} is a synced copy of Saltern, without its defaults. On a Salt master, delete "
        "that copy: `module_dirs` loads Saltern there."
    )
