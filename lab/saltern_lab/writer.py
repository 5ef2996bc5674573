"""A client that keeps using the API while a flow runs, and reports what it saw.

with Writer.in_lab(lab) as writer:
    operator.flow("removal", {"target": "m1"})
    report = writer.stop()
    assert not writer.lost()
"""

import base64
import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError, TimedOut
from saltern.common.model import https_url
from saltern_lab import layout
from saltern_lab.lab import Lab
from saltern_lab.options import Options
from saltern_lab.programs import tail
from saltern_lab.writer_client import Action, Job

API_PORT = 6443
API_URL = https_url(layout.addresses()[layout.MASTER], API_PORT)  # in an IPv4 lab
CREDENTIALS = ("ca.crt", "client.crt", "client.key")
PATIENCE = 60
READERS: tuple[Action, ...] = ("read", "reconnect", "resend")

Popen = Callable[..., "subprocess.Popen[Any]"]


@dataclass(frozen=True)
class Report:
    acknowledged: int
    failed: int
    longest_gap: float
    """Seconds with no write acknowledged, counting a silence that lasts until the end."""
    reads: int
    """On a connection that is kept open, and never sent again."""
    failed_reads: int
    errors: tuple[str, ...]
    """Each distinct failure, of a write or a read."""
    reconnects: int = 0
    """Reads on a new connection each."""
    failed_reconnects: int = 0
    read_errors: tuple[str, ...] = ()
    """Those of `errors` that a read met."""
    resending_reads: int = 0
    """On a kept connection, and sent once more if it closes or the answer has Retry-After."""
    failed_resending_reads: int = 0
    unexpected_read_errors: tuple[str, ...] = ()
    """Those of `read_errors` that the resending or the reconnecting reader met.

    A restart of an API server must cause none.
    """


