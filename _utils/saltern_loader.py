"""Give each of Saltern's Salt modules the library that was installed or synced along with it.

Python would not. A daemon keeps the library that it imported before an upgrade. And on a master
that is also a minion, Salt puts the minion's synced copy first on the path of an orchestration.
"""

import importlib.util
import sys
from pathlib import Path

_ENTRY_POINTS = {"saltern": "saltern/__init__.py", "saltern_master": "saltern_master.py"}


def use_library_beside(adapter: str, *, master: bool = False) -> None:
    """Call this with `__file__`, before importing `saltern`."""
    kind = Path(adapter).parent  # `_states` in Saltern's tree, `states` once it is synced
    utils = kind.parent / ("_utils" if kind.name.startswith("_") else "utils")
    if not _is_current(utils / "saltern"):
        for name in [name for name in sys.modules if name.partition(".")[0] in _ENTRY_POINTS]:
            del sys.modules[name]
        _load(utils, "saltern")
    if master and "saltern_master" not in sys.modules:
        _load(utils, "saltern_master")


def _is_current(package: Path) -> bool:
    loaded = sys.modules.get("saltern")
    if loaded is None or Path(loaded.__path__[0]).resolve() != package.resolve():
        return False
    return all(path.stat().st_ctime < loaded.IMPORTED_AT for path in package.rglob("*.py"))


def _load(utils: Path, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, utils / _ENTRY_POINTS[name])
    if spec is None or spec.loader is None:
        raise ImportError(f"{utils} has no {name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[name] = module
