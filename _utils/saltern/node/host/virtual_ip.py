"""Finding out who has the virtual address, and handing it on."""

import contextlib
import json
import socket
import time
from collections.abc import Iterator

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.node.host import programs, units

_DISCARD_PORT = 9
# A stale entry in the neighbour table takes the kernel 8 s to give up.
_NEIGHBOUR_TIMEOUT = 12
_TAKEOVER_TIMEOUT = 15
_FINISHING = 0.3  # seconds for requests that are under way
_TABLE = "inet saltern_virtual_ip"


def is_held(address: str) -> bool:
    return bool(programs.output("ip", "-oneline", "address", "show", "to", address).strip())


def neighbour(address: str) -> str | None:
    """The hardware address that answers for `address`. A host's firewall does not hide that."""

    def attempt() -> str | None:
        entries = json.loads(programs.output("ip", "-json", "neighbour", "show", "to", address))
        for entry in entries:
            if {"REACHABLE", "PERMANENT"} & {*entry["state"]}:
                return str(entry["lladdr"])
        if entries and all("FAILED" in entry["state"] for entry in entries):
            return None
        raise NotYet("the kernel is still asking")

    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.sendto(b"", (address, _DISCARD_PORT))
    except OSError as error:
        raise SalternError(f"Cannot send to {address}: {error.strerror}.") from None
    return until(Deadline(_NEIGHBOUR_TIMEOUT), f"an answer from {address}", attempt)


def release(address: str, port: int, unit: str, timeout: float) -> None:
    """Have another node take the address. If none does, this one takes it back."""
    with _new_connections_held(address):
        time.sleep(_FINISHING)
        # Once the address has gone, clients would learn of it only by a request that fails.
        units.systemctl("restart", "haproxy")
        units.systemctl("stop", unit)

    def answers() -> None:
        try:
            socket.create_connection((address, port), timeout=1).close()
        except OSError as error:
            raise NotYet(str(error)) from error

    try:
        until(Deadline(min(timeout, _TAKEOVER_TIMEOUT)), f"another node to take {address}", answers)
    except SalternError:
        units.systemctl("start", unit)
        raise


@contextlib.contextmanager
def _new_connections_held(address: str) -> Iterator[None]:
    """A client whose SYN is dropped sends it again, and then reaches the next holder."""
    family = "ip6" if ":" in address else "ip"
    # The rule ends by itself, in case this job is killed.
    programs.output(
        "nft",
        f"table {_TABLE} {{"
        f" set held {{ typeof {family} daddr; flags timeout;"
        f" elements = {{ {address} timeout 10s }}; }};"
        " chain input { type filter hook input priority -300;"
        f" {family} daddr @held tcp flags & (syn | ack) == syn drop; }}; }}",
    )
    try:
        yield
    finally:
        programs.output("nft", f"delete table {_TABLE}")