class Writer:
    """Creates ConfigMaps one after another, from the start of a `with` block until `stop`."""

    def __init__(
        self,
        popen: Popen,
        url: str,
        credentials: Mapping[str, str] | Path,
        *,
        read: bool = False,
        seconds: float = 1200,
        interval: float = 0.1,
        timeout: float = 2,
    ) -> None:
        """`read` adds the readers. No client outlives `seconds`; `timeout` is for one request.

        `credentials` are the files' texts, or a directory that is read for each new connection.
        """
        self._popen = popen
        self._credentials = credentials
        self._actions: list[Action] = ["write", *READERS] if read else ["write"]
        run = f"writer-{secrets.token_hex(4)}"
        self._job = Job("write", url, "", run, seconds, interval, timeout)
        self._clients: dict[str, subprocess.Popen[Any]] = {}
        self._cleanup = ExitStack()

    @classmethod
    def in_lab(
        cls,
        lab: Lab,
        *,
        host: str = layout.MASTER,
        address: str | None = None,
        follow: bool = False,
        **options: Any,
    ) -> "Writer":
        """A writer on none of the hosts, that goes through the haproxy of `host` or to `address`.

        It copies that host's credentials. With `follow`, it goes along with a rotation of them.
        Where kubeadm has built the cluster, it has those of `admin.conf`.
        """
        url = https_url(address or lab.hosts[host], API_PORT)
        directory = lab.path(host, "/etc/saltern/admin")
        if Options.load().kubeadm and not follow:
            text = lab.path(layout.MASTER, "/root/.kube/config").read_text()
            return cls(lab.popen_in_network, url, _embedded(yaml.safe_load(text)), **options)
        copies = {name: (directory / name).read_text() for name in CREDENTIALS}
        return cls(lab.popen_in_network, url, directory if follow else copies, **options)

    def __enter__(self) -> "Writer":
        """Return once each client has had a request answered."""
        with ExitStack() as cleanup:
            self._directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            for name in CREDENTIALS:
                if isinstance(self._credentials, Path):
                    (self._directory / name).symlink_to(self._credentials / name)
                else:
                    (self._directory / name).write_text(self._credentials[name])
            for action in self._actions:
                self._clients[action] = self._start(replace(self._job, action=action), cleanup)
            until(Deadline(PATIENCE), "the client's first answer", self._require_answers)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def stop(self) -> Report:
        """Raises if a client ended early, since its report would hide what happened after."""
        for action, client in self._clients.items():
            if complaint := _finish(client):
                raise SalternError(f"The client that {action}s ended early:\n{complaint}")
        return self.report()

    def report(self) -> Report:
        """What has been seen so far."""
        writes, reads, reconnects, resending = map(self._attempts, ("write", *READERS))
        acknowledged = [write["at"] for write in writes if not write["error"]]
        return Report(
            acknowledged=len(acknowledged),
            failed=len(writes) - len(acknowledged),
            longest_gap=max(b - a for a, b in pairwise([*acknowledged, writes[-1]["at"]])),
            reads=len(reads),
            failed_reads=sum(bool(read["error"]) for read in reads),
            errors=_distinct_errors(writes + reads + reconnects + resending),
            reconnects=len(reconnects),
            failed_reconnects=sum(bool(read["error"]) for read in reconnects),
            read_errors=_distinct_errors(reads + reconnects + resending),
            resending_reads=len(resending),
            failed_resending_reads=sum(bool(read["error"]) for read in resending),
            unexpected_read_errors=_distinct_errors(reconnects + resending),
        )

    def lost(self) -> list[int]:
        """The numbers of the acknowledged writes that the cluster does not have."""
        acknowledged = {write["number"] for write in self._attempts("write") if not write["error"]}
        stored = until(Deadline(PATIENCE), "the list of what was written", self._stored)
        return sorted(acknowledged - stored)

    def _stored(self) -> set[int]:
        with ExitStack() as cleanup:
            job = replace(self._job, action="list", timeout=PATIENCE / 3)
            if complaint := _finish(self._start(job, cleanup)):
                raise NotYet(complaint)
        return set(json.loads((self._directory / "list").read_text()))

    def _start(self, job: Job, cleanup: ExitStack) -> "subprocess.Popen[Any]":
        argument = json.dumps(asdict(replace(job, credentials=str(self._directory))))
        argv = [sys.executable, "-m", "saltern_lab.writer_client", argument]
        with (self._directory / job.action).open("w") as output:
            pipes = {"stdin": subprocess.PIPE, "stdout": output, "stderr": subprocess.PIPE}
            client = cleanup.enter_context(self._popen(argv, **pipes, text=True))
        cleanup.callback(client.kill)
        return client

    def _attempts(self, action: str) -> list[dict[str, Any]]:
        log = (self._directory / action).read_text() if action in self._clients else ""
        return [json.loads(line) for line in log.split("\n")[:-1]]

    def _require_answers(self) -> None:
        for action, client in self._clients.items():
            attempts = self._attempts(action)
            if any(not attempt["error"] for attempt in attempts):
                continue
            seen = attempts[-1]["error"] if attempts else "no attempt"
            if client.poll() is not None:
                raise SalternError(f"The client could not {action}: {seen}\n{_finish(client)}")
            raise NotYet(seen)


def _embedded(kubeconfig: Mapping[str, Any]) -> dict[str, str]:
    fields = {**kubeconfig["clusters"][0]["cluster"], **kubeconfig["users"][0]["user"]}
    keys = ("certificate-authority-data", "client-certificate-data", "client-key-data")
    texts = (base64.b64decode(fields[key]).decode() for key in keys)
    return dict(zip(CREDENTIALS, texts, strict=True))


def _distinct_errors(attempts: list[dict[str, Any]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(attempt["error"] for attempt in attempts if attempt["error"]))


def _finish(client: "subprocess.Popen[Any]") -> str:
    """Close the client's input and wait for it. Return its complaint if it failed."""
    try:
        _, errors = client.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired as error:
        raise TimedOut(f"The client did not end within {PATIENCE} s.") from error
    return (tail(errors) or f"exit code {client.returncode}") if client.returncode else ""
