"""What the master's file server has of Saltern: its states, and only the code that nodes run."""

import functools
import io
import zipfile
from pathlib import Path

import saltern_library
from saltern.common import tree

_ARCHIVE = f"_utils/{saltern_library.ARCHIVE}"


def served(saltenv: str) -> list[str]:
    # The short names, such as `orch.update`, could clash with the site's in other environments.
    return [
        name for name in (*_files(), _ARCHIVE) if saltenv == "base" or not name.startswith("orch/")
    ]


def read(name: str) -> bytes:
    return _archive() if name == _ARCHIVE else _files()[name].read_bytes()


@functools.cache  # an upgrade restarts the master
def _files() -> dict[str, Path]:
    root = tree.root()
    states = (path for path in (root / "salt").rglob("*.*") if path.is_file())
    return {
        **{str(path.relative_to(root / "salt")): path for path in states},
        **tree.node_adapters(),
        "_utils/saltern_library.py": root / "_utils" / "saltern_library.py",
    }


def _archive() -> bytes:
    return _zipped(tuple((name, path.read_bytes()) for name, path in tree.node_library().items()))


@functools.lru_cache(maxsize=1)
def _zipped(contents: tuple[tuple[str, bytes], ...]) -> bytes:
    """With no times in it, so that each of the master's workers serves the same bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in contents:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
