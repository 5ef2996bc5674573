"""What goes into each layer, picked from Debian and conda-forge packages."""

import re
import struct
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from saltern_lab.artifacts import conda_packages, debian_packages, loader
from saltern_lab.images.oci import Directory, Entry, File, Link
from saltern_lab.layout import DATA
from saltern_lab.programs import call

Layer = dict[str, Entry]
Recipe = Callable[[], Layer]

PACKAGES = ("busybox-static", "coreutils", "iproute2", "iptables", "python3-cryptography")
FLANNEL_PLUGIN = DATA / "flannel-plugin.sh"
PYTHON = "usr/bin/python3.11"
STANDARD_LIBRARY = "usr/lib/python3.11"
SITE_PACKAGES = "usr/lib/python3/dist-packages"
PROGRAMS = {
    "usr/bin/python3": PYTHON,
    "usr/bin/install": "usr/bin/install",
    "usr/sbin/ip": "bin/ip",
    "usr/sbin/bridge": "sbin/bridge",
    "usr/sbin/iptables": "usr/sbin/xtables-nft-multi",
}
_VERBS = ("restore", "save")
EXTENSIONS = (
    *(f"{STANDARD_LIBRARY}/lib-dynload/_{name}.*" for name in ("ctypes", "hashlib", "json", "ssl")),
    f"{SITE_PACKAGES}/**/*.so",
    "usr/lib/*/xtables/libip6t_*.so",
    "usr/lib/*/xtables/libipt_*.so",
    "usr/lib/*/xtables/libxt_*.so",
    "usr/lib/*/ossl-modules/legacy.so",
    "lib/*/libcrypt.so.1",
)
UNUSED_MODULES = re.compile(
    r"/(asyncio|concurrent|curses|dbm|distutils|multiprocessing|pydoc\w*|sitecustomize|sqlite3|test"
    r"|turtle|unittest|venv|wsgiref|xml\w*|zoneinfo|_pydecimal|encodings/(cp|iso|mac)\w+)[/.]"
)
COMPILE = """
import py_compile, sys
for line in sys.stdin.read().splitlines():
    py_compile.compile(*line.split("\\t"), doraise=True,
                       invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""
# The kernel's vfs_cap_data, revision 2: CAP_NET_BIND_SERVICE, permitted and effective.
MAY_BIND_LOW_PORTS = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


def busybox() -> Layer:
    program = _debian() / "bin/busybox"
    applets: Layer = {f"bin/{name}": Link("busybox") for name in call(program, "--list").split()}
    return {
        **applets,
        "bin/busybox": _program(program),
        "etc": Directory(),
        "tmp": Directory(0o1777),
    }


def coredns() -> Layer:
    program = conda_packages("coredns==1.8.4") / "bin/coredns"
    return {"coredns": File(program.read_bytes(), 0o755, MAY_BIND_LOW_PORTS)}


def flannel_plugin() -> Layer:
    """The plugin is copied to the host and runs there, so its libraries stay behind."""
    tree = debian_packages("bullseye", "containernetworking-plugins")
    script, program = FLANNEL_PLUGIN.read_bytes(), (tree / "usr/lib/cni/flannel").read_bytes()
    return {"flannel": File(script + program, 0o755)}


def runtime() -> Layer:
    """Python as bytecode, the network tools, and the libraries that they load."""
    tree = _debian()
    binaries = {name: tree / source for name, source in PROGRAMS.items()}
    binaries |= _matching(tree, EXTENSIONS)
    binaries |= _libraries(binaries.values())
    sources = _matching(tree, (f"{STANDARD_LIBRARY}/**/*.py", f"{SITE_PACKAGES}/**/*.py"))
    return {
        **{name: _program(path) for name, path in binaries.items()},
        **_bytecode({name: p for name, p in sources.items() if not UNUSED_MODULES.search(name)}),
        **{
            str(link.relative_to(tree)): Link(str(link.readlink()))
            for link in tree.glob("lib*/ld-linux*")
        },
        **{
            f"usr/sbin/{name}": Link("iptables")
            for name in ("ip6tables", *(f"ip{v}tables-{verb}" for v in ("", 6) for verb in _VERBS))
        },
    }


def with_program(program: Path) -> Layer:
    """Its libraries are in `runtime`."""
    return {f"usr/local/bin/{program.name}": _program(program)}


def stand_ins() -> Layer:
    package = Path(__file__).parent / "standins"
    sources = _matching(package, ["**/*.py"])
    return {
        **_bytecode({f"{SITE_PACKAGES}/standins/{name}": path for name, path in sources.items()}),
        "opt/bin/flanneld": _launcher("flannel"),
        "usr/local/bin/dex": _launcher("dex"),
    }


def _launcher(name: str) -> File:
    script = (
        "#!/usr/bin/python3 -I\n"
        f"from standins.{name}.main import main\n"
        "from standins.process import run\n"
        f"run({name!r}, main)\n"
    )
    return File(script.encode(), 0o755)


def _debian() -> Path:
    return debian_packages("bookworm", *PACKAGES)


def _program(path: Path) -> File:
    return File(path.read_bytes(), 0o755)


def _matching(root: Path, patterns: Iterable[str]) -> dict[str, Path]:
    paths = sorted(path for pattern in patterns for path in root.glob(pattern))
    return {str(path.relative_to(root)): path for path in paths}


def _libraries(binaries: Iterable[Path]) -> dict[str, Path]:
    tree = _debian()
    listing = "".join(call(*loader(tree), "--list", binary) for binary in binaries)
    names = re.findall(rf"{re.escape(str(tree))}/(\S+) \(0x", listing)
    return {name: tree / name for name in names}


def _bytecode(sources: dict[str, Path]) -> Layer:
    """Compile with the image's own Python. A container could not keep what it compiled."""
    tree = _debian()
    environment = ("env", "-i", f"PYTHONHOME={tree / 'usr'}", "PYTHONHASHSEED=0")
    with tempfile.TemporaryDirectory() as scratch:
        jobs = "".join(f"{path}\t{scratch}/{name}\t/{name}\n" for name, path in sources.items())
        python = (*environment, *loader(tree), tree / PYTHON, "-BS")
        call(*python, "-c", COMPILE, input=jobs, timeout=300)
        return {f"{name}c": File(Path(scratch, name).read_bytes()) for name in sources}
