"""Running the host's own tools."""

import subprocess

from saltern.common.errors import SalternError

_TIMEOUT = 200  # systemd may take 90 s to stop a packaged unit, and as long to start it


def output(*command: str, timeout: float | None = _TIMEOUT) -> str:
    """With no `timeout`, the step's deadline is the only one."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise SalternError(f"{' '.join(command)} did not end in time.") from None
    except OSError as error:
        raise SalternError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if done.returncode:
        raise SalternError(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout
