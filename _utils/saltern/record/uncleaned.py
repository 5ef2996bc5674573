"""The shared keys that a host still has, when it has left the cluster without being cleaned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from saltern.common import pki
from saltern.common.model import CONTROL_PLANE, ETCD
from saltern.common.pki import Keyring
from saltern.record.contents import Record
from saltern.record.state import State

# By their names in `rotate what=`.
CAS, SERVICE_ACCOUNT_KEY, ENCRYPTION_KEY = "cas", "service-account-key", "encryption-key"


def noted(state: State, record: Record, hosts: Iterable[str]) -> State:
    """`state`, with the keys that `record` gave to those of these hosts that have been removed."""
    found = {
        name: held
        for name in state.removed.keys() & {*hosts}
        if (held := _held(state, record, name))
    }
    return replace(state, uncleaned={**state.uncleaned, **found})


def cleaned(state: State, host: str) -> State:
    return replace(
        state,
        uncleaned={name: held for name, held in state.uncleaned.items() if name != host},
        distrusted=[name for name in state.distrusted if name != host],
    )


def still_valid(record: Record) -> dict[str, list[str]]:
    """By removed host, the kinds of key that it has and that no rotation has dropped since."""
    state = record.state
    current = _ids(record.keyring) if state.uncleaned else {}
    found = {
        name: [kind for kind, ids in sorted(held.items()) if {*ids} & {*current[kind]}]
        for name, held in sorted(state.uncleaned.items())
        if name in state.removed
    }
    return {name: kinds for name, kinds in found.items() if kinds}


def _held(state: State, record: Record, host: str) -> dict[str, Sequence[str]]:
    assigned, ids = record.assigned(host), _ids(record.keyring)
    roles = state.removed[host].roles  # a record from 0.1.0 may have missed its assignments
    if "apiserver" in assigned or CONTROL_PLANE in roles:
        return dict(ids)
    identities = [each for it in assigned.values() for each in it.spec.identities.values()]
    # No binding or policy ends these. Nor what a kubelet may read, while another has its name.
    lasts = any(each.authority == "etcd" or each.group == "system:masters" for each in identities)
    names = {entry.node.node_name for entry in state.nodes.values()}
    is_shared = "kubelet" in assigned and state.removed[host].node_name in names
    return {CAS: ids[CAS]} if lasts or is_shared or ETCD in roles else {}


def _ids(keyring: Keyring) -> Mapping[str, Sequence[str]]:
    return {
        CAS: [ca.key_id for name in keyring.authorities for ca in keyring.trusted(name)],
        SERVICE_ACCOUNT_KEY: list(map(pki.token_key_id, keyring.service_account_keys)),
        ENCRYPTION_KEY: [key.name for key in keyring.encryption_keys],
    }
