"""Running the tool that works on etcd's files: etcdutl, or etcdctl where there is none."""

import json
from pathlib import Path

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.host import programs as host_programs


def run(programs: Path, deadline: Deadline, command: str, *arguments: str) -> str:
    tool = programs / ("etcdutl" if (programs / "etcdutl").exists() else "etcdctl")
    # etcd's tools would take ETCDCTL_* in the environment for flags.
    done = host_programs.run(tool, *command.split(), *arguments, timeout=deadline.remaining, env={})
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SalternError(f"{tool.name} {command} failed: {cause}")
    return done.stdout


def revision(programs: Path, deadline: Deadline, snapshot: Path) -> int:
    status = run(programs, deadline, "snapshot status", "--write-out=json", str(snapshot))
    return int(json.loads(status)["revision"])
