"""Calls to etcd's JSON gateway. Each has a total deadline and goes only where it was sent."""

import copy
import json
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from saltern.common import https
from saltern.common.deadline import within
from saltern.common.errors import InvalidInput, SalternError, TimedOut

Reply = dict[str, Any]

_CHUNK = 64 * 1024
# What etcd's answers hold, wherever they have these keys. It sends 64-bit numbers as text.
_SHAPE = {
    "header": {"cluster_id": int, "member_id": int, "revision": int},
    "members": [
        {"ID": int, "name": str, "peerURLs": [str], "clientURLs": [str], "isLearner": bool}
    ],
    "alarms": [{"memberID": int, "alarm": str}],
    "kvs": [{"key": str, "value": str}],
    "errors": [str],
    "result": {"blob": str},
    "version": str,
    **dict.fromkeys(("leader", "raftIndex", "raftTerm", "dbSize", "dbSizeInUse"), int),
}


class CallFailed(SalternError):
    """One call to one URL did not succeed."""


class Rejected(CallFailed):
    """etcd answered with an error. Only its text is stable between versions."""


class Unanswered(CallFailed):
    """No answer came, so a change that was asked for may or may not happen."""


class Misconfigured(CallFailed):
    """The two sides cannot talk until the TLS files, the URL or the server's settings change."""


class Unreachable(SalternError):
    """No endpoint listed the members."""

    def __init__(self, causes: Mapping[str, CallFailed]) -> None:
        self.causes = dict(causes)
        lines = [f"  {url}: {cause}" for url, cause in causes.items()]
        super().__init__("\n".join(["No etcd endpoint lists the members:", *lines]))

    @property
    def lasting(self) -> bool:
        """Whether trying again is pointless."""
        return all(isinstance(cause, Misconfigured) for cause in self.causes.values())


class Connection:
    """Where to ask for the member list, and the TLS files that every member accepts."""

    def __init__(
        self,
        endpoints: Sequence[str],
        ca_bundle: str | Path | None = None,
        cert: str | Path | None = None,
        key: str | Path | None = None,
    ) -> None:
        if problems := _endpoint_problems(endpoints) + _tls_problems(ca_bundle, cert, key):
            raise InvalidInput(problems)
        self.endpoints = tuple(dict.fromkeys(url.rstrip("/") for url in endpoints))
        self.ca_bundle = str(ca_bundle) if ca_bundle else None
        self.cert = str(cert) if cert else None
        self.key = str(key) if key else None

    def also(self, endpoints: Iterable[str]) -> "Connection":
        """The same connection with more endpoints."""
        wider = copy.copy(self)
        wider.endpoints = tuple(dict.fromkeys((*self.endpoints, *endpoints)))
        return wider

    def call(self, url: str, method: str, body: Mapping[str, object], timeout: float) -> Reply:
        """Call a gateway method, such as `cluster/member/list`, at one client URL."""
        return self._fetch(f"{url}/v3/{method}", body, timeout)

    def get(self, url: str, path: str, timeout: float) -> Reply:
        """Read one of etcd's plain JSON pages, such as `health`."""
        return self._fetch(f"{url}/{path}", None, timeout)

    def stream(self, url: str, method: str, patience: float) -> Iterator[Reply]:
        """Yield a streaming method's results. `patience` bounds each read, not the whole."""
        with self._open(f"{url}/v3/{method}", {}, patience) as response:
            for line in filter(None, response.iter_lines(_CHUNK)):
                message = _decode(line)
                if "result" not in message:
                    raise Rejected(_complaint(message))
                yield message["result"]

    def _fetch(self, url: str, body: Mapping[str, object] | None, timeout: float) -> Reply:
        def exchange() -> Reply:
            # The sockets' own limit only ends a thread that `within` has abandoned.
            with self._open(url, body, timeout + 1) as response:
                return _decode(response.content)

        try:
            return within(timeout, exchange)
        except TimedOut as error:
            raise Unanswered(str(error)) from error

    @contextmanager
    def _open(
        self, url: str, body: Mapping[str, object] | None, patience: float
    ) -> Iterator[requests.Response]:
        try:
            with (
                https.session() as session,
                session.request(
                    "GET" if body is None else "POST",
                    url,
                    json=body,
                    verify=self.ca_bundle or True,
                    cert=(self.cert, self.key) if self.cert and self.key else self.cert,
                    timeout=patience,
                    allow_redirects=False,
                    stream=True,
                ) as response,
            ):
                if response.status_code != 200:
                    raise _http_failure(response)
                yield response
        except requests.RequestException as error:
            raise _network_failure(error, tls=url.startswith("https:")) from error


