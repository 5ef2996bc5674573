"""TLS keys are made on the node that uses them, and only the public half leaves it."""

from pathlib import Path

from saltern import atomic, pki


def public_key(path: Path) -> str:
    """The public half of the key at `path`. A missing or ruined key is made anew."""
    try:
        return pki.public_key_of(path.read_text())
    except (FileNotFoundError, ValueError):
        private = pki.new_private_key()
    atomic.write(path, private.encode())
    return pki.public_key_of(private)
