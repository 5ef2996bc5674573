"""Running the host's own tools."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from saltern.common.errors import SalternError, TimedOut

_TIMEOUT = 200  # systemd may take 90 s to stop a packaged unit, and as long to start it


def run(
    *command: str | Path, timeout: float | None = _TIMEOUT, env: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    """Run a program, and accept any exit status. With no `timeout`, the step's applies."""
    try:
        return subprocess.run(
            command, input="", capture_output=True, errors="replace", timeout=timeout, env=env
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(f"{' '.join(map(str, command))} did not end in time.") from None
    except OSError as error:
        raise SalternError(f"Cannot run {command[0]}: {error.strerror}.") from None


def output(*command: str, timeout: float | None = _TIMEOUT) -> str:
    if (done := run(*command, timeout=timeout)).returncode:
        raise SalternError(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout
