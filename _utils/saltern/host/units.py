"""Stopping a daemon for a moment."""

import contextlib
import subprocess
from collections.abc import Iterator

from saltern.errors import SalternError

_SYSTEMCTL_TIMEOUT = 60  # twice the units' TimeoutStopSec


@contextlib.contextmanager
def stopped(unit: str) -> Iterator[None]:
    """One job both stops and starts it, so a flow that is killed cannot leave it stopped."""
    try:
        _systemctl("stop", unit)
        yield
    finally:
        _systemctl("start", unit)


def _systemctl(verb: str, unit: str) -> None:
    command = ["systemctl", verb, "--", unit]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SYSTEMCTL_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise SalternError(f"systemctl {verb} {unit} did not end in time.") from None
    if done.returncode:
        raise SalternError(f"systemctl {verb} {unit} failed: {done.stderr.strip()}")
