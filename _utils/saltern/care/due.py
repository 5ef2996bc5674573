"""Which jobs are due. This reads only the master's disk, so a restart loses nothing."""

from datetime import datetime, timedelta

from saltern.backup import catalog
from saltern.common import pki
from saltern.flows import renew
from saltern.record.contents import Record
from saltern.record.store import Store

RECENT_FLOWS = 20  # how much of the history is read
# A renewal that cannot succeed still runs the final check and writes to the history.
_BETWEEN_RENEWALS = timedelta(hours=6)


def snapshot(store: Store, interval: timedelta, now: datetime) -> bool:
    """Whether a snapshot is due. One dated in the future by a wrong clock is ignored."""
    latest = catalog.latest(store.snapshots)
    return not (latest and now - interval < latest.taken <= now)


def renewal(store: Store, record: Record, margin: timedelta, now: datetime) -> bool:
    """A CA counts too: the renewal then fails, and names the rotation that replaces it."""
    certificates = {ca.certificate for ca in record.keyring.authorities.values()}
    for node in record.state.nodes:
        for assignment in record.assigned(node).values():
            certificates.update(assignment.certificates.values())
    # A renewal that stopped may have recorded a certificate that its node never got.
    is_needed = renew.KEY in record.state.unfinished or not all(
        pki.is_valid(certificate, now, margin) for certificate in certificates
    )
    return is_needed and not _has_just_run(store, now)


def _has_just_run(store: Store, now: datetime) -> bool:
    """A killed renewal does not count, so that it is resumed at once."""
    return any(
        now - _BETWEEN_RENEWALS < datetime.fromisoformat(entry["started"]) <= now
        for entry in store.history(RECENT_FLOWS).values()
        if entry["flow"] == "renew" and entry["result"] != "unfinished"
    )
