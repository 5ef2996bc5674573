"""When the cluster's certificates end."""

from dataclasses import dataclass
from datetime import datetime

from saltern import components, pki
from saltern.record.contents import Record


@dataclass(frozen=True)
class Expiry:
    time: datetime
    holder: str
    renewable: bool


def nearest(record: Record) -> Expiry:
    """A CA comes before the certificates that end with it, as no renewal helps those."""
    cas = (
        Expiry(pki.expiry(ca.certificate), f"the {name} CA", renewable=False)
        for name, ca in record.keyring.authorities.items()
    )
    issued = (
        Expiry(pki.expiry(certificate), f"{components.label(name)} on {node}", renewable=True)
        for node in record.state.nodes
        for name, assignment in record.assigned(node).items()
        for certificate in assignment.certificates.values()
    )
    return min((*cas, *issued), key=lambda expiry: (expiry.time, expiry.renewable, expiry.holder))
