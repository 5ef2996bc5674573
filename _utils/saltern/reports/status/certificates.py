"""When the cluster's certificates begin and end."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from saltern import components
from saltern.common import pki
from saltern.record.contents import Record


@dataclass(frozen=True)
class Expiry:
    time: datetime
    holder: str
    renewable: bool
    valid_from: datetime


def nearest(record: Record) -> Expiry:
    """A CA comes before the certificates that end with it, as no renewal helps those."""
    return min(_all(record), key=lambda expiry: (expiry.time, expiry.renewable, expiry.holder))


def not_yet_valid(record: Record, now: datetime) -> list[Expiry]:
    """The certificates that are not valid yet, with the CAs first."""
    return [each for each in _all(record) if each.valid_from > now]


def _all(record: Record) -> Iterator[Expiry]:
    def of(certificate: str, holder: str, *, renewable: bool) -> Expiry:
        return Expiry(pki.expiry(certificate), holder, renewable, pki.valid_from(certificate))

    for name, ca in record.keyring.authorities.items():
        yield of(ca.certificate, f"the {name} CA", renewable=False)
    for node in sorted(record.state.nodes):
        for name, assignment in record.assigned(node).items():
            for certificate in assignment.certificates.values():
                yield of(certificate, f"{components.label(name)} on {node}", renewable=True)
