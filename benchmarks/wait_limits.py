"""Waits on servers that misbehave: how late each ends, and its CPU.

python -m benchmarks.wait_limits
"""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from saltern.common.errors import TimedOut
from saltern.node import waits
from tests.support.certificates import Authority
from tests.support.servers import answer, raw, serve, silent

TIMEOUT = 3
OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def elsewhere(reply: object, **options: Any) -> Iterator[str]:
    """A server's URL. It runs in another process, so that its CPU time is not counted."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run() -> None:
        with serve(reply, **options) as server:
            theirs.send(server.url)
            theirs.recv()

    process = context.Process(target=run, daemon=True)
    process.start()
    yield ours.recv()
    ours.send("stop")
    process.join()


def measure_failure(label: str, url: str, **arguments: Any) -> None:
    wall, cpu = time.monotonic(), time.process_time()
    with suppress(TimedOut):
        waits.http(url, timeout=TIMEOUT, **arguments)
    wall, cpu = time.monotonic() - wall, time.process_time() - cpu
    print(f"{label:24} overshoot {wall - TIMEOUT:.2f} s, CPU {cpu / wall:.1%}")


def main() -> None:
    for label, reply in {
        "silent": silent,
        "dripping headers": raw(OK + b"X-Slow: ", b"x"),
        "dripping body": raw(OK + b"\r\n", b"x"),
        "endless body": raw(OK + b"\r\n", b"x" * 65536, 0),
    }.items():
        with elsewhere(reply) as url:
            measure_failure(label, url, match="ready")
    with tempfile.TemporaryDirectory() as directory:
        ca = Authority(directory)
        pair = ca.issue("both")
        with elsewhere(answer(503), tls=pair, client_ca=ca.cert) as url:
            measure_failure("503 over mutual TLS", url, ca_bundle=ca.cert, **vars(pair))


if __name__ == "__main__":
    main()
