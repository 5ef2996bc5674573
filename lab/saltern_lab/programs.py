"""Run this machine's programs, and explain their failures."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from saltern.common.errors import SalternError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DIES_WITH_PARENT = ("setpriv", "--pdeathsig=KILL", "--")
# A prefix for a command whose mounts and children all end with it.
CONTAINED = ("unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "--")


def search_path() -> str:
    return f"{os.environ.get('PATH', os.defpath)}:{SYSTEM_PATH}"


def find(program: str) -> str | None:
    return shutil.which(program, path=search_path())


def call(*argv: str | Path, input: str = "", timeout: float = 60) -> str:
    """Return what the program prints, or raise with the end of its complaint."""
    words = [str(word) for word in argv]
    program = find(words[0])
    if program is None:
        raise SalternError(f"{words[0]} is not installed.")
    try:
        done = subprocess.run(
            [*DIES_WITH_PARENT, program, *words[1:]],
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
            env={**os.environ, "PATH": search_path()},
            umask=0o022,
        )
    except subprocess.TimeoutExpired as error:
        raise SalternError(f"`{shlex.join(words)}` took more than {timeout:g} s.") from error
    if done.returncode:
        complaint = tail(done.stdout + done.stderr)
        raise SalternError(f"`{shlex.join(words)}` exited with {done.returncode}:\n{complaint}")
    return done.stdout


def tail(text: str, lines: int = 15) -> str:
    return "\n".join(text.strip().splitlines()[-lines:])


def detach(argv: list[str], log: Path) -> None:
    """Run a command that puts itself in the background, with its output going to `log`."""
    with log.open("w") as output:
        status = subprocess.call(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env={"PATH": SYSTEM_PATH},
            umask=0o022,
        )
    if status:
        raise SalternError(f"`{shlex.join(argv)}` exited with {status}:\n{tail(log.read_text())}")
