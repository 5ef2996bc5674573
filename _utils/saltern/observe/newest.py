"""Find the newest authentic copy of the record that a node has, and fetch it."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace

from saltern.common.commands import orchestrate
from saltern.common.errors import Refused, SalternError
from saltern.common.wording import listed
from saltern.observe.fleet import Call, Fleet
from saltern.observe.state import ObservedState
from saltern.record import copies, sealing
from saltern.record.contents import Record
from saltern.record.copies import Label

LOST = "lost"  # as a restore's `key`: go on without the nodes' copies
_ASKING = 120.0


class NeedsKey(Refused):
    """The nodes have a newer record than this master can open."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            reason,
            f"If the recovery key is lost for good, a restore with key={LOST} goes on with an "
            "older record. Otherwise, put the key on this master as PATH, and then:",
            orchestrate("restore", record_only=True, key="PATH"),
        )


def newer_copies(observed: ObservedState, keys: Sequence[str]) -> dict[str, Label]:
    """The authentic ones with the highest serial number, if that is above the record's.

    Only the newest key vouches for a copy: the others were replaced, perhaps for a reason.
    """
    authentic = {
        name: label
        for name in sorted(observed.hosts)
        if (label := _copy_on(observed, name)) and keys and label.is_authentic(keys[0])
    }
    newest = max((label.serial for label in authentic.values()), default=0)
    if newest <= observed.record.serial:
        return {}
    return {name: label for name, label in authentic.items() if label.serial == newest}


def require_no_unopened(observed: ObservedState) -> None:
    """For a record that was never copied: refuse if a node has a copy, which must be newer."""
    state = observed.state
    holders = [
        name
        for name, host in observed.hosts.items()
        if _copy_on(observed, name) and host.owner and host.owner["cluster"] == state.name
    ]
    if holders:
        raise NeedsKey(
            f"the record of cluster {state.name} is on {listed(holders)}, and this master has no "
            "recovery key that opens it."
        )


def fetch(fleet: Fleet, labels: Mapping[str, Label], keys: Sequence[str]) -> tuple[str, Record]:
    """The record in these copies, and the node that gave it."""
    failures = []
    for node, label in labels.items():
        try:
            return node, copies.unpack(label, _download(fleet, node, label.size), keys)
        except sealing.WrongKey:
            raise NeedsKey(
                f"{listed(labels)} have a newer record, sealed with a recovery key that has "
                "replaced the one on this master."
            ) from None
        except Refused:
            raise
        except (SalternError, ValueError, TypeError) as error:
            failures.append(f"{node}: {error}")
    raise Refused(
        "the newest record could not be fetched.",
        "Fix that, then run the same command again.",
        details=failures,
    )


def in_order(*lists: Sequence[str]) -> list[str]:
    """Every key of these lists, newest first. Each list is in that order already."""
    merged = list[str]()
    for keys in filter(None, lists):
        is_later = not merged or merged[0] in keys[1:]
        merged = [*keys, *merged] if is_later else [*merged, *keys]
    return list(dict.fromkeys(merged))


def with_key(record: Record, known: Sequence[str]) -> Record:
    """A new record has no recovery key yet. Nor has one from 0.1.0, though its snapshots may."""
    keyring = record.keyring
    if keyring.recovery_keys:
        return record
    if record.state.nodes and known:
        return replace(
            record, keyring=replace(keyring, recovery_keys=(known[0],), unexported_keys=1)
        )
    return replace(record, keyring=sealing.with_new_key(keyring))


def _copy_on(observed: ObservedState, node: str) -> Label | None:
    """With no record at all, any cluster's may be the one."""
    label, state = observed.hosts[node].record, observed.state
    return label if label and (label.cluster_id == state.id or not state.nodes) else None


def _download(fleet: Fleet, node: str, size: int) -> bytes:
    sealed = bytearray()
    while len(sealed) < size:
        call = Call("saltern_host.read_record", {"offset": len(sealed)}, bulky=True)
        reply = fleet.call({node: call}, _ASKING)[node]
        if not (reply.ok and reply.value):
            raise SalternError(reply.silence or reply.value or "its copy has changed meanwhile")
        sealed += base64.b64decode(reply.value)
    return bytes(sealed)
