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
    """An authority comes before the certificates that end with it, as no renewal helps those."""
    authorities = (
        Expiry(pki.expiry(it.certificate), f"the {name} authority", renewable=False)
        for name, it in record.keyring.authorities.items()
    )
    issued = (
        Expiry(pki.expiry(certificate), f"{components.label(name)} on {node}", renewable=True)
        for node in record.state.nodes
        for name, assignment in record.assigned(node).items()
        for certificate in assignment.certificates.values()
    )
    return min((*authorities, *issued), key=lambda it: (it.time, it.renewable, it.holder))
