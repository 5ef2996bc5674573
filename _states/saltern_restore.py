"""A member's side of the restore flow. ``name`` is a directory inside etcd's data directory."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import chunks, states
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.etcd import restore
from saltern.node.host import secrets

__opts__: dict[str, Any]
__pillar__: dict[str, Any]


@states.explained
def received(name: str) -> states.Result:
    """Store the chunk of a snapshot that this step's pillar holds.

    It is no argument, since Salt caches compiled states and logs their arguments.
    """
    if __opts__["test"]:
        return states.pending(name, "A chunk would be stored.")
    step = __pillar__["saltern_node"]["step"]["actions"][0]["arguments"]
    if not step["piece"]:
        return states.failed(name, "This job's flow has ended.")
    data = chunks.unpack(secrets.decrypt(__opts__["pki_dir"], step["piece"]))
    with _writing(name):
        restore.receive(Path(name), step["offset"], data)
    return states.succeeded(name, "Stored.", {"size": step["offset"] + len(data)})


@states.explained
def unpacked(
    name: str,
    programs: str,
    sha256: str,
    member: str,
    peers: Mapping[str, str],
    token: str,
    least_revision: int | None = None,
    timeout: float = 300,
) -> states.Result:
    """Verify the snapshot that was received, and make this member's new data of it."""
    if __opts__["test"]:
        return states.pending(name, "The snapshot would be unpacked.")
    with _writing(name):
        restore.unpack(
            Path(name),
            Path(programs),
            sha256=sha256,
            member=member,
            peers=peers,
            token=token,
            least_revision=least_revision,
            deadline=Deadline(timeout),
        )
    return states.succeeded(name, "Unpacked.", {"sha256": sha256})


@states.explained
def swapped(name: str) -> states.Result:
    """Set etcd's data aside, and put the unpacked data in its place. etcd must be stopped."""
    if __opts__["test"]:
        return states.pending(name, "The old data would be set aside.")
    with _writing(name):
        aside = restore.swap(Path(name))
    return states.succeeded(name, "The new data is in place.", {"old": aside and str(aside)})


@contextlib.contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SalternError(f"{error.filename or name}: {error.strerror}.") from error
