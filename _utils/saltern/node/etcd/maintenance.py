"""One member's health and space: reads and writes, compaction, defragmentation and NOSPACE."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.common.wording import size
from saltern.node.etcd import safety, tools
from saltern.node.etcd.client import CallFailed, Connection, Rejected
from saltern.node.etcd.survey import PROBE_TIMEOUT, Survey, locate, require_in_quorum
from saltern.node.etcd.watch import Watch

T = TypeVar("T")

_PROBE_KEY = b"/saltern/check"
_PROBE_SIZE = 256 * 1024  # a large ConfigMap
_CALL_TIMEOUT = 10.0
# Any closer to its quota, the writes that have been waiting would raise the alarm again.
_FULL = 0.95


def has_room(db_size: int, quota: int) -> bool:
    return db_size < quota * _FULL


def wait_serving(connection: Connection, deadline: Deadline) -> None:
    """Wait until the member at the first endpoint is in a quorum, even under a NOSPACE alarm."""
    url = connection.endpoints[0]

    def attempt() -> None:
        status = connection.call(url, "maintenance/status", {}, PROBE_TIMEOUT)
        require_in_quorum(connection, url, status, Deadline(PROBE_TIMEOUT))

    _retried(deadline, f"etcd at {url} to reach a quorum", attempt)


def write(connection: Connection, deadline: Deadline) -> None:
    """Write and delete a key through the first endpoint, in a transaction as API servers do."""
    url, key = connection.endpoints[0], base64.b64encode(_PROBE_KEY).decode()
    put = {"key": key, "value": base64.b64encode(bytes(_PROBE_SIZE)).decode()}

    def attempt() -> None:
        connection.call(url, "kv/txn", {"success": [{"requestPut": put}]}, _CALL_TIMEOUT)
        connection.call(url, "kv/deleterange", {"key": key}, _CALL_TIMEOUT)

    _retried(deadline, f"etcd at {url} to take a write", attempt)


def compact(connection: Connection, deadline: Deadline) -> None:
    """Drop all history. API servers cannot under a NOSPACE alarm, as they write to do so."""
    url = connection.endpoints[0]

    def attempt() -> None:
        revision = connection.call(url, "maintenance/status", {}, _CALL_TIMEOUT)["header"]
        request = {"revision": revision["revision"], "physical": True}
        try:
            connection.call(url, "kv/compaction", request, deadline.remaining)
        except Rejected as answer:
            if "has been compacted" not in str(answer):
                raise

    _retried(deadline, "etcd to compact", attempt)


def defragment(programs: Path, data: Path, deadline: Deadline) -> None:
    """With the member stopped. It writes a new file, which one rename puts in the old's place."""
    tools.run(programs, deadline, "defrag", f"--data-dir={data}")


def disarm(watch: Watch, quota: int) -> bool:
    """Lift every NOSPACE alarm if each member has room. Returns whether there was one."""

    def attempt(seen: Survey) -> bool:
        leader = safety.require_quorum(seen)
        if not seen.is_out_of_space:
            return False
        _require_room(seen, quota)
        connection = watch.connection
        try:
            url = locate(connection, seen, leader, watch.probe_timeout)
            raised = connection.call(url, "maintenance/alarm", {"action": "GET"}, _CALL_TIMEOUT)
            for alarm in raised.get("alarms", ()):
                if alarm["alarm"] == "NOSPACE":
                    lift = {**alarm, "action": "DEACTIVATE"}
                    connection.call(url, "maintenance/alarm", lift, _CALL_TIMEOUT)
        except CallFailed as cause:
            raise NotYet(str(cause)) from cause
        return True

    return watch.until("etcd's NOSPACE alarm to be disarmed", attempt)


def _require_room(seen: Survey, quota: int) -> None:
    for member in seen.members:
        if not has_room(member.db_size, quota):
            raise SalternError(
                f"The NOSPACE alarm stays: {member.label} holds {size(member.db_size)}, and the "
                f"quota is {size(quota)}. Raise quota-backend-bytes in etcd.extra_args."
            )


def _retried(deadline: Deadline, what: str, call: Callable[[], T]) -> T:
    def attempt() -> T:
        try:
            return call()
        except CallFailed as cause:
            raise NotYet(str(cause)) from cause

    return until(deadline, what, attempt)
