"""Running the tool that works on etcd's files: etcdutl, or etcdctl where there is none."""

import json
import subprocess
from pathlib import Path

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError, TimedOut


def run(programs: Path, deadline: Deadline, command: str, *arguments: str) -> str:
    tool = programs / ("etcdutl" if (programs / "etcdutl").exists() else "etcdctl")
    try:
        done = subprocess.run(
            [tool, *command.split(), *arguments],
            capture_output=True,
            text=True,
            timeout=deadline.remaining,
            env={},  # ETCDCTL_* would be taken for flags
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(f"{tool.name} {command} did not end in time.") from None
    except OSError as error:
        raise SalternError(f"Cannot run {tool}: {error.strerror}.") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SalternError(f"{tool.name} {command} failed: {cause}")
    return done.stdout


def revision(programs: Path, deadline: Deadline, snapshot: Path) -> int:
    status = run(programs, deadline, "snapshot status", "--write-out=json", str(snapshot))
    return int(json.loads(status)["revision"])
