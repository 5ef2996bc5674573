"""Being the first process of a container."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger("stand-in")


class Fatal(Exception):
    """The real program would exit here."""


class Unavailable(Exception):
    """Something is missing or silent, and may not be for long."""


def run(name: str, main: Callable[[list[str]], object]) -> None:
    # PID 1 ignores any signal that it has no handler for.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {name} stand-in: %(message)s")
    try:
        main(sys.argv[1:])
    except (Fatal, Unavailable) as error:
        log.error("%s", error)
        sys.exit(1)


def patiently(attempt: Callable[[], T], seconds: float = 60) -> T:
    """Repeat `attempt` while it raises `Unavailable`, for at most `seconds`."""
    end = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except Unavailable as error:
            if time.monotonic() > end:
                raise
            log.warning("%s; trying again", error)
        time.sleep(0.5)
