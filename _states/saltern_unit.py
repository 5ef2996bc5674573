"""systemd units, with few calls of systemctl.

Salt's ``service`` states take a dozen for each unit, and reload systemd to enable or disable one.
"""

from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import paths, states
from saltern.node.host import units

__opts__: dict[str, Any]


@states.explained
def enabled(name: str) -> states.Result:
    """Have the unit ``name`` start at boot."""
    if units.is_enabled(name):
        return states.succeeded(name, "It starts at boot.")
    if __opts__["test"]:
        return states.pending(name, "Would be enabled.", {"enabled": name})
    units.enable(name)
    return states.succeeded(name, "Enabled.", {"enabled": name})


@states.explained
def running(name: str, reload: bool = False) -> states.Result:
    """Start the unit ``name``. If a state that it watches changes, restart or ``reload`` it."""
    if units.shown(name, "ActiveState") in ("active", "reloading"):
        return states.succeeded(name, "It is running.")
    # One that is still starting may have been given its files since.
    return _tell(name, "restart")


@states.explained
def mod_watch(name: str, reload: bool = False, **_: object) -> states.Result:
    """Salt calls this for ``running``, when a state that it watches has changes."""
    return _tell(name, "reload" if reload else "restart")


@states.explained
def stopped(name: str) -> states.Result:
    """Stop and disable the unit ``name``, if there is one, even between two crashes."""
    if units.shown(name, "LoadState") != "loaded":
        return states.succeeded(name, "There is no such unit.")
    if __opts__["test"]:
        return states.pending(name, "Would be stopped and disabled.", {"stopped": name})
    units.disable_now(name)
    return states.succeeded(name, "Stopped and disabled.", {"stopped": name})


def _tell(name: str, verb: str) -> states.Result:
    if __opts__["test"]:
        return states.pending(name, f"Would {verb} it.", {verb: name})
    [unit] = units.show([name], "NeedDaemonReload", "FragmentPath")
    # systemd may still hold a package's unit of that name, such as kubeadm's kubelet.
    is_hidden = Path(own := paths.unit(name)).exists() and unit.get("FragmentPath") != own
    if is_hidden or unit.get("NeedDaemonReload") == "yes":
        units.daemon_reload()
    units.systemctl(verb, name)
    return states.succeeded(name, f"systemd has done the {verb}.", {verb: name})
