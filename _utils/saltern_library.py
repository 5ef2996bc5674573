"""Give each of Saltern's Salt modules the library that was installed or synced along with it.

Python would not. A daemon keeps the library that it imported before an upgrade. And on a master
that is also a minion, Salt puts the minion's synced copy first on the path of an orchestration.
"""

import contextlib
import hashlib
import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

ARCHIVE = "saltern_node.zip"  # the library as minions sync it, in one file

_PACKAGES = ("saltern", "saltern_master")
_KINDS = ("fileserver", "modules", "output", "pillar", "runners", "states")


def salt_directories() -> dict[str, list[str]]:
    """The `salt.loader` entry point. Every Salt process calls it, so it imports no more."""
    here = Path(__file__).parent
    tree = here.parent if here.name == "_utils" else here / "_saltern_tree"
    return {kind: [str(tree / f"_{kind}")] for kind in _KINDS}


def use_beside(adapter: str, *, master: bool = False) -> None:
    """Call this with `__file__`, before importing `saltern`."""
    kind = Path(adapter).parent  # `_states` in Saltern's tree, `states` once it is synced
    utils = kind.parent / ("_utils" if kind.name.startswith("_") else "utils")
    if (utils / ARCHIVE).exists():
        utils = _unpacked(utils / ARCHIVE, kind.parent / "saltern-library")
    if not _is_current(utils / "saltern"):
        for name in [name for name in sys.modules if name.partition(".")[0] in _PACKAGES]:
            del sys.modules[name]
        _load(utils, "saltern")
    if master and "saltern_master" not in sys.modules:
        _load(utils, "saltern_master")


def _unpacked(archive: Path, versions: Path) -> Path:
    """Python keeps no bytecode for an archive, and every job would compile it again."""
    target = versions / hashlib.sha256(archive.read_bytes()).hexdigest()[:16]
    if not target.exists():
        versions.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=versions) as scratch:
            shutil.unpack_archive(archive, whole := Path(scratch, "library"))
            with contextlib.suppress(OSError):  # another job was quicker
                whole.rename(target)
        for old in set(versions.glob("[!.]*")) - {target}:
            shutil.rmtree(old, ignore_errors=True)
    return target


def _is_current(package: Path) -> bool:
    loaded = sys.modules.get("saltern")
    if loaded is None or Path(loaded.__path__[0]).resolve() != package.resolve():
        return False
    return all(path.stat().st_ctime < loaded.IMPORTED_AT for path in package.rglob("*.py"))


def _load(utils: Path, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, utils / name / "__init__.py")
    if spec is None or spec.loader is None:
        raise ImportError(f"{utils} has no {name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[name] = module
