"""CoreDNS's upstream servers and stub zones."""

import ipaddress
import re

from saltern.common.errors import InvalidInput
from saltern.common.model import host_port
from saltern.config import formats, values


def _server(key: str, value: object) -> str:
    """ADDRESS or ADDRESS:PORT. CoreDNS takes no name here."""
    pair = re.fullmatch(
        r"([0-9.]+|\[.*\]):([0-9]+)", value.strip() if isinstance(value, str) else ""
    )
    address = formats.address(key, pair[1] if pair else value)
    if ipaddress.ip_address(address).is_loopback:
        raise InvalidInput(f"{key}: {address} is CoreDNS itself, inside its Pod. Use another.")
    return host_port(address, formats.port(key, pair[2]) if pair else 53)


def servers(key: str, value: object) -> list[str]:
    return values.names(key, value, _server)


def _zone_servers(key: str, value: object) -> list[str]:
    if not (found := servers(key, value)):
        raise InvalidInput(f"{key}: needs the address of at least one server.")
    return found


zones = values.mapping_of(formats.dns_name, _zone_servers)
