"""The master's Python: a virtual environment over the hosts' Salt, with Saltern installed in it.

The minion on the master's host does not use it, and so has only Salt, like every other.
"""

import hashlib
import re
import shutil
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from saltern.common import tree
from saltern.common.errors import SalternError
from saltern_lab import software
from saltern_lab.artifacts import DOWNLOAD_TIMEOUT, cache_dir, cached, entry_name
from saltern_lab.programs import call

PREFIX = Path("/opt/salt-master")
COMMANDS = ("salt", "salt-cp", "salt-key", "salt-run", "saltern")

_SOURCES = ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", "cli", "lab", "pillar", "salt")
_LABEL = "master-python"
_KEPT = 24 * 3600  # seconds since it was last used; every edit of a checkout makes another


def build(checkout: Path | None = None) -> Path:
    """A directory for `PREFIX`, with that checkout as it is now. The default is this Saltern."""
    if checkout is None and (tree.root() / "setup.cfg").exists():
        checkout = tree.root()
    files, salt = sources(checkout) if checkout else _installed_files(), software.salt()
    digests = {name: hashlib.sha256(path.read_bytes()).digest() for name, path in files.items()}

    def fill(prefix: Path) -> None:
        [salts_packages] = salt.glob("lib/python3.??/site-packages")
        packages = prefix / salts_packages.relative_to(salt)
        if checkout:
            with tempfile.TemporaryDirectory() as source:  # a build writes beside its sources
                copy(files, Path(source))
                _install(salt, packages, "--no-deps", source)
        else:
            copy(files, packages)
        [saltern] = metadata.distributions(name="saltern", path=[str(packages)])
        if lacking := _lacking(saltern, salts_packages):
            name = entry_name("master-dependencies", salt.name, lacking)
            dependencies = cached(name, lambda target: _install(salt, target, *lacking))
            shutil.copytree(dependencies, packages, dirs_exist_ok=True)
        shutil.rmtree(packages / "bin", ignore_errors=True)
        _make_environment(prefix, packages, salts_packages)
        call(salt / "bin/python3", "-I", "-m", "compileall", "-q", "-j0", packages, timeout=600)
        call("chmod", "-R", "a+rX", prefix)  # the master may run as `salt`

    (entry := cached(entry_name(_LABEL, salt.name, digests), fill)).touch()
    for old in cache_dir().glob(f"{_LABEL}-*"):
        if old.stat().st_mtime < time.time() - _KEPT:
            shutil.rmtree(old, ignore_errors=True)
    return entry


def sources(checkout: Path) -> dict[Path, Path]:
    """The files that its package is built from, by their path in it."""
    if not (checkout / "salt/saltern").is_dir() or not (checkout / "setup.cfg").exists():
        raise SalternError(f"{checkout} is not a checkout of Saltern.")
    tops = [*(checkout / name for name in _SOURCES), *checkout.glob("_[a-z]*")]
    found = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    return {path.relative_to(checkout): path for path in sorted(found) if path.suffix != ".pyc"}


def copy(files: dict[Path, Path], directory: Path) -> None:
    for name, path in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / name)


def publish(entry: Path, mounted: Path) -> None:
    """The master may have the directory mounted, so only its contents are replaced."""
    mounted.mkdir(exist_ok=True)
    call("find", mounted, "-mindepth", "1", "-delete")
    call("cp", "-a", "-T", entry, mounted)


def _installed_files() -> dict[Path, Path]:
    """Those of the wheel that this runs from."""
    packages = tree.root().parent
    [saltern] = metadata.distributions(name="saltern", path=[str(packages)])
    names = (Path(name) for name in saltern.files or () if name.parts[0] not in ("..", "bin"))
    return {name: packages / name for name in sorted(names) if name.suffix != ".pyc"}


def _lacking(saltern: metadata.Distribution, packages: Path) -> list[str]:
    """The requirements that did not come with Salt."""
    required = (line for line in saltern.requires or () if "extra ==" not in line)
    return [
        line
        for line in required
        if not [*metadata.distributions(name=re.split(r"[^\w.-]", line)[0], path=[str(packages)])]
    ]


def _install(salt: Path, target: Path, *arguments: str) -> None:
    call(
        *(sys.executable, "-m", "uv", "pip", "install", "--link-mode=copy"),
        *(f"--python={salt / 'bin/python3'}", f"--target={target}", *arguments),
        timeout=DOWNLOAD_TIMEOUT,
    )


def _make_environment(prefix: Path, packages: Path, salts_packages: Path) -> None:
    home = software.SALT_PREFIX / "bin"
    (prefix / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = true\n")
    (prefix / "bin").mkdir()
    (prefix / "bin/python3").symlink_to(home / "python3")
    for name, directory in (("salt", salts_packages), ("saltern", packages)):
        software.write_launchers(name, directory, prefix / "bin", PREFIX)
