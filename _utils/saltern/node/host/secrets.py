"""Secrets in a node's pillar are encrypted to its minion's key, with RSA-OAEP and Fernet.

Salt keeps copies of a compiled pillar, on the master and on the minion, in places that differ
between its releases. A flow that is killed could clear none of them.
"""

import base64
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from saltern.common.errors import SalternError

_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), label=None)


def encrypt(minion_key: str, secret: bytes) -> str:
    """`minion_key` is the public key that the master has accepted, in PEM."""
    public, key = serialization.load_pem_public_key(minion_key.encode()), Fernet.generate_key()
    if not isinstance(public, rsa.RSAPublicKey):
        raise SalternError("The minion's key is not an RSA key.")
    wrapped = base64.b64encode(public.encrypt(key, _OAEP))
    return f"{wrapped.decode()}.{Fernet(key).encrypt(secret).decode()}"


def decrypt(pki_dir: str, encrypted: str) -> bytes:
    """`pki_dir` is the minion's option of that name. Salt has already validated the key there."""
    path = Path(pki_dir, "minion.pem")
    wrapped, _, token = encrypted.partition(".")
    try:
        private = serialization.load_pem_private_key(
            path.read_bytes(), password=None, unsafe_skip_rsa_key_validation=True
        )
        if not isinstance(private, rsa.RSAPrivateKey):
            raise SalternError(f"{path} is not an RSA key.")
        return Fernet(private.decrypt(base64.b64decode(wrapped), _OAEP)).decrypt(token)
    except OSError as error:
        raise SalternError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, InvalidToken):
        raise SalternError(
            f"{path} does not open this step's secrets. It is not the key that the master has "
            "accepted for this minion."
        ) from None
