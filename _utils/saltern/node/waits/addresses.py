"""Where connections go."""

import ipaddress
import re
from dataclasses import dataclass

from saltern.common.errors import InvalidInput
from saltern.common.model import host_port
from saltern.node.waits.arguments import text, whole_number

_HOST = r"(\[[^\]]+\]|[\w.-]*)"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, value: object) -> "Address":
        found = re.fullmatch(rf"{_HOST}:(\d+)", value) if isinstance(value, str) else None
        if not found or not found[1]:
            raise InvalidInput("must be host:port, with an IPv6 address in brackets: [::1]:2379")
        return cls(parse_host(found[1]), parse_port(found[2]))

    def __str__(self) -> str:
        return host_port(self.host, self.port)


@dataclass(frozen=True)
class ConnectTo:
    """curl's `--connect-to`. An empty part matches anything, or leaves its part unchanged."""

    from_host: str
    from_port: int
    to_host: str
    to_port: int
    short_form: bool

    @classmethod
    def parse(cls, value: object) -> "ConnectTo":
        written = text(value)
        if _is_ipv6(written):
            written = f"[{written}]"
        if long := re.fullmatch(rf"{_HOST}:(\d*):{_HOST}:(\d*)", written):
            parts = long.groups()
        elif short := re.fullmatch(rf"{_HOST}(?::(\d+))?", written):
            parts = ("", "", *short.groups())
        else:
            raise InvalidInput("must be HOST, HOST:PORT or HOST:PORT:TO_HOST:TO_PORT")
        from_host, to_host = (parse_host(host) if host else "" for host in parts[::2])
        from_port, to_port = (parse_port(port) if port else 0 for port in parts[1::2])
        return cls(from_host, from_port, to_host, to_port, short_form=not long)

    def apply(self, address: Address, given: Address) -> Address:
        """Reroute `address`. The short forms apply to the `given` URL's address alone."""
        if self.short_form:
            matches = address == given
        else:
            matches = self.from_host in ("", address.host) and self.from_port in (0, address.port)
        if not matches:
            return address
        return Address(self.to_host or address.host, self.to_port or address.port)


def parse_host(host: str) -> str:
    if _is_ipv6(bare := host.strip("[]")):
        return bare
    if not re.fullmatch(r"[\w.-]+", host):
        raise InvalidInput(f"{host!r} is not a host name or an address")
    try:
        return host.encode("idna").decode().lower()
    except UnicodeError:
        raise InvalidInput(f"{host!r} has an empty or overlong label") from None


def parse_port(port: object) -> int:
    try:
        return whole_number(port, 1, 65535)
    except InvalidInput as error:
        raise InvalidInput(f"the port {error}") from None


def _is_ipv6(host: str) -> bool:
    try:
        ipaddress.IPv6Address(host)
    except ValueError:
        return False
    return True
