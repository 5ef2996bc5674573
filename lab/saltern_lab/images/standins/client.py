"""JSON over HTTP, as Kubernetes and etcd speak it, with timeouts that notice a frozen server."""

import http.client
import json
import os
import ssl
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .process import Fatal, Unavailable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
CONNECT_TIMEOUT = 2
READ_TIMEOUT = 6


class Rejected(Unavailable):
    """An error status. Even 401 and 403 pass, while an API server starts or a binding arrives."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Silent(Unavailable):
    """The server kept the connection but sent nothing."""


@dataclass(frozen=True)
class Client:
    url: str
    tls: ssl.SSLContext | None = None
    token_file: Path | None = None

    def request(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(b"".join(self._lines(method, path, body)))

    def stream(self, method: str, path: str, body: object = None) -> Generator[Any, None, None]:
        for line in self._lines(method, path, body):
            if not line.endswith(b"\n"):
                raise Unavailable(f"{self.url} broke off in the middle of an event")
            yield json.loads(line)

    def _lines(self, method: str, path: str, body: object) -> Generator[bytes, None, None]:
        what = f"{method} {self.url}{path}"
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}"}
        if self.token_file:  # Read every time: the kubelet rotates it.
            headers["Authorization"] = f"Bearer {self.token_file.read_text().strip()}"
        try:
            with closing(self._connection()) as connection:
                connection.request(
                    method, path, None if body is None else json.dumps(body), headers
                )
                connection.sock.settimeout(READ_TIMEOUT)
                with connection.getresponse() as response:
                    if response.status >= 300:
                        reason = response.read(600).decode(errors="replace").strip()
                        raise Rejected(f"{what}: {response.status} {reason}", response.status)
                    # Unlike readline, read1 reports a chunked body that was cut short.
                    rest = b""
                    while chunk := response.read1():
                        *lines, rest = (rest + chunk).split(b"\n")
                        yield from (line + b"\n" for line in lines)
                    if response.length:
                        raise http.client.IncompleteRead(rest, response.length)
                    if rest:
                        yield rest
        except TimeoutError as error:
            raise Silent(f"{what}: timed out") from error
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"{what}: {error}") from error

    def _connection(self) -> http.client.HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "http":
            return http.client.HTTPConnection(parts.netloc, timeout=CONNECT_TIMEOUT)
        return http.client.HTTPSConnection(parts.netloc, timeout=CONNECT_TIMEOUT, context=self.tls)


def in_cluster() -> Client:
    """The API server, as this Pod's service account."""
    try:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    except (KeyError, OSError) as error:
        raise Fatal(f"unable to load in-cluster configuration: {error!r}") from error
    host = f"[{host}]" if ":" in host else host
    return Client(f"https://{host}:{port}", tls, SERVICE_ACCOUNT / "token")
