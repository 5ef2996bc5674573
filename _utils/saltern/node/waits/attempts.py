"""Network attempts that can be abandoned at any moment and leave nothing behind."""

import socket
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from saltern.common.deadline import Deadline, in_background
from saltern.common.errors import NotYet
from saltern.node.waits.addresses import Address

T = TypeVar("T")

# How long an attempt may be silent before a fresh one runs beside it.
PATIENCE = 2.0
# How long one of a name's addresses may be silent before the next is tried.
NEXT_ADDRESS_AFTER = 1.0


class Silence(NotYet):
    """A try was still unanswered when its time ran out."""


class Resolver:
    """A look-up cannot be interrupted, so attempts share the one in flight."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lookups: dict[Address, futures.Future[Sequence[Any]]] = {}

    def look_up(self, address: Address) -> "futures.Future[Sequence[Any]]":
        with self._lock:
            if address not in self._lookups or self._lookups[address].done():
                self._lookups[address] = in_background(
                    lambda: socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
                )
            return self._lookups[address]


class Attempt:
    """One run of a probe, in a thread. The probe keeps `stage` up to date."""

    def __init__(self, resolver: Resolver, probe: Callable[["Attempt"], str]) -> None:
        self.stage = "the try had not begun"
        self._resolver = resolver
        self._lock = threading.Lock()
        self._handles: list[socket.socket] = []
        self._ended: futures.Future[Any] = futures.Future()
        self.outcome = in_background(lambda: probe(self))

    def connect(self, address: Address) -> socket.socket:
        candidates = self._resolve(address)
        self.stage = f"{address} did not accept the connection"
        failures = []
        for position, (family, _, _, _, target) in enumerate(candidates, 1):
            limit = NEXT_ADDRESS_AFTER if position < len(candidates) else None
            try:
                return self._open(family, target, limit)
            except OSError as error:
                failures.append(f"{reason(error)} at {Address(*target[:2])}")
        raise NotYet("; ".join(failures))

    def end(self) -> None:
        """Wake the probe from whatever it is blocked in, and let it open nothing more."""
        with self._lock:
            self._ended.set_result(None)
            for handle in self._handles:
                with handle, suppress(OSError):  # It may never have connected.
                    handle.shutdown(socket.SHUT_RDWR)

    def _resolve(self, address: Address) -> Sequence[Any]:
        self.stage = f"the resolver did not answer for {address.host}"
        lookup = self._resolver.look_up(address)
        futures.wait([lookup, self._ended], return_when=futures.FIRST_COMPLETED)
        if not lookup.done():
            raise Silence(self.stage)
        try:
            return lookup.result()
        except OSError as error:
            raise NotYet(f"cannot resolve {address.host}: {reason(error)}") from error

    def _open(self, family: int, target: Any, limit: float | None) -> socket.socket:
        with socket.socket(family, socket.SOCK_STREAM) as connection:
            with self._lock:
                if self._ended.done():
                    raise Silence(self.stage)
                # A second descriptor stays valid when TLS takes over the first, or closes it.
                self._handles.append(connection.dup())
            connection.settimeout(limit)
            connection.connect(target)
            if self._ended.done():
                raise Silence(self.stage)
            if connection.getsockname() == connection.getpeername():
                # With no listener, Linux can connect a local ephemeral port to itself.
                raise ConnectionRefusedError("connection refused")
            connection.settimeout(None)
            return connection.dup()


class Dialer:
    """Makes the tries of one wait."""

    def __init__(self) -> None:
        self._resolver = Resolver()

    def ask(self, deadline: Deadline, probe: Callable[[Attempt], str]) -> str:
        """Return or raise what `probe` does.

        A slow server needs the first attempt left alone, and a lost connection needs a new one.
        So the first runs on beside one other, which is renewed, and either may answer.
        """
        running = [Attempt(self._resolver, probe)]
        try:
            while True:
                outcomes = [attempt.outcome for attempt in running]
                limit = min(PATIENCE, deadline.remaining)
                if done := futures.wait(outcomes, limit, futures.FIRST_COMPLETED).done:
                    return done.pop().result()
                if not deadline.remaining:
                    raise Silence(f"{running[0].stage} in {deadline.elapsed:.1f} s")
                if len(running) > 1:
                    running.pop().end()
                running.append(Attempt(self._resolver, probe))
        finally:
            for attempt in running:
                attempt.end()

    def knock(self, deadline: Deadline, address: Address) -> str:
        def probe(attempt: Attempt) -> str:
            attempt.connect(address).close()
            return "connection accepted"

        return self.ask(deadline, probe)


def reason(error: OSError) -> str:
    words = error.strerror or str(error)
    return words[:1].lower() + words[1:]
