"""Run this machine's programs, and explain their failures."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from saltern.errors import SalternError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find(program: str) -> str | None:
    return shutil.which(program, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")


def call(*argv: str | Path, input: str = "", timeout: float = 60) -> str:
    """Return what the program prints, or raise with the end of its complaint."""
    words = [str(word) for word in argv]
    program = find(words[0])
    if program is None:
        raise SalternError(f"{words[0]} is not installed.")
    try:
        done = subprocess.run(
            [program, *words[1:]], input=input, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired as error:
        raise SalternError(f"`{shlex.join(words)}` took more than {timeout:g} s.") from error
    if done.returncode:
        complaint = tail(done.stdout + done.stderr)
        raise SalternError(f"`{shlex.join(words)}` exited with {done.returncode}:\n{complaint}")
    return done.stdout


def tail(text: str, lines: int = 15) -> str:
    return "\n".join(text.strip().splitlines()[-lines:])
