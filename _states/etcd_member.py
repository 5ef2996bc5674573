"""Change the membership of an etcd 3.4+ cluster without costing it its quorum.

The states probe every member at its own client URLs just before each change, so the minion must
be able to reach them all.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import arguments, states
from saltern.common.errors import NotYet, SalternError, TimedOut
from saltern.node.etcd import goals, safety, snapshot
from saltern.node.etcd.client import Connection, Unreachable
from saltern.node.etcd.membership import MembershipChange
from saltern.node.etcd.survey import Survey
from saltern.node.etcd.watch import Watch

__opts__: dict[str, Any]


@states.explained
def present(
    name: str,
    peer_url: str,
    learner: bool = False,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> states.Result:
    """Add ``name`` as a learner at ``peer_url``, and promote it once it has caught up.

    With ``learner``, stop after adding it; a voter is never demoted. The changes hold the
    ``initial_cluster`` to start it with. ``endpoints`` lists client URLs. ``ca_bundle``, ``cert``
    and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    .. code-block:: yaml

        cp4:
          etcd_member.present:
            - peer_url: https://192.0.2.14:2380
            - learner: true
            - endpoints: [https://192.0.2.11:2379]
    """
    connection = Connection(endpoints, ca_bundle, cert, key)
    change = goals.present(connection, timeout, name, peer_url, learner)
    return _make(name, change, f"{name} is already a {'member' if learner else 'voter'}.")


@states.explained
def absent(
    name: str,
    only_if_dead: bool = False,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> states.Result:
    """Remove the member whose name, hex ID or peer URL is ``name``.

    A healthy voter leaves only if every other voter is healthy, and hands over leadership first.
    With ``only_if_dead``, fail if it is healthy. ``endpoints`` lists client URLs. ``ca_bundle``,
    ``cert`` and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    .. code-block:: yaml

        cp1:
          etcd_member.absent:
            - endpoints: [https://192.0.2.12:2379]
    """
    connection = Connection(endpoints, ca_bundle, cert, key)
    change = goals.absent(connection, timeout, name, only_if_dead)
    return _make(name, change, f"{name} is not a member.")


@states.explained
def leader(
    name: str,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> states.Result:
    """Make the healthy voter ``name`` the leader.

    ``endpoints`` lists client URLs. ``ca_bundle``, ``cert`` and ``key`` are the paths of TLS files.
    ``timeout`` is the most seconds to take.

    .. code-block:: yaml

        cp2:
          etcd_member.leader:
            - endpoints: [https://192.0.2.12:2379]
    """
    change = goals.leader(Connection(endpoints, ca_bundle, cert, key), timeout, name)
    return _make(name, change, f"{name} is already the leader.")


@states.explained
def dispensable(
    name: str,
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
    ignore: Sequence[str] = (),
) -> states.Result:
    """Wait until the member ``name`` may be restarted, and move leadership away from it.

    It may once every other voter is healthy, or at once if it is down or the only voter.
    The members in ``ignore`` may be down too, as long as etcd keeps its quorum without them.
    ``endpoints`` lists client URLs. ``ca_bundle``, ``cert`` and ``key`` are the paths of TLS files.
    ``timeout`` is the most seconds to take.

    .. code-block:: yaml

        cp1:
          etcd_member.dispensable:
            - endpoints: [https://192.0.2.11:2379, https://192.0.2.12:2379]
            - require_in: [{service: etcd}]
    """
    change = goals.dispensable(Connection(endpoints, ca_bundle, cert, key), timeout, name, ignore)
    return _make(name, change, f"{name} may be restarted.", is_gate=True)


@states.explained
def healthy(
    name: str,
    members: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = goals.TIMEOUT,
) -> states.Result:
    """Wait until there is a leader, and every voter except those in ``ignore`` is healthy.

    With ``members``, the voters must have exactly those names. ``name`` is not used. ``endpoints``
    lists client URLs. ``ca_bundle``, ``cert`` and ``key`` are the paths of TLS files. ``timeout``
    is the most seconds to take.

    .. code-block:: yaml

        etcd is whole:
          etcd_member.healthy:
            - members: [cp2, cp3, cp4]
            - endpoints: [https://192.0.2.12:2379]
    """
    watch = Watch(Connection(endpoints, ca_bundle, cert, key), timeout)
    expected = None if members is None else set(arguments.texts("members", members))
    ignored = arguments.texts("ignore", ignore)

    def judge(seen: Survey) -> states.Result:
        safety.require_health(seen, expected, ignored)
        voters = safety.labels(member for member in seen.voters if member.healthy)
        comment = f"Healthy voters: {voters}. {safety.require_quorum(seen).label} leads."
        return states.succeeded(name, comment + "".join(f" Alarm: {a}." for a in seen.alarms))

    if not __opts__["test"]:
        return watch.until("etcd to be healthy", judge)
    try:
        return judge(watch.look())
    except SalternError as error:
        if _may_pass(error):
            return states.pending(name, f"Would wait. Now: {error}")
        raise


@states.explained
def snapshot_saved(
    name: str,
    keep: int = 5,
    label: str = "",
    endpoints: Sequence[str] = (),
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    timeout: float = snapshot.TIMEOUT,
) -> states.Result:
    """Save a verified snapshot in the directory ``name``, and keep the newest ``keep``.

    ``label`` is added to the file's name. ``endpoints`` lists client URLs. ``ca_bundle``, ``cert``
    and ``key`` are the paths of TLS files. ``timeout`` is the most seconds to take.

    .. code-block:: yaml

        /var/backups/etcd:
          etcd_member.snapshot_saved:
            - label: before-upgrade
            - endpoints: [https://192.0.2.12:2379]
    """
    connection = Connection(endpoints, ca_bundle, cert, key)
    arguments.seconds("timeout", timeout)
    arguments.count("keep", keep)
    path = snapshot.next_path(arguments.absolute_path("name", name), label)
    if __opts__["test"]:
        surplus = [str(file) for file in snapshot.surplus(path, keep)]
        return states.pending(
            name, "Would save a snapshot.", {"path": str(path), "pruned": surplus}
        )

    saved = snapshot.save(connection, path, timeout)
    pruned: list[str] = []
    changes = asdict(saved) | {"pruned": pruned}
    try:
        for file in snapshot.surplus(path, keep):
            file.unlink(missing_ok=True)
            pruned.append(str(file))
    except OSError as error:
        return states.failed(name, f"Saved {path}, but cannot prune: {error}", changes)
    return states.succeeded(name, f"Saved {path}.", changes)


def _make(
    name: str, change: MembershipChange, unchanged: str, is_gate: bool = False
) -> states.Result:
    try:
        if __opts__["test"]:
            change.preview()
        else:
            change.apply()
    except SalternError as error:
        if __opts__["test"] and is_gate and _may_pass(error):
            now = error.reason if isinstance(error, safety.Unsafe) else error
            return states.pending(name, f"Would wait. Now: {now}")
        return states.failed(name, "\n".join([*change.log, str(error)]), change.changes)
    if not change.changes:
        return states.succeeded(name, unchanged)
    outcome = states.pending if __opts__["test"] else states.succeeded
    return outcome(name, " ".join(change.log), change.changes)


def _may_pass(error: SalternError) -> bool:
    """Whether a real run would wait for this to go away."""
    if isinstance(error, Unreachable):
        return not error.lasting
    return isinstance(error, NotYet | TimedOut)
