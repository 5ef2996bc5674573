"""Encrypt to one reader, for data that has to cross Salt's event bus: X25519, HKDF, AES-GCM."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from saltern.common.errors import SalternError

_KEY_SIZE = 32
_NONCE = bytes(12)  # every message has a key of its own


class Reader:
    """Its private key exists only in this process. `address` may be published."""

    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.address = self._key.public_key().public_bytes_raw().hex()

    def open(self, encrypted: bytes) -> bytes:
        writer, text = encrypted[:_KEY_SIZE], encrypted[_KEY_SIZE:]
        try:
            cipher = _cipher(self._key, writer, writer + bytes.fromhex(self.address))
            return cipher.decrypt(_NONCE, text, None)
        except (InvalidTag, ValueError):
            raise SalternError("what arrived was altered, or was not encrypted for us") from None


def encrypt(address: str, data: bytes) -> bytes:
    key, reader = X25519PrivateKey.generate(), bytes.fromhex(address)
    writer = key.public_key().public_bytes_raw()
    return writer + _cipher(key, reader, writer + reader).encrypt(_NONCE, data, None)


def _cipher(own: X25519PrivateKey, other: bytes, context: bytes) -> AESGCM:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return AESGCM(HKDF(hashes.SHA256(), _KEY_SIZE, salt=None, info=context).derive(shared))
