"""A real Salt master and its minions, as processes on loopback."""

# The tests' helpers have no annotations.
# mypy: allow-untyped-calls

import contextlib
import getpass
import importlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

import saltern_library
from saltern.common import tree
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern.observe.fleet import Call
from tests.support.etcd import free_port
from tests.support.salt_site import without_entry_point

_PATIENCE = 600
_SILENCE = 60
_AT_ONCE = 15


class Loopback(contextlib.ExitStack):
    """A context manager that ends every process that it has started."""

    def __init__(self, directory: Path, master_options: Mapping[str, object]) -> None:
        super().__init__()
        self.minions: list[str] = []
        self._directory = directory
        self._ports = free_port(), free_port()
        self._minion_environment = without_entry_point(directory)
        # As on a real host. With no bytecode, each job would compile its imports again.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(directory / "pyc")}
        self._environment = {**os.environ, **bytecode}
        own = {
            "interface": "127.0.0.1",
            "auto_accept": True,
            "id": "master",
            "ret_port": self._ports[1],
        }
        self._master_options = {**own, **master_options}

    def start_master(self) -> None:
        self._start("master", "master", self._master_options, {})

        def is_listening() -> None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._ports[1])):
                    raise NotYet("its port is closed")

        until(Deadline(_PATIENCE), "the master", is_listening, interval=1)

    def start_minions(self, names: Collection[str]) -> None:
        new = sorted(set(names) - set(self.minions))
        options = {"master": "127.0.0.1", "master_port": self._ports[1], "acceptance_wait_time": 2}
        for first in range(0, len(new), _AT_ONCE):
            batch = new[first : first + _AT_ONCE]
            for name in batch:
                self._start("minion", name, {**options, "id": name}, self._minion_environment)
            self.on_each(batch, "test.ping", 3)
            self.on_each(batch, "saltutil.sync_all", _PATIENCE)
            self.minions += batch

    def on_each(self, minions: Collection[str], function: str, timeout: float) -> None:
        saltern_library.use_beside(str(tree.root() / "_runners" / "saltern.py"), master=True)
        configuration, left = str(self._directory / "master" / "master"), set(minions)
        fleet = importlib.import_module("saltern_master.fleet").SaltFleet(configuration, _SILENCE)

        def attempt() -> None:
            replies = fleet.call(dict.fromkeys(left, Call(function)), timeout)
            left.difference_update(name for name, reply in replies.items() if reply.ok)
            if left:
                raise NotYet(str({name: replies[name] for name in left}))

        until(Deadline(_PATIENCE), f"{function} on the minions", attempt, interval=1)

    def run(self, program: str, *words: str) -> "subprocess.CompletedProcess[str]":
        command = [_program(program), "-c", str(self._directory / "master"), *words]
        return subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=_PATIENCE
        )

    def fetched_by(self, minion: str) -> list[Path]:
        cache = self._directory / minion / "var/cache/salt/minion/files"
        return [path for path in cache.rglob("*") if path.is_file()]

    def _start(
        self, kind: str, name: str, options: Mapping[str, object], environment: Mapping[str, str]
    ) -> None:
        (root := self._directory / name).mkdir()
        common = {"root_dir": str(root), "user": getpass.getuser(), "enable_fqdns_grains": False}
        (root / kind).write_text(
            yaml.safe_dump({**common, "publish_port": self._ports[0], **options})
        )
        process = subprocess.Popen(
            [_program(f"salt-{kind}"), "-c", root, "--log-level=quiet"],
            env={**self._environment, **environment},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)


def _program(name: str) -> str:
    return str(Path(sys.executable).with_name(name))
