"""One client that writes to etcd, key after key, from a process of its own."""

import base64
import json
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from multiprocessing.connection import Connection
from urllib.parse import urlsplit

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError

PREFIX = "write/"
TIMEOUT = 0.25
PAUSE = 0.005
LIFETIME = 180


@dataclass(frozen=True)
class Write:
    """A write that fails is sent again, so `sent` is its first try. Both are monotonic times."""

    key: str
    sent: float
    acknowledged: float


@contextmanager
def writing(url: str) -> Iterator[list[Write]]:
    """Write for the length of the block, at whose end the list is filled."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(url, theirs), daemon=True)
    process.start()
    writes: list[Write] = []
    try:
        yield writes
        if not process.is_alive():
            raise SalternError(f"The writer did not last; its limit is {LIFETIME} s.")
        ours.send("stop")
        if not ours.poll(LIFETIME):
            raise SalternError("etcd never acknowledged the last write.")
        writes += ours.recv()
    finally:
        process.kill()
        process.join()


def _run(url: str, control: Connection) -> None:
    deadline, writes = Deadline(LIFETIME), list[Write]()
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT)) as connection:
        while not control.poll(PAUSE):
            key, sent = f"{PREFIX}{len(writes)}", time.monotonic()
            while deadline.remaining and not _put(connection, key):
                time.sleep(PAUSE)
            if not deadline.remaining:
                return
            writes.append(Write(key, sent, time.monotonic()))
    control.send(writes)


def _put(connection: HTTPConnection, key: str) -> bool:
    encoded = base64.b64encode(key.encode()).decode()
    with suppress(OSError, HTTPException):
        connection.request("POST", "/v3/kv/put", json.dumps({"key": encoded}).encode())
        response = connection.getresponse()
        response.read()
        return response.status == 200
    connection.close()
    return False
