"""The process behind `Writer`: a Kubernetes client that prints what happens to it as JSON lines.

Its one argument is a `Job`, as JSON. It stops when its standard input closes.
"""

import json
import select
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import ReadTimeoutError

from saltern.common.deadline import Deadline

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
LABEL = "saltern-writer"
PAGE_SIZE = 500

Action = Literal["write", "read", "reconnect", "resend", "list"]


@dataclass(frozen=True)
class Job:
    action: Action
    url: str
    credentials: str
    """A directory with `ca.crt`, `client.crt` and `client.key`."""
    run: str
    """Tells this writer's ConfigMaps from any other's."""
    seconds: float
    interval: float
    timeout: float


class ResendUnlessTimedOut(Retry):
    """urllib3 would also resend after a timeout, and hide a server that hangs."""

    def increment(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(error := options.get("error"), ReadTimeoutError):
            raise error
        return super().increment(*arguments, **options)


# After a closed connection, or an answer with Retry-After. A stopping API server gives both.
RESEND_ONCE = ResendUnlessTimedOut(total=1, connect=0, raise_on_status=False)


class Client:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = f"{job.credentials}/ca.crt"
        self._session.cert = (f"{job.credentials}/client.crt", f"{job.credentials}/client.key")
        if job.action == "resend":
            self._session.mount(job.url, HTTPAdapter(max_retries=RESEND_ONCE))

    def write(self, number: int) -> None:
        metadata = {"name": f"{self._job.run}-{number}", "labels": {LABEL: self._job.run}}
        self._request("POST", json={"metadata": metadata, "data": {"number": str(number)}})

    def read(self, _: int) -> None:
        self._request("GET", params={"limit": 1})

    def reconnect(self, number: int) -> None:
        """A read on a connection of its own, so that the proxy chooses a server every time."""
        self.read(number)
        self._session.close()

    def stored(self) -> Iterator[int]:
        query = {"labelSelector": f"{LABEL}={self._job.run}", "limit": PAGE_SIZE}
        while True:
            page = self._request("GET", params=query)
            yield from (int(item["data"]["number"]) for item in page["items"])
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def _request(self, method: str, **options: Any) -> Any:
        url = self._job.url + CONFIG_MAPS
        try:
            response = self._session.request(method, url, timeout=self._job.timeout, **options)
            response.raise_for_status()
            return response.json()
        except requests.RequestException:
            # With a new connection, the proxy can choose another server.
            self._session.close()
            raise


def repeat(job: Job) -> None:
    client = Client(job)
    attempts = {
        "write": client.write,
        "read": client.read,
        "reconnect": client.reconnect,
        "resend": client.read,
    }
    deadline = Deadline(job.seconds)
    for number in count():
        pace, failure = Deadline(job.interval), None
        try:
            attempts[job.action](number)
        except requests.RequestException as error:
            failure = str(error)
        print(json.dumps({"number": number, "at": time.monotonic(), "error": failure}), flush=True)
        if select.select([sys.stdin], [], [], pace.remaining)[0]:
            return
        if not deadline.remaining:
            sys.exit(f"It reached its limit of {job.seconds:g} s before it was stopped.")


def main(job: Job) -> None:
    if job.action != "list":
        repeat(job)
        return
    try:
        print(json.dumps(list(Client(job).stored())))
    except requests.RequestException as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))
