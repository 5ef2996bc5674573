"""Who the members of a cluster are, and how each of them is right now."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput
from saltern.node.etcd.client import (
    CallFailed,
    Connection,
    Rejected,
    Reply,
    Unanswered,
    Unreachable,
)

PROBE_TIMEOUT = 2.0

_ALARM = re.compile(r"(?:memberID:(\d+)\s+)?alarm:(\w+)")


@dataclass(frozen=True)
class Member:
    """One member: `reachable` if it answered at all, `healthy` if it takes part in a quorum."""

    id: str
    name: str
    peer_urls: tuple[str, ...]
    client_urls: tuple[str, ...]
    learner: bool
    reachable: bool = False
    healthy: bool = False
    problem: str = ""
    version: str = ""
    raft_index: int = 0
    db_size: int = 0
    db_size_in_use: int = 0
    misdirected: bool = False  # another member answers at its URL, so its health is unknown

    @property
    def label(self) -> str:
        """What to call it: a member has no name until it first starts."""
        return self.name or self.id

    def known_as(self, reference: str) -> bool:
        return bool(reference) and reference in (self.name, self.id, *self.peer_urls)


@dataclass(frozen=True)
class Survey:
    """A cluster at one moment. IDs are in hex, and `leader` is None without quorum."""

    cluster_id: str
    members: tuple[Member, ...]
    leader: str | None
    alarms: tuple[str, ...] = ()

    @property
    def voters(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if not member.learner)

    @property
    def is_out_of_space(self) -> bool:
        """It takes no writes until the alarm is disarmed."""
        return "NOSPACE" in self.alarms

    def to_dict(self) -> dict[str, Any]:
        members = [
            asdict(m) | {"peer_urls": list(m.peer_urls), "client_urls": list(m.client_urls)}
            for m in self.members
        ]
        return asdict(self) | {"members": members, "alarms": list(self.alarms)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Survey":
        members = tuple(
            Member(**m | {key: tuple(m[key]) for key in ("peer_urls", "client_urls")})
            for m in data["members"]
        )
        return cls(data["cluster_id"], members, data["leader"], tuple(data["alarms"]))


@dataclass(frozen=True)
class _Listing:
    cluster_id: str
    members: tuple[Member, ...]
    current: bool


@dataclass(frozen=True)
class _Probe:
    member: Member
    url: str
    status: Reply


def survey(connection: Connection, timeout: float = PROBE_TIMEOUT) -> Survey:
    """List the members and probe each at its own client URLs, allowing each `timeout` seconds."""
    with ThreadPoolExecutor(len(connection.endpoints)) as pool:
        asked = {url: pool.submit(_list, connection, url, timeout) for url in connection.endpoints}
        listing = _best_listing(asked)
        # Probing while slower endpoints are awaited makes a frozen host cost one timeout, not two.
        probes = _probe_all(connection, listing, timeout)
    _require_one_cluster(asked)

    witness = next((p for p in probes if p.member.healthy and not p.member.learner), None)
    if witness and not listing.current:
        # The endpoints are cut off from a quorum that exists, so their list may be out of date.
        try:
            listing = _list(connection, witness.url, timeout)
        except CallFailed as cause:
            raise Unreachable({witness.url: cause}) from cause
        if not listing.current:
            raise Unreachable({witness.url: Unanswered("its quorum comes and goes")})
        probes = _probe_all(connection, listing, timeout)

    return Survey(
        cluster_id=listing.cluster_id,
        members=tuple(probe.member for probe in probes),
        leader=_leader(probes),
        alarms=tuple(sorted({alarm for p in probes for _, alarm in _alarms(p.status)})),
    )


def locate(connection: Connection, seen: Survey, member: Member, timeout: float) -> str:
    """The client URL at which a healthy member answers from here."""
    if len(member.client_urls) == 1:
        return member.client_urls[0]
    probe = _probe(connection, seen.cluster_id, member, timeout)
    if not probe.member.reachable:
        raise Unanswered(probe.member.problem)
    return probe.url


def require_in_quorum(connection: Connection, url: str, status: Reply, deadline: Deadline) -> None:
    """Raise `CallFailed` unless the member that gave this status takes part in a quorum."""
    if status.get("isLearner"):
        _check_learner(connection, url, status, deadline)
    else:
        _read_through_quorum(connection, url, deadline)


def _list(connection: Connection, url: str, timeout: float) -> _Listing:
    def ask(seconds: float, current: bool) -> _Listing:
        reply = connection.call(url, "cluster/member/list", {}, seconds)
        listed = reply.get("members", ())
        has_ids = all("ID" in each for each in listed) and "cluster_id" in reply.get("header", ())
        if not (listed and has_ids):
            raise Unanswered("the answer lists no members")
        members = sorted(map(_member, listed), key=lambda m: (m.name, m.id))
        return _Listing(_hex(reply["header"]["cluster_id"]), tuple(members), current)

    deadline = Deadline(timeout)
    unconfirmed = ask(timeout, current=False)
    try:
        _read_through_quorum(connection, url, deadline)
        return ask(deadline.remaining, current=True)
    except CallFailed:
        return unconfirmed


def _best_listing(asked: Mapping[str, "Future[_Listing]"]) -> _Listing:
    unconfirmed = None
    causes = {}
    urls = {future: url for url, future in asked.items()}
    for future in as_completed(urls):
        try:
            listing = future.result()
        except CallFailed as cause:
            causes[urls[future]] = cause
            continue
        if listing.current:
            return listing
        unconfirmed = unconfirmed or listing
    if not unconfirmed:
        raise Unreachable({url: causes[url] for url in asked})
    return unconfirmed


def _require_one_cluster(asked: Mapping[str, "Future[_Listing]"]) -> None:
    clusters = {url: f.result().cluster_id for url, f in asked.items() if not f.exception()}
    if len(set(clusters.values())) > 1:
        where = ", ".join(f"{url} is in {cluster}" for url, cluster in clusters.items())
        raise InvalidInput(f"The endpoints belong to different etcd clusters: {where}.")


def _probe_all(connection: Connection, listing: _Listing, timeout: float) -> list[_Probe]:
    with ThreadPoolExecutor(len(listing.members)) as pool:
        return list(
            pool.map(lambda m: _probe(connection, listing.cluster_id, m, timeout), listing.members)
        )


def _probe(connection: Connection, cluster_id: str, member: Member, timeout: float) -> _Probe:
    if not member.client_urls:
        return _Probe(replace(member, problem="has never started"), "", {})
    with ThreadPoolExecutor(len(member.client_urls)) as pool:
        probes = pool.map(
            lambda url: _probe_at(connection, cluster_id, member, url, timeout), member.client_urls
        )
        return max(
            probes, key=lambda p: (p.member.healthy, p.member.reachable, p.member.misdirected)
        )


def _probe_at(
    connection: Connection, cluster_id: str, member: Member, url: str, timeout: float
) -> _Probe:
    deadline = Deadline(timeout)
    member = replace(member, reachable=False, healthy=False, misdirected=False)
    try:
        status = connection.call(url, "maintenance/status", {}, timeout)
    except CallFailed as cause:
        return _Probe(replace(member, problem=str(cause)), url, {})

    header = status.get("header", {})
    who = _hex(header.get("member_id", 0)), _hex(header.get("cluster_id", 0))
    if who != (member.id, cluster_id):
        problem = f"{url} is answered by member {who[0]} of cluster {who[1]}"
        return _Probe(replace(member, problem=problem, misdirected=who[1] == cluster_id), url, {})

    try:
        require_in_quorum(connection, url, status, deadline)
        # The first answer may predate an election that the read waited for.
        with suppress(CallFailed):
            status = connection.call(url, "maintenance/status", {}, deadline.remaining)
        problem = "has a CORRUPT alarm" if (member.id, "CORRUPT") in _alarms(status) else ""
    except CallFailed as cause:
        why = cause if deadline.remaining else f"timed out after {round(timeout, 1):g} s"
        problem = f"answers, but reaches no quorum ({why})"
    member = replace(
        member,
        reachable=True,
        healthy=not problem,
        problem=problem,
        version=status.get("version", ""),
        raft_index=int(status.get("raftIndex", 0)),
        db_size=int(status.get("dbSize", 0)),
        db_size_in_use=int(status.get("dbSizeInUse", 0)),
    )
    return _Probe(member, url, status)


def _read_through_quorum(connection: Connection, url: str, deadline: Deadline) -> None:
    """Make a linearizable read. Unlike `/health`, it succeeds under a NOSPACE alarm."""
    while True:
        try:
            connection.call(url, "kv/range", {"key": "AA==", "countOnly": True}, deadline.remaining)
        except Rejected as answer:
            if "leader changed" in str(answer):
                continue
            # etcd checks permissions only once the quorum has confirmed the read.
            if not any(sign in str(answer) for sign in ("permission denied", "user name is empty")):
                raise
        return


def _check_learner(connection: Connection, url: str, status: Reply, deadline: Deadline) -> None:
    """A learner refuses linearizable reads, and names its last leader for ever if cut off."""
    try:
        connection.get(url, "health?exclude=NOSPACE", deadline.remaining)
    except Rejected:
        # 3.4 cannot leave an alarm out of its verdict.
        full = any(alarm == "NOSPACE" for _, alarm in _alarms(status))
        if not (full and status.get("version", "").startswith("3.4.") and status.get("leader")):
            raise


def _leader(probes: Iterable[_Probe]) -> str | None:
    views = [p.status for p in probes if p.member.healthy and not p.member.learner]
    newest = max(views, key=lambda s: (int(s.get("raftTerm", 0)), "leader" in s), default={})
    return _hex(newest["leader"]) if "leader" in newest else None


def _alarms(status: Reply) -> Sequence[tuple[str, str]]:
    found = _ALARM.findall("\n".join(status.get("errors", ())))
    return [(_hex(member_id or 0), alarm) for member_id, alarm in found]


def _member(listed: Reply) -> Member:
    return Member(
        id=_hex(listed["ID"]),
        name=listed.get("name", ""),
        peer_urls=tuple(listed.get("peerURLs", ())),
        client_urls=tuple(listed.get("clientURLs", ())),
        learner=listed.get("isLearner", False),
    )


def _hex(decimal: str | int) -> str:
    return f"{int(decimal):x}"
