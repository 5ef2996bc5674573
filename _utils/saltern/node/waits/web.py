"""One HTTP try.

It uses `http.client`, which takes a ready socket and knows nothing of proxies or `.netrc`.
"""

import base64
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http import client
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from saltern import __version__
from saltern.common.errors import InvalidInput, NotYet
from saltern.node.waits.addresses import Address, ConnectTo, parse_host, parse_port
from saltern.node.waits.arguments import text
from saltern.node.waits.attempts import Attempt, reason
from saltern.node.waits.expectations import BODY_LIMIT, Answer, Expectation
from saltern.node.waits.redaction import Secrets, redact_url
from saltern.node.waits.tls import Tls

MOST_REDIRECTS = 10

_DEFAULT_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True)
class Url:
    scheme: str
    address: Address
    target: str = field(repr=False)
    written: str = field(repr=False)

    @classmethod
    def parse(cls, value: object) -> "Url":
        written = text(value).strip()
        try:
            parts = urlsplit(written)
            port = parts.port
            target = quote(parts.path or "/", safe="/%:@!$&'()*+,;=")
            query = quote(parts.query, safe="/%:@!$&'()*+,;=?[]")
        except ValueError:
            # Python's own message could quote part of a password.
            raise InvalidInput(f"{redact_url(written)!r} has a malformed host or port") from None
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or not written.isprintable():
            raise InvalidInput(f"{redact_url(written)!r} is not an http:// or https:// URL")
        port = _DEFAULT_PORTS[parts.scheme] if port is None else parse_port(port)
        address = Address(parse_host(parts.hostname), port)
        return cls(parts.scheme, address, f"{target}?{query}" if query else target, written)

    @property
    def origin(self) -> tuple[str, Address]:
        return self.scheme, self.address

    @property
    def host_header(self) -> str:
        return str(self.address).removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    def authorization(self) -> dict[str, str]:
        parts = urlsplit(self.written)
        if parts.username is None:
            return {}
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}

    def secrets(self) -> list[str]:
        parts = urlsplit(self.written)
        values = [pair.split("=", 1)[-1] for pair in parts.query.split("&")]
        return [parts.username or "", parts.password or "", *values]

    def __str__(self) -> str:
        return redact_url(self.written)


