"""Who ran which flow, and how it ended."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from saltern.common.commands import ROUTE, orchestrate, runner
from saltern.common.errors import InvalidInput
from saltern.common.model import Cluster
from saltern.common.wording import Row, listed, plan_text
from saltern.engine.result import FORMAT, Result
from saltern.observe.master import Master
from saltern.record import lock
from saltern.record.store import Store

_LISTED = ("jid", "started", "user", "flow", "arguments", "outcome", "duration")
_KUBECONFIG, _DECISION = "kubeconfig", "heal decision"
_VERDICTS = {True: "done", False: "failed", None: "-"}

Entry = dict[str, Any]


def save(
    store: Store,
    jid: str,
    user: str,
    arguments: Mapping[str, Any],
    started: datetime,
    result: Result,
) -> None:
    """Write a flow's entry. It is called before the first step, and again at the end."""
    store.save_history(jid, _entry(user, arguments, started, result))


def save_kubeconfig(
    store: Store, jid: str, user: str, arguments: Mapping[str, Any], issued: datetime, ca: str
) -> str:
    """`ca` is the key ID of its issuer. Return what was noted."""
    until = issued + timedelta(days=arguments["days"])
    groups = f" in {listed(arguments['groups'], most=8)}" if arguments["groups"] else ""
    summary = f"{arguments['user']}{groups}, until {until:%Y-%m-%d %H:%M} UTC"
    result = Result(
        cluster=store.directory.name, flow=_KUBECONFIG, outcome="complete", summary=summary
    )
    entry = _entry(user, arguments, issued, result)
    store.save_history(jid, {**entry, "expires": until.isoformat(), "ca": ca})
    return summary


def save_decision(store: Store, jid: str, user: str, time: datetime, why: str) -> None:
    """What `saltern.heal` has decided. A repair that follows has an entry of its own."""
    result = Result(cluster=store.directory.name, flow=_DECISION, outcome="complete", summary=why)
    store.save_history(jid, _entry(user, {}, time, result))


def kubeconfigs(store: Store, now: datetime) -> list[tuple[str, str]]:
    """The issued kubeconfigs that have not expired: each one's CA, and whom it is for."""
    return [
        (entry["ca"], entry["summary"])
        for entry in store.history().values()
        if entry["flow"] == _KUBECONFIG and datetime.fromisoformat(entry["expires"]) > now
    ]


def _entry(user: str, arguments: Mapping[str, Any], started: datetime, result: Result) -> Entry:
    entry = {**result.to_dict(), "user": user, "arguments": arguments}
    entry |= {"pillarenv": ROUTE.get().pillarenv, "saltenv": ROUTE.get().saltenv}
    entry["started"] = started.isoformat(timespec="seconds")
    if result.outcome == "planned":
        entry |= {"outcome": "unfinished", "result": "unfinished"}
    else:
        entry |= {"result": "complete" if result.ok else "stopped", "text": result.text}
    return entry


def listing(master: Master, pillar: Cluster) -> tuple[Entry, str]:
    """Every flow, oldest first: as data, and as text."""
    entries = _entries(master, pillar)
    flows = [{key: entry[key] for key in _LISTED} for entry in entries]
    width = max((len(flow["user"]) for flow in flows), default=0)
    lines = [
        f"{flow['jid']}  {flow['started']}  {flow['outcome']:<10}  {flow['user']:<{width}}  "
        f"{_command(flow).removeprefix('salt-run ')}"
        for flow in entries
    ]
    data = {"format": FORMAT, "cluster": pillar.name, "flows": flows}
    return data, "\n".join(lines) or f"No flow has run on cluster {pillar.name}."


def one(master: Master, pillar: Cluster, jid: str) -> tuple[Entry, str]:
    """One flow with its steps: as data, and as text."""
    entry = next((each for each in _entries(master, pillar) if each["jid"] == jid), None)
    if entry is None:
        raise InvalidInput(f"Cluster {pillar.name} has no flow {jid}. See `{runner('history')}`.")
    headline = (
        f"{_command(entry)}\nRun by {entry['user']} at {entry['started']}: {entry['outcome']}."
    )
    ending = entry.pop("text", "")
    if not any(step["duration"] is not None for step in entry["steps"]):
        return entry, "\n\n".join(filter(None, [headline, entry["plan"], ending]))
    rows = [
        Row(step["title"], {"result": _VERDICTS[step["result"]], "took": _took(step["duration"])})
        for step in entry["steps"]
    ]
    return entry, f"{plan_text(headline, rows, (), '')}\n\n{ending}"


def _entries(master: Master, pillar: Cluster) -> list[Entry]:
    store, running = master.store_of(pillar), lock.holder(master.lock_of(pillar)) or ""
    found = []
    for jid, saved in store.history().items():
        # What an entry of the first format lacks.
        outcome = saved.pop("result")
        error = saved.get("text") if outcome == "stopped" else None
        entry = {"jid": jid, "format": FORMAT, "cluster": pillar.name, "outcome": outcome}
        entry |= {"steps": [], "warnings": [], "error": error, "duration": None, **saved}
        if outcome == "unfinished":
            entry |= {"outcome": "running" if jid in running else outcome, "duration": None}
        found.append(entry)
    return found


def _command(entry: Entry) -> str:
    if entry["flow"] == _DECISION:
        return f"heal: {entry['summary']}"
    return orchestrate(entry["flow"], **entry["arguments"])


def _took(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s"
