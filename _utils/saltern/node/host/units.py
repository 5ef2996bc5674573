"""Controlling and querying systemd units."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from saltern.node.host import programs

_ASKING = 20


@contextlib.contextmanager
def stopped(unit: str) -> Iterator[None]:
    """One job both stops and starts it, so a flow that is killed cannot leave it stopped."""
    try:
        systemctl("stop", unit)
        yield
    finally:
        systemctl("start", unit)


def systemctl(verb: str, unit: str) -> None:
    programs.output("systemctl", verb, "--", unit)


def daemon_reload() -> None:
    programs.output("systemctl", "daemon-reload")


def enable(unit: str) -> None:
    _change("enable", unit)


def disable_now(unit: str) -> None:
    _change("disable", unit, "--now")


def _change(verb: str, unit: str, *options: str) -> None:
    """Enable or disable a unit, without the reloads of systemd that systemctl would do."""
    command = ("systemctl", verb, "--no-reload", *options, "--", unit)
    programs.output("env", "SYSTEMCTL_SKIP_SYSV=1", *command)


def is_enabled(unit: str) -> bool:
    """From the disk, since `systemctl show` may be as old as the last reload."""
    return Path(f"/etc/systemd/system/multi-user.target.wants/{unit}.service").exists()


def overview(units: Sequence[str]) -> dict[str, list[str]]:
    """Which of these are installed, running and enabled."""
    seen = dict(zip(units, show(units, "LoadState", "ActiveState"), strict=True)) if units else {}
    installed = [name for name, unit in seen.items() if unit["LoadState"] == "loaded"]
    running = [name for name, unit in seen.items() if unit["ActiveState"] == "active"]
    enabled = list(filter(is_enabled, installed))
    return {"installed": installed, "running": running, "enabled": enabled}


def shown(unit: str, name: str) -> str:
    return show([unit], name)[0].get(name, "")


def show(units: Sequence[str], *names: str) -> list[dict[str, str]]:
    """These properties of each unit."""
    command = ("systemctl", "show", f"--property=Id,{','.join(names)}", "--", *units)
    blocks = programs.output(*command, timeout=_ASKING).split("\n\n")
    return [dict(re.findall(r"(\w+)=(.*)", block)) for block in blocks]
