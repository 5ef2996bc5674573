"""HTTP servers on loopback, well and badly behaved."""

import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler


class Server(socketserver.ThreadingTCPServer):
    """Gives its `replies` in turn and repeats the last. A reply is a function of the request."""

    allow_reuse_address = True

    def __init__(self, replies, host, port, context):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.replies = list(replies)
        self.context = context
        self.requests = []
        self.server_names = []
        self.stopping = threading.Event()
        self.port = self.server_address[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"{'https' if context else 'http'}://{self.address}"
        if context:
            context.sni_callback = lambda _, name, __: self.server_names.append(name)

    def finish_request(self, request, client_address):
        request.settimeout(30)
        with suppress(OSError):  # Clients hang up, and handshakes fail, on purpose.
            if self.context:
                request = self.context.wrap_socket(request, server_side=True)
            with request:
                _Handler(request, client_address, self)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.peer_certificate = self.server.context and self.connection.getpeercert()
        self.server.requests.append(self)
        replies = self.server.replies
        (replies.pop(0) if len(replies) > 1 else replies[0])(self)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serve(*replies, host="127.0.0.1", port=0, tls=None, client_ca=None):
    """Run a server. `tls` is its certificate `Pair`; with `client_ca` it demands the client's."""
    context = None
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls.cert, tls.key)
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(client_ca)
    with Server(replies or [answer()], host, port, context) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


@contextmanager
def refusing():
    """A `host:port` that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def answer(status=200, body="ok", delay=0, **headers):
    def reply(request):
        request.server.stopping.wait(delay)
        request.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **headers}.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(body.encode())

    return reply


def raw(start, then=b"", pause=0.05):
    """Send `start`, and repeat `then`, if given, for as long as the client stays."""

    def reply(request):
        request.wfile.write(start)
        while then and not request.server.stopping.wait(pause):
            request.wfile.write(then)

    return reply


def silent(request):
    """Say nothing until the client hangs up."""
    request.rfile.read(1)
