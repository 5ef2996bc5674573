"""`dex serve CONFIG`."""

import argparse
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..process import Fatal, log
from ..server import NOT_FOUND, Request, Response, Server
from . import keys, settings
from .provider import Provider

HEALTH_INTERVAL = 15


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="dex", allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("config", type=Path)
    config = settings.load(parser.parse_args(argv).config)
    web = config["web"]
    tls = _tls(web) if web.get("https") else None
    provider = Provider(config, keys.from_storage(config["storage"]))
    _listen(web.get("https"), provider.answer, tls)
    _listen(web.get("http"), provider.answer)
    _listen((config.get("telemetry") or {}).get("http"), _telemetry)
    while True:
        time.sleep(HEALTH_INTERVAL)
        provider.is_healthy = keys.takes_a_write(config["storage"])


def _tls(web: dict[str, Any]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(web["tlsCert"], web["tlsKey"])
    except OSError as error:
        raise Fatal(f"cannot load {web['tlsCert']} and {web['tlsKey']}: {error}") from error
    return context


def _listen(
    address: str | None, answer: Callable[[Request], Response], tls: ssl.SSLContext | None = None
) -> None:
    if address:
        host, _, port = address.rpartition(":")
        server = Server(host.strip("[]"), int(port), answer, tls)
        threading.Thread(target=server.run, daemon=True).start()
        log.info("listening on port %d", server.server_address[1])


def _telemetry(request: Request) -> Response:
    healthy = request.path in ("/healthz", "/healthz/live", "/healthz/ready")
    return Response(200, "Health check passed") if healthy else NOT_FOUND
