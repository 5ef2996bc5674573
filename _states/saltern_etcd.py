"""Look after the etcd member that Saltern runs on this host, with its own credentials.

For the states of a restore, ``name`` is a directory inside etcd's data directory.
"""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import chunks, paths, states
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.common.wording import size
from saltern.node.etcd import local, maintenance, restore
from saltern.node.etcd.survey import survey
from saltern.node.etcd.watch import Watch
from saltern.node.host import network, secrets, units

__opts__: dict[str, Any]
__pillar__: dict[str, Any]


@states.explained
def serving(name: str, timeout: float = 60) -> states.Result:
    """Wait until this host's member is in a quorum. A NOSPACE alarm is no obstacle."""
    if __opts__["test"]:
        return states.succeeded(name, "Would wait for it to reach a quorum.")
    maintenance.wait_serving(local.own_member(), Deadline(timeout))
    return states.succeeded(name, "It is in a quorum.")


@states.explained
def writable(name: str, timeout: float = 60) -> states.Result:
    """Write and delete a key through this host's member."""
    if __opts__["test"]:
        return states.succeeded(name, "Would try a write.")
    maintenance.write(local.own_member(), Deadline(timeout))
    return states.succeeded(name, "It takes writes.")


@states.explained
def defragmented(name: str, programs: str, timeout: float = 300) -> states.Result:
    """Stop this host's member, defragment its database, and start it again.

    A member that runs would hold every request meanwhile. From a stopped one, clients move on.
    Under a NOSPACE alarm, history is compacted first. Require ``etcd_member.dispensable``.
    """
    connection, deadline = local.own_member(), Deadline(timeout)
    database = Path(paths.ETCD_DATABASE)
    before = size(database.stat().st_size)
    if __opts__["test"]:
        return states.pending(name, "Would be defragmented.", {"size": {"old": before}})
    if survey(connection).is_out_of_space:
        maintenance.compact(connection, deadline)
    with units.stopped("etcd"):
        maintenance.defragment(Path(programs), Path(paths.ETCD_DATA), deadline)
        after = size(database.stat().st_size)
    maintenance.wait_serving(connection, Deadline(timeout))
    return states.succeeded(name, "Defragmented.", {"size": {"old": before, "new": after}})


@states.explained
def clients_released(name: str, timeout: float = 60) -> states.Result:
    """Restart this host's member if another host has a connection to it.

    A member that stops lets requests finish, and one that is removed does not. Point its clients
    elsewhere first, and require ``etcd_member.dispensable``.
    """
    if not network.has_remote_clients(urlsplit(local.own_member().endpoints[0]).port or 0):
        return states.succeeded(name, "No other host is connected.")
    if __opts__["test"]:
        return states.pending(name, "Would be restarted.", {"restarted": "etcd"})
    units.systemctl("restart", "etcd")
    maintenance.wait_serving(local.own_member(), Deadline(timeout))
    return states.succeeded(name, "Its clients have moved on.", {"restarted": "etcd"})


@states.explained
def disarmed(name: str, quota: int, timeout: float = 60) -> states.Result:
    """Disarm NOSPACE through this host's member, or fail if any is near ``quota``."""
    watch = Watch(local.own_member(), timeout)
    changes = {"disarmed": "NOSPACE"}
    if __opts__["test"] and watch.look().is_out_of_space:
        return states.pending(name, "Would be disarmed, if there is room.", changes)
    if __opts__["test"] or not maintenance.disarm(watch, quota):
        return states.succeeded(name, "There is no NOSPACE alarm.")
    return states.succeeded(name, "Disarmed NOSPACE.", changes)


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
