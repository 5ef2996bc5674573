"""Hand a secret to the operator: in a new private file, since Salt caches what a runner prints."""

import os
from collections.abc import Collection
from pathlib import Path

from saltern.common.errors import InvalidInput, SalternError


def destination(output: object, served: Collection[str]) -> Path:
    """`served` are the directories whose files minions can fetch."""
    if not (output and isinstance(output, str)):
        raise InvalidInput(
            "output: is required, and names a new file. Salt caches what is printed."
        )
    path = Path(output).expanduser().resolve()
    for root in served:
        if path.is_relative_to(Path(root).resolve()):
            raise InvalidInput(f"output: minions can fetch what is in {root}. Name another place.")
    return path


def create(path: Path, content: bytes) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(descriptor)
        except OSError:
            path.unlink()  # half a key must not pass for one
            raise
    except OSError as error:
        raise SalternError(f"Cannot write {path}: {error.strerror}.") from None
