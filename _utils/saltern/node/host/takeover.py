"""Set aside what kubeadm's daemons run from, and put it back. Either may be killed and repeated.

Each component has a list of what was kept and what was added, which is written before anything
is taken away, and deleted once everything is back.
"""

import json
import shutil
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from saltern.common import atomic, paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NewerFormat, NotYet
from saltern.node.host import kubeadm, network, programs, stamps, units

_FORMAT = 1
_DROP_INS = f"{paths.unit('kubelet')}.d"


@dataclass(frozen=True)
class _Displaced:
    kept: list[str]
    added: list[str]
    was_running: bool  # its unit, which only haproxy and the kubelet had


def set_aside(
    name: str, unit: str | None, files: Collection[str], ports: Collection[int], timeout: float
) -> None:
    """Make room for a component with these `files`, and wait for its static Pod's `ports`."""
    if _read(name) is None:
        _keep(name, unit, [path for path in files if not path.startswith(paths.CONFIG)])
    for path in filter(Path.is_symlink, map(Path, files)):
        path.unlink()  # or Salt would write through it
    if name == "kubelet":
        _stop_kubelet()
    elif name in kubeadm.MANIFESTS and not _is_active(unit):
        Path(paths.STATIC_PODS, kubeadm.MANIFESTS[name]).unlink(missing_ok=True)
        _await_ports(name, ports, timeout, listening=False)


def put_back(name: str, unit: str | None, ports: Collection[int], timeout: float) -> None:
    """Take the component away, and start again whatever it had displaced."""
    if displaced := _read(name):
        _restore(unit, displaced)
        if set(_manifests(name)) & set(displaced.kept):
            _await_ports(name, ports, timeout, listening=True)
        _list(name).unlink()
    stamps.remove(Path(paths.STAMPS), name)
    if Path(paths.directory(name)).exists():
        shutil.rmtree(paths.directory(name))


def credentials_left() -> list[Path]:
    """kubeadm's credentials on an adopted host. They stay until the host is removed."""
    if not any(Path(paths.ASIDE).glob("*.json")):
        return []
    root = Path(paths.KUBEADM)
    found = (*root.glob("*.conf"), root / "pki", root / "ssl", root / "tmp", Path(paths.ASIDE))
    return [path for path in found if path.exists()]


def _keep(name: str, unit: str | None, written: list[str]) -> None:
    written += [f"{_DROP_INS}/{file}" for file in _starting_drop_ins()] if name == "kubelet" else []
    kept = [path for path in (*_manifests(name), *written) if _is_file(Path(path))]
    atomic.make_directory(Path(paths.ASIDE))
    for path in kept:
        _copy(path).parent.mkdir(parents=True, exist_ok=True)
        _copy(path).unlink(missing_ok=True)
        shutil.copy2(path, _copy(path), follow_symlinks=False)
    added = [path for path in written if path not in kept]
    displaced = _Displaced(kept, added, _is_active(unit))
    atomic.write(_list(name), json.dumps({"format": _FORMAT, **asdict(displaced)}).encode())


def _stop_kubelet() -> None:
    """An empty drop-in hides the package's of that name, even after the package is upgraded."""
    if paths.BINARIES not in units.shown("kubelet", "ExecStart"):
        programs.output("systemctl", "disable", "--now", "kubelet")
    Path(_DROP_INS).mkdir(exist_ok=True)
    for file in _starting_drop_ins():
        Path(_DROP_INS, file).unlink(missing_ok=True)
        Path(_DROP_INS, file).touch()
    units.daemon_reload()


def _starting_drop_ins() -> list[str]:
    found = filter(Path.exists, map(Path, units.shown("kubelet", "DropInPaths").split()))
    return [path.name for path in found if b"ExecStart=" in path.read_bytes()]


def _restore(unit: str | None, displaced: _Displaced) -> None:
    # The site's load balancer is reloaded, so that it keeps its connections.
    keeps_running = unit == "haproxy" and displaced.was_running
    if unit and not keeps_running and units.shown(unit, "LoadState") == "loaded":
        programs.output("systemctl", "disable", "--now", unit)
    for path in displaced.added:
        Path(path).unlink(missing_ok=True)
    for path in displaced.kept:
        if _is_file(_copy(path)):
            shutil.move(_copy(path), path)
    units.daemon_reload()
    if unit and displaced.was_running:
        units.systemctl("enable", unit)
        units.systemctl("reload-or-restart", unit)


def _await_ports(name: str, ports: Iterable[int], timeout: float, *, listening: bool) -> None:
    def attempt() -> None:
        held = network.listening()
        if others := [port for port in ports if (port in held) != listening]:
            raise NotYet(f"port {others[0]} is {'closed' if listening else 'open'}")

    goal = f"the kubelet to {'start' if listening else 'stop'} the Pod of {kubeadm.MANIFESTS[name]}"
    until(Deadline(timeout), goal, attempt)


def _read(name: str) -> _Displaced | None:
    if not _list(name).exists():
        return None
    content = json.loads(_list(name).read_bytes())
    if (found := content.pop("format")) > _FORMAT:
        raise NewerFormat(_list(name), found, _FORMAT)
    return _Displaced(**content)


def _list(name: str) -> Path:
    return Path(paths.ASIDE, f"{name}.json")


def _copy(path: str) -> Path:
    return Path(paths.ASIDE + path)


def _manifests(name: str) -> list[str]:
    """Empty for a component that kubeadm runs in no static Pod."""
    return [f"{paths.STATIC_PODS}/{kubeadm.MANIFESTS[name]}"] if name in kubeadm.MANIFESTS else []


def _is_file(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def _is_active(unit: str | None) -> bool:
    return unit is not None and units.shown(unit, "ActiveState") == "active"
