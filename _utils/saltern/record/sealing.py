"""The recovery key, and what it seals in the age format: snapshots, and the record's copies.

A cluster has a list of keys, newest first, since each rotation of the CAs adds one.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyrage

from saltern.common.errors import Refused, SalternError
from saltern.common.pki import Keyring

MAGIC = b"age-encryption.org/"
_LARGEST_KEY_FILE = 1 << 16
_Identity = pyrage.x25519.Identity


class WrongKey(SalternError):
    """It was sealed for none of these keys."""


def with_new_key(keyring: Keyring) -> Keyring:
    keys = (str(_Identity.generate()), *keyring.recovery_keys)
    return replace(keyring, recovery_keys=keys, unexported_keys=keyring.unexported_keys + 1)


def seal(clear: IO[bytes], sealed: IO[bytes], keys: Sequence[str]) -> None:
    """Encrypt so that any one of these keys can decrypt."""
    with _writing(sealed) as writer:
        pyrage.encrypt_io(clear, writer, [_Identity.from_str(key).to_public() for key in keys])


def unseal(sealed: IO[bytes], clear: IO[bytes], keys: Sequence[str]) -> None:
    """Raises ValueError if it is damaged."""
    with _writing(clear) as writer:
        try:
            pyrage.decrypt_io(sealed, writer, list(map(_Identity.from_str, keys)))
        except (pyrage.DecryptError, OSError) as error:
            raise (WrongKey if "No matching keys" in str(error) else ValueError)(error) from None


def read_keys(path: Path) -> list[str]:
    """From a key file, as `age --identity` reads it."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [line.strip() for line in file.read(_LARGEST_KEY_FILE).splitlines()]
        keys = [str(_Identity.from_str(line)) for line in lines if line and line[0] != "#"]
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}.", "Name the key's file.") from None
    except (UnicodeError, pyrage.IdentityError):
        keys = []
    if not keys:
        raise Refused(
            f"{path} is not a recovery key, whose lines begin with AGE-SECRET-KEY-1 or #.",
            "Name the file that saltern.recovery_key wrote, unchanged.",
        )
    return keys


class _Writer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._stream.write(data)
        except OSError as error:
            self.error = error
            raise

    def flush(self) -> None:
        """Do nothing. The stream's owner flushes it."""


@contextlib.contextmanager
def _writing(stream: IO[bytes]) -> Iterator[_Writer]:
    """pyrage turns a failed write into an error of its own, and drops that of the last write."""
    writer = _Writer(stream)
    try:
        yield writer
    finally:
        if writer.error:
            raise writer.error