def is_url(value: object) -> bool:
    """Whether this is `http(s)://host:port` and no more, the only form that etcd takes."""
    if not isinstance(value, str) or any(c.isspace() or c in ",=@" for c in value):
        return False
    try:
        parts = urlsplit(value)
        addressed = bool(parts.hostname and parts.port)
    except ValueError:
        return False
    return addressed and value in (f"http://{parts.netloc}", f"https://{parts.netloc}")


def _endpoint_problems(endpoints: object) -> list[str]:
    if not endpoints:
        return ["endpoints is required: a list of one or more client URLs"]
    if isinstance(endpoints, str) or not isinstance(endpoints, Sequence):
        return [f"endpoints must be a list of client URLs, not {endpoints!r}"]
    return [
        f"endpoints: {url!r} is not a URL like https://HOST:2379"
        for url in endpoints
        if not (isinstance(url, str) and is_url(url.rstrip("/")))
    ]


def _tls_problems(
    ca_bundle: str | Path | None, cert: str | Path | None, key: str | Path | None
) -> list[str]:
    problems = [
        f"{argument}: {path!r} is not a file"
        for argument, path in {"ca_bundle": ca_bundle, "cert": cert, "key": key}.items()
        if path is not None and not (isinstance(path, str | Path) and Path(path).is_file())
    ]
    if key and not cert:
        problems.append("key was given without cert")
    if problems:
        return problems
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_bundle:
            context.load_verify_locations(ca_bundle)
    except OSError as error:
        problems.append(f"ca_bundle: cannot load certificates from {ca_bundle}: {error}")
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")  # or OpenSSL prompts for one
    except OSError as error:
        problems.append(f"cert: cannot load {cert} with the key in {key or cert}: {error}")
    return problems


def _decode(content: bytes) -> Reply:
    try:
        reply = json.loads(content)
    except ValueError:
        reply = None
    if not (isinstance(reply, dict) and _fits(reply, _SHAPE)):
        raise Unanswered(f"the answer is not etcd's: {content[:80]!r}")
    return reply


def _fits(value: object, shape: object) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            _fits(value[key], shape[key]) for key in shape.keys() & value.keys()
        )
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    return str(value).isdecimal() if shape is int else type(value) is shape


def _complaint(reply: Reply) -> str:
    error = reply.get("error")
    source = error if isinstance(error, dict) else reply
    return str(source.get("message") or source.get("reason") or json.dumps(reply)[:200])


def _http_failure(response: requests.Response) -> CallFailed:
    status = response.status_code
    if response.is_redirect:
        return Misconfigured(f"HTTP {status}, a redirect to {response.headers['location']}")
    try:
        complaint = _complaint(_decode(response.content))
    except Unanswered:
        seen = f"HTTP {status}: {response.text.strip()[:200]}"
        if status == 404:
            return Misconfigured(f"{seen} (this needs etcd 3.4+ with enable-grpc-gateway: true)")
        return Misconfigured(seen) if status == 400 else Unanswered(seen)
    if "tls: " in complaint:
        # The gateway is itself a client of etcd, and presents the server's certificate.
        complaint += " (the server's own certificate needs the clientAuth usage)"
    return Rejected(complaint)


def _root_cause(error: BaseException) -> BaseException:
    wrapped = [item for item in error.args if isinstance(item, BaseException)]
    cause = error.__cause__ or next(iter(wrapped), None)
    return _root_cause(cause) if cause else error


def _network_failure(error: BaseException, tls: bool) -> CallFailed:
    error = _root_cause(error)
    if tls and isinstance(error, ssl.SSLEOFError | ConnectionResetError | BrokenPipeError):
        # In TLS 1.3 the alert that gives the reason often loses the race with the hang-up.
        return Unanswered(
            "it closed the connection; it may be stopping, or want another client certificate"
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return Misconfigured(f"its certificate is not accepted: {error.verify_message}")
    if isinstance(error, ssl.SSLError):
        if any(sign in str(error) for sign in ("CERTIFICATE", "UNKNOWN_CA")):
            return Misconfigured(f"it seems to want another client certificate: {error}")
        return Unanswered(f"TLS failed: {error}")
    if isinstance(error, OSError) and error.strerror:
        return Unanswered(error.strerror.lower())
    return Unanswered(str(error) or type(error).__name__)
