"""The keyring in each phase of a rotation. Nodes that are one phase apart work together."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from saltern.common import pki
from saltern.common.pki import EncryptionKey, Keyring

CAS, SERVICE_ACCOUNT_KEY, ENCRYPTION_KEY = KEYS = ("cas", "service-account-key", "encryption-key")
TRUST, SIGN, REISSUE, DROP = "trust", "sign", "reissue", "drop"


def phases(what: Collection[str]) -> list[str]:
    """Tokens change before certificates do, so one replacement of the Pods serves both."""
    signs = SERVICE_ACCOUNT_KEY in what or ENCRYPTION_KEY in what
    return [TRUST, *[SIGN] * signs, *[REISSUE] * (CAS in what), DROP]


def has_expired(keyring: Keyring, now: datetime) -> bool:
    return any(pki.expiry(ca.certificate) <= now for ca in keyring.authorities.values())


def trusting(
    keyring: Keyring, what: Collection[str], new: Keyring, rotation: str, now: datetime
) -> Keyring:
    """The first phase. Each new key is the first of the others."""
    if CAS in what and has_expired(keyring, now):  # nothing is left that would trust the old ones
        keyring = replace(keyring, authorities=new.authorities, other_authorities={})
    elif CAS in what:
        old = keyring.other_authorities
        others = {name: (new.authorities[name], *old.get(name, ())) for name in keyring.authorities}
        keyring = replace(keyring, other_authorities=others)
    if SERVICE_ACCOUNT_KEY in what:
        keys = (new.service_account_key, *keyring.other_service_account_keys)
        keyring = replace(keyring, other_service_account_keys=keys)
    if ENCRYPTION_KEY in what:
        key = EncryptionKey(f"key-{secrets.token_hex(4)}", new.encryption_key)
        keyring = replace(keyring, other_encryption_keys=(key, *keyring.other_encryption_keys))
    return replace(keyring, generation=keyring.generation + 1, rotation=rotation, phase=TRUST)


def advanced(keyring: Keyring, what: Collection[str], phase: str) -> Keyring:
    change = {SIGN: _signing, REISSUE: _issuing, DROP: _dropping}[phase]
    return replace(change(keyring, what), generation=keyring.generation + 1, phase=phase)


def has_old(keyring: Keyring, what: Collection[str]) -> bool:
    return _dropping(keyring, what) != keyring


def _signing(keyring: Keyring, what: Collection[str]) -> Keyring:
    if SERVICE_ACCOUNT_KEY in what:
        old, new, *rest = keyring.service_account_keys
        keyring = replace(keyring, service_account_key=new, other_service_account_keys=(old, *rest))
    if ENCRYPTION_KEY in what:
        before, after, *others = keyring.encryption_keys
        keyring = replace(
            keyring,
            encryption_key=after.secret,
            encryption_key_name=after.name,
            other_encryption_keys=(before, *others),
        )
    return keyring


def _issuing(keyring: Keyring, what: Collection[str]) -> Keyring:
    old, others = keyring.authorities, keyring.other_authorities
    return replace(
        keyring,
        authorities={**old, **{name: others[name][0] for name in others}},
        other_authorities={name: (old[name], *others[name][1:]) for name in others},
    )


def _dropping(keyring: Keyring, what: Collection[str]) -> Keyring:
    return replace(
        keyring,
        other_authorities={} if CAS in what else keyring.other_authorities,
        other_service_account_keys=()
        if SERVICE_ACCOUNT_KEY in what
        else keyring.other_service_account_keys,
        other_encryption_keys=() if ENCRYPTION_KEY in what else keyring.other_encryption_keys,
        adopted_providers=() if ENCRYPTION_KEY in what else keyring.adopted_providers,
    )
