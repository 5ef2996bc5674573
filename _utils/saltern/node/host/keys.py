"""TLS keys are made on the node that uses them, and only the public half leaves it."""

from pathlib import Path

from saltern.common import atomic


def public_key(path: Path, *, is_new: bool = False) -> str:
    """The public half of the key at `path`, or of its successor. A missing or ruined key is made.

    With `is_new` it gets a successor, which waits beside it until its certificate has come.
    """
    from saltern.common import pki  # slow to import, and most jobs do without it

    if is_new or _successor(path).exists():
        path = _successor(path)
    try:
        return pki.public_key_of(path.read_text())
    except (FileNotFoundError, ValueError):
        private = pki.new_private_key()
    atomic.write(path, private.encode())
    return pki.public_key_of(private)


def is_superseded(path: Path) -> bool:
    """Whether the certificate beside this key is for its successor."""
    if not _successor(path).exists():
        return False
    from saltern.common import pki

    return pki.certifies(path.with_suffix(".crt").read_text(), public_key(path))


def supersede(path: Path) -> None:
    _successor(path).replace(path)
    atomic.sync_directory(path.parent)


def _successor(path: Path) -> Path:
    return path.with_suffix(".key.next")
