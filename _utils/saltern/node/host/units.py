"""Controlling and querying systemd units."""

import contextlib
from collections.abc import Iterator

from saltern.node.host import programs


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


def shown(unit: str, name: str) -> str:
    return programs.output("systemctl", "show", "--value", f"--property={name}", unit).strip()
