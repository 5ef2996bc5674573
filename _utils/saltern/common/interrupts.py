"""Let Ctrl-C and SIGTERM end a flow where it can still say how to go on.

An exception from the handler itself could land in Salt's event loop, or in the middle of a write.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator

from saltern.common.errors import Interrupted

_NAMES = {signal.SIGINT: "Ctrl-C (SIGINT)", signal.SIGTERM: "SIGTERM"}
_received: list[str] = []


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """In the block, a first signal is only noted for `check`. A second one ends the process."""

    def note(number: int, _: object) -> None:
        _received.append(_NAMES[signal.Signals(number)])
        signal.signal(number, signal.SIG_DFL)

    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    before = {number: signal.signal(number, note) for number in _NAMES if is_main}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in before.items():
            signal.signal(number, handler)


def check() -> None:
    if _received:
        raise Interrupted(f"Interrupted by {_received[0]}.")
