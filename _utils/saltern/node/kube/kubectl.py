"""Running kubectl: with a deadline, without a shell, and patiently while the API is away."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saltern.common import paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError

# A Kubernetes object, as JSON data.
Object = dict[str, Any]

# Seconds between looks at the cluster. Each look starts a process.
POLL = 0.5
# One frozen API server must not use up the deadline: the next try may reach another.
REQUEST_TIMEOUT = 15
# A call that starts at the deadline gets this long, so that a wait can say what it last saw.
LAST_CALL = 5

# kubectl exits with 1 whatever went wrong, so only its words tell what is worth another try.
_TRANSIENT = re.compile(
    r"""connection\ refused | was\ refused | connection\ reset | connection\ lost | broken\ pipe
    | \bEOF\b | GOAWAY | stream\ error | no\ route\ to\ host | network\ is\ unreachable
    | i/o\ timeout | handshake\ timeout | Client\.Timeout | deadline\ exceeded
    | etcdserver: | rpc\ error: | context\ canceled
    | \((InternalError|ServiceUnavailable|ServerTimeout|Timeout|TooManyRequests)\)
    | unable\ to\ handle\ the\ request | apiserver\ is\ shutting\ down | not\ yet\ ready
    | doesn't\ have\ a\ resource\ type | because\ it\ is\ being\ terminated
    | error\ looking\ up\ service\ account""",
    re.VERBOSE,
)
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
        options = [f"--kubeconfig={self.kubeconfig}", f"--request-timeout={REQUEST_TIMEOUT}s"]
        if self.server:
            options.append(f"--server={self.server}")
        try:
            done = subprocess.run(
                [self.binary, verb, *options, *arguments],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
                # Neither the minion's proxy settings nor root's kubectl preferences apply.
                env={"HOME": str(Path.home()), "PATH": os.defpath, "KUBERC": "off"},
            )
        except subprocess.TimeoutExpired as error:
            raise NotYet(f"kubectl {verb} got no answer in {seconds:.0f} s") from error
        except OSError as error:
            raise SalternError(f"Cannot run {self.binary}: {error.strerror}.") from error
        if done.returncode == 0:
            return done.stdout
        output = _complaint(done.stderr) or f"exit status {done.returncode}"
        if "(Conflict)" in output:
            raise Conflict(verb, output)
        if done.returncode < 0 or _TRANSIENT.search(output):
            raise NotYet(output)
        raise KubectlFailed(verb, output)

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
        return list(printed["items"]) if printed["kind"].endswith("List") else [printed]

    def get(self, deadline: Deadline, kind: str, name: str) -> Object | None:
        """A cluster-wide object, or None when the API says that there is none."""
        # Unlike a 404, which a proxy could send too, an empty list can only come from the API.
        selector = f"--field-selector=metadata.name={name}"
        found = self.objects(deadline, "get", kind, selector, "--show-managed-fields")
        return found[0] if found else None

    def apply(self, deadline: Deadline, objects: list[Object], *options: str) -> list[Object]:
        """Apply on the server, and return the objects as they then are."""
        return self.apply_text(deadline, "\n".join(map(json.dumps, objects)), *options)

    def apply_text(self, deadline: Deadline, manifest: str, *options: str) -> list[Object]:
        return self.objects(
            deadline,
            "apply",
            "--server-side",
            "--field-manager=saltern",
            "--force-conflicts",
            "--validate=strict",
            "--filename=-",
            *options,
            stdin=manifest,
        )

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
