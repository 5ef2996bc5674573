"""An HTTP server that sleeps while idle, and that no client can hold up."""

import socket
import socketserver
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any

from .process import Fatal

MAX_BODY = 65536


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    authorization: str = ""
    body: str = ""
    query: str = ""


@dataclass(frozen=True)
class Response:
    status: int
    body: str
    content_type: str = "text/plain"
    location: str = ""


NOT_FOUND = Response(404, "404 page not found\n")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self,
        host: str,
        port: int,
        answer: Callable[[Request], Response],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.answer = answer
        self._tls = tls
        if not host and socket.has_dualstack_ipv6():
            host = "::"  # As in Go, no host means every address of both families.
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise Fatal(f"cannot listen on {host}:{port}: {error}") from error

    def run(self) -> None:
        self.serve_forever(poll_interval=3600)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = super().get_request()
        if self._tls:  # The handshake waits for the first read, in the client's own thread.
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        return connection, peer

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Health checks hang up rudely all the time.
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY:
            self.send_error(400, "Bad Content-Length")
            return
        request = Request(
            self.command,
            self.path.partition("?")[0],
            self.headers.get("Authorization", ""),
            self.rfile.read(int(length)).decode(errors="replace"),
            self.path.partition("?")[2],
        )
        response = self.server.answer(request)
        body = response.body.encode()
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        if response.location:
            self.send_header("Location", response.location)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_OPTIONS = do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the log."""