@dataclass
class HttpProbe:
    url: Url
    expectation: Expectation
    headers: dict[str, str] = field(repr=False)
    tls: Tls
    route: ConnectTo | None
    follow_redirects: bool

    def __post_init__(self) -> None:
        self.headers = self.url.authorization() | self.headers
        # A Host header is no secret, and is often what a message needs to name.
        sent = [value for name, value in self.headers.items() if name != "Host"]
        self._secrets = Secrets([*self.url.secrets(), *sent])
        self._contexts: dict[bool, ssl.SSLContext] = {}

    def __str__(self) -> str:
        destination = self._destination(self.url)
        return str(self.url) if destination == self.url.address else f"{self.url} via {destination}"

    def load_certificates(self) -> None:
        """Fail now if the files are unusable, and not at the first handshake."""
        if missing := self.tls.missing_files():
            raise InvalidInput(missing)
        if self.url.scheme == "https":
            self._context(with_identity=True)

    def __call__(self, attempt: Attempt) -> str:
        url, at_home = self.url, True
        for _ in range(MOST_REDIRECTS + 1):
            try:
                answer = self._get(attempt, url, at_home)
                if answer.location is None or answer.status in self.expectation.statuses:
                    return self.expectation.judge(answer, self._secrets.quote)
                url = self._follow(url, answer.status, answer.location)
            except NotYet as seen:
                if url is self.url:
                    raise
                raise NotYet(f"after a redirect to {self._show(url.written)}, {seen}") from seen
            # Another origin gets no credentials, and cannot aim them by redirecting back.
            at_home = at_home and url.origin == self.url.origin
        raise NotYet(f"more than {MOST_REDIRECTS} redirects, the last to {self._show(url.written)}")

    def _follow(self, url: Url, status: int, location: str) -> Url:
        seen = f"status {status}, a redirect to {self._show(location)}"
        if not self.follow_redirects:
            raise NotYet(f"{seen} (follow_redirects is off)")
        try:
            destination = Url.parse(urljoin(url.written, location))
        except (InvalidInput, ValueError):
            raise NotYet(f"{seen}, which is not an HTTP URL") from None
        if (url.scheme, destination.scheme) == ("https", "http"):
            raise NotYet(f"{seen}, which would leave TLS")
        return destination

    def _get(self, attempt: Attempt, url: Url, at_home: bool) -> Answer:
        headers = {
            "Host": url.host_header,
            "User-Agent": f"saltern/{__version__}",
            "Accept": "*/*",
            "Connection": "close",
        } | (self.headers if at_home else {})
        connection = attempt.connect(self._destination(url))
        try:
            if url.scheme == "https":
                attempt.stage = "connected, but the TLS handshake did not finish"
                connection = self._context(with_identity=at_home).wrap_socket(
                    connection, server_hostname=url.address.host
                )
            return _exchange(attempt, connection, url, headers)
        except ssl.SSLError as error:
            raise NotYet(self.tls.explain(error, url.address.host, at_home)) from error
        except client.RemoteDisconnected as error:
            raise NotYet("the server closed the connection without answering") from error
        except client.IncompleteRead as error:
            raise NotYet("the server closed the connection in the middle of the body") from error
        except (client.HTTPException, ValueError) as error:
            raise NotYet(f"the answer is not HTTP: {self._secrets.quote(str(error))}") from None
        except OSError as error:
            raise NotYet(f"connected, then {reason(error)}") from error
        finally:
            connection.close()

    def _context(self, with_identity: bool) -> ssl.SSLContext:
        # Reading a trust store costs more than many handshakes.
        if with_identity not in self._contexts:
            self._contexts[with_identity] = self.tls.context(with_identity)
        return self._contexts[with_identity]

    def _destination(self, url: Url) -> Address:
        return self.route.apply(url.address, self.url.address) if self.route else url.address

    def _show(self, location: str) -> str:
        return self._secrets.quote(redact_url(location))


def _exchange(
    attempt: Attempt, connection: socket.socket, url: Url, headers: dict[str, str]
) -> Answer:
    attempt.stage = "connected, but no complete answer came"
    conversation = client.HTTPConnection(url.address.host, url.address.port)
    conversation.sock = connection
    # A server that has hung up may have said why first, in a TLS alert or an answer.
    with suppress(ConnectionError, ssl.SSLEOFError):
        conversation.request("GET", url.target, headers=headers)
    with closing(conversation.getresponse()) as response:
        attempt.stage = f"status {response.status}, but the body did not end"
        body = response.read(BODY_LIMIT + 1)
        truncated = len(body) > BODY_LIMIT
        if response.length and not truncated:
            raise client.IncompleteRead(body)
        location = response.getheader("Location") if response.status in _REDIRECTS else None
        decoded = _decode(body[:BODY_LIMIT], response.headers.get_content_charset("utf-8"))
        return Answer(response.status, location, decoded, truncated)


def _decode(body: bytes, charset: str) -> str:
    try:
        return body.decode(charset, "replace")
    except (LookupError, ValueError):
        return body.decode("utf-8", "replace")


def parse_headers(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"must be a mapping, not {type(value).__name__}")
    headers = {}
    for name, content in value.items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise InvalidInput("has a key that is not a header's name")
        if isinstance(content, bool) or not isinstance(content, str | int):
            raise InvalidInput(f"{name} must be text; put it in quotes")
        # A token read from a file often ends in a newline.
        line = str(content).strip()
        if not re.fullmatch(r"[\t -~]*", line):
            raise InvalidInput(f"{name} must be one line of ASCII")
        headers[name.title()] = line
    return headers
