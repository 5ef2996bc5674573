"""Inspect and change an etcd 3.4+ cluster, under the same rules as the ``etcd_member`` states."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from salt.exceptions import CommandExecutionError, SaltInvocationError

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import arguments
from saltern.common.errors import InvalidInput, SalternError
from saltern.node.etcd import goals, safety
from saltern.node.etcd import snapshot as snapshots
from saltern.node.etcd.client import Connection
from saltern.node.etcd.membership import MembershipChange
from saltern.node.etcd.survey import Survey
from saltern.node.etcd.watch import Watch

__func_alias__ = {"list_": "list"}


def list_(
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> dict[str, Any]:
    """Return the members with their health, the leader and any alarms. Needs no quorum.

    ``endpoints`` lists client URLs. ``ca_bundle``, ``cert`` and ``key`` are the paths of TLS files.
    ``timeout`` is the most seconds to take.

    CLI Example:

    .. code-block:: bash

        salt-call etcd_member.list endpoints='["http://127.0.0.1:2379"]'
    """
    with _explained():
        return Watch(Connection(endpoints, ca_bundle, cert, key), timeout).look().to_dict()


def add(
    name: str,
    peer_url: str,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> dict[str, Any]:
    """Add ``name`` as a learner at ``peer_url``, and return its ``initial_cluster``.

    If it is already a member, nothing changes. ``endpoints`` lists client URLs. ``ca_bundle``,
    ``cert`` and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    CLI Example:

    .. code-block:: bash

        salt-call etcd_member.add cp4 http://192.0.2.14:2380 endpoints='["http://127.0.0.1:2379"]'
    """
    with _explained():
        connection = Connection(endpoints, ca_bundle, cert, key)
        change = goals.present(connection, timeout, name, peer_url, learner=True)
        seen = _apply(change)
        return change.changes | {"initial_cluster": safety.initial_cluster(seen, name, peer_url)}


def promote(
    name: str,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> dict[str, Any]:
    """Make a learner a voter once it runs and has caught up. Return the changes.

    ``name`` is a member's name, hex ID or peer URL. ``endpoints`` lists client URLs. ``ca_bundle``,
    ``cert`` and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    CLI Example:

    .. code-block:: bash

        salt-call etcd_member.promote cp4 endpoints='["http://127.0.0.1:2379"]'
    """
    with _explained():
        change = goals.promoted(Connection(endpoints, ca_bundle, cert, key), timeout, name)
        _apply(change)
        return change.changes


def remove(
    name: str,
    only_if_dead: bool = False,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> dict[str, Any]:
    """Remove a member, if that is safe for quorum. Return the changes.

    ``name`` is a member's name, hex ID or peer URL. With ``only_if_dead``, fail if it is healthy.
    ``endpoints`` lists client URLs. ``ca_bundle``, ``cert`` and ``key`` are the paths of TLS files.
    ``timeout`` is the most seconds to take.

    CLI Example:

    .. code-block:: bash

        salt-call etcd_member.remove cp1 endpoints='["http://127.0.0.1:2379"]'
    """
    with _explained():
        connection = Connection(endpoints, ca_bundle, cert, key)
        change = goals.absent(connection, timeout, name, only_if_dead)
        _apply(change)
        return change.changes


def move_leader(
    name: str,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> dict[str, Any]:
    """Make a healthy voter the leader. Return the changes.

    ``name`` is a member's name, hex ID or peer URL. ``endpoints`` lists client URLs. ``ca_bundle``,
    ``cert`` and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    CLI Example:

    .. code-block:: bash

        salt-call etcd_member.move_leader cp2 endpoints='["http://127.0.0.1:2379"]'
    """
    with _explained():
        change = goals.leader(Connection(endpoints, ca_bundle, cert, key), timeout, name)
        _apply(change)
        return change.changes


def snapshot(
    path: str,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = snapshots.TIMEOUT,
) -> dict[str, Any]:
    """Save a verified snapshot to ``path``, and return its size, SHA-256 and revision.

    A failure leaves an earlier file as it was. ``endpoints`` lists client URLs. ``ca_bundle``,
    ``cert`` and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    CLI Example:

    .. code-block:: bash

        salt-call etcd_member.snapshot /root/etcd.db endpoints='["http://127.0.0.1:2379"]'
    """
    with _explained():
        connection = Connection(endpoints, ca_bundle, cert, key)
        return asdict(snapshots.save(connection, arguments.absolute_path("path", path), timeout))


def _apply(change: MembershipChange) -> Survey:
    try:
        return change.apply()
    except SalternError as error:
        raise CommandExecutionError("\n".join([*change.log, str(error)])) from error


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise SaltInvocationError(str(error)) from error
    except SalternError as error:
        raise CommandExecutionError(str(error)) from error
