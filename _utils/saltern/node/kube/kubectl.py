"""Running kubectl: with a deadline, without a shell, and patiently while the API is away."""

import contextlib
import json
import os
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from saltern.common import paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError

# A Kubernetes object, as JSON data.
Object = dict[str, Any]
T = TypeVar("T")

# Seconds between looks at the cluster. Each look starts a process.
POLL = 0.5
# One frozen API server must not use up the deadline: the next try may reach another.
REQUEST_TIMEOUT = 15
# A call that starts at the deadline gets this long, so that a wait can say what it last saw.
LAST_CALL = 5
# The server refuses unknown fields anyway, so kubectl need not load the OpenAPI schema.
APPLY = (
    *("apply", "--server-side", "--field-manager=saltern", "--force-conflicts"),
    *("--validate=false", "--filename=-"),
)

# kubectl exits with 1 whatever went wrong, so only its words tell what is worth another try.
_TRANSIENT = re.compile(
    r"""connection\ refused | was\ refused | connection\ reset | connection\ lost | broken\ pipe
    | \bEOF\b | GOAWAY | stream\ error | no\ route\ to\ host | network\ is\ unreachable
    | i/o\ timeout | handshake\ timeout | Client\.Timeout | deadline\ exceeded
    | etcdserver: | rpc\ error: | context\ canceled
    | \((InternalError|ServiceUnavailable|ServerTimeout|Timeout|TooManyRequests)\)
    | unable\ to\ handle\ the\ request | apiserver\ is\ shutting\ down | not\ yet\ ready
    | doesn't\ have\ a\ resource\ type | because\ it\ is\ being\ terminated
    | error\ looking\ up\ service\ account
    | saltern-removed-hosts  # each API server takes a moment to let a host in again""",
    re.VERBOSE,
)
_WATCH = ("--watch", "--output-watch-events", "--output=json")  # an event on each line
_WATCH_SECONDS = 10
_LOG_LINE = re.compile(r"[IWE]\d{4} \d\d:")


class KubectlFailed(SalternError):
    """kubectl failed in a way that repeating the same call would not fix."""

    def __init__(self, verb: str, output: str) -> None:
        super().__init__(f"kubectl {verb} failed: {output}")
        self.output = output


class Conflict(KubectlFailed):
    """The object changed after it was read. Read it again."""


@dataclass(frozen=True)
class Kubectl:
    binary: str = paths.KUBECTL
    kubeconfig: str = paths.kubeconfig("admin")
    server: str = ""  # one API server, in place of the kubeconfig's haproxy

    def run(self, deadline: Deadline, *arguments: str, stdin: str = "") -> str:
        """Return what kubectl prints. The call may be repeated, so it must be idempotent."""
        return until(
            deadline,
            "the Kubernetes API",
            lambda: self.run_once(max(deadline.remaining, LAST_CALL), *arguments, stdin=stdin),
            POLL,
        )

    def run_once(self, seconds: float, verb: str, *arguments: str, stdin: str = "") -> str:
        """Return what kubectl prints, or raise `NotYet` for a failure that may pass."""
        try:
            with self._started(verb, *arguments) as process:
                printed, errors = process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired as error:
            raise NotYet(f"kubectl {verb} got no answer in {seconds:.0f} s") from error
        if process.returncode == 0:
            return printed
        output = _complaint(errors) or f"exit status {process.returncode}"
        if "(Conflict)" in output:
            raise Conflict(verb, output)
        if process.returncode < 0 or _TRANSIENT.search(output):
            raise NotYet(output)
        raise KubectlFailed(verb, output)

    def watch(
        self, deadline: Deadline, what: str, attempt: Callable[[list[Object]], T], *arguments: str
    ) -> T:
        """Like `until`, but `attempt` gets what `kubectl get` finds, each time that changes."""

        def follow() -> T:
            live: dict[str, Object] = {}
            with self._started("get", *_WATCH, *arguments) as process:
                assert process.stdout
                timer = threading.Timer(min(deadline.remaining, _WATCH_SECONDS), process.kill)
                timer.daemon = True
                timer.start()
                for event in map(
                    json.loads, takewhile(lambda it: it.endswith("\n"), process.stdout)
                ):
                    if event["type"] in ("ADDED", "MODIFIED"):
                        live[event["object"]["metadata"]["uid"]] = event["object"]
                    elif event["type"] == "DELETED":
                        live.pop(event["object"]["metadata"]["uid"], None)
                    with contextlib.suppress(NotYet):
                        return attempt(list(live.values()))
            # A watch also ends in silence, so only a list tells why it has, and what there is.
            return attempt(self.objects(deadline, "get", *arguments))

        return until(deadline, what, follow, POLL)

    @contextlib.contextmanager
    def _started(self, verb: str, *arguments: str) -> Iterator["subprocess.Popen[str]"]:
        options = [f"--kubeconfig={self.kubeconfig}", f"--request-timeout={REQUEST_TIMEOUT}s"]
        if self.server:
            options.append(f"--server={self.server}")
        try:
            process = subprocess.Popen(
                [self.binary, verb, *options, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                # Neither the minion's proxy settings nor root's kubectl preferences apply.
                env={"HOME": str(Path.home()), "PATH": os.defpath, "KUBERC": "off"},
            )
        except OSError as error:
            raise SalternError(f"Cannot run {self.binary}: {error.strerror}.") from error
        with process:
            try:
                yield process
            finally:
                process.kill()

    def objects(self, deadline: Deadline, *arguments: str, stdin: str = "") -> list[Object]:
        """The objects that a command prints, however many there are."""
        verb, *rest = arguments
        output = self.run(deadline, verb, "--output=json", *rest, stdin=stdin)
        if not output.strip():
            return []
        try:
            printed = json.loads(output)
        except ValueError as error:
            raise KubectlFailed(verb, f"it printed {output[:200]!r}, not JSON") from error
        return list(printed["items"]) if "items" in printed else [printed]

    def get(self, deadline: Deadline, kind: str, name: str) -> Object | None:
        """A cluster-wide object, or None when the API says that there is none."""
        # Unlike a 404, which a proxy could send too, an empty list can only come from the API.
        selector = f"--field-selector=metadata.name={name}"
        found = self.objects(deadline, "get", kind, selector, "--show-managed-fields")
        return found[0] if found else None

    def apply(self, deadline: Deadline, objects: list[Object], *options: str) -> list[Object]:
        """Apply on the server, and return the objects as they then are."""
        return self.objects(deadline, *APPLY, *options, stdin="\n".join(map(json.dumps, objects)))

    def delete(self, deadline: Deadline, item: Object) -> None:
        """Ask for an object to go. On a dead node a Pod never does, so this does not wait."""
        self.run(
            deadline,
            "delete",
            "--ignore-not-found",
            "--wait=false",
            f"--namespace={item['metadata'].get('namespace', 'default')}",
            "--",
            item["kind"],
            item["metadata"]["name"],
        )


def _complaint(stderr: str) -> str:
    lines = [line for line in stderr.splitlines() if line.strip()]
    return "\n".join(dict.fromkeys([line for line in lines if not _LOG_LINE.match(line)] or lines))
