"""The report as one screen of text."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from saltern.common.model import WORKER
from saltern.common.wording import counted, duration, listed, size
from saltern.components.etcd import NO_QUOTA

_MOST_NODES = 15
_MOST_PROBLEMS = 6
_VERDICTS = {
    "healthy": "Cluster {} is healthy.",
    "unhealthy": "Cluster {} is NOT healthy.",
    "unknown": "Could not tell whether cluster {} is healthy.",
}
_SEVERITIES = {"error": "Error", "unknown": "Could not tell", "warning": "Warning"}
_UNKNOWN = "could not tell"

Report = Mapping[str, Any]


def render(report: Report) -> str:
    parts = (
        [_VERDICTS[report["state"]].format(report["cluster"])],
        list(_nodes(report)),
        list(_columns([(f"{name}:", text) for name, text in _facts(report)])),
        list(_problems(report["problems"])),
    )
    return "\n\n".join("\n".join(part) for part in parts if part)


def _nodes(report: Report) -> Iterator[str]:
    nodes, members = report["nodes"], report["etcd"]["members"] if report["etcd"] else {}

    def is_ordinary(name: str) -> bool:
        return bool(
            nodes[name]["roles"] == [WORKER] and nodes[name]["answers"] and nodes[name]["ready"]
        )

    shown = sorted(nodes, key=lambda name: (is_ordinary(name), nodes[name]["roles"], name))
    rows = [("node", "roles", "state", "kubelet", "etcd", "member", "lag", "size")]
    for name in shown[:_MOST_NODES]:
        node = nodes[name]
        versions = (node["kubelet"] or "", node["etcd"] or "")
        member = _member(members[name], name == report["etcd"]["leader"]) if name in members else ()
        rows.append(
            (name, ", ".join(node["roles"]), _state(node), *versions, *(member or ("", "", "")))
        )
    yield from _columns(rows)
    if hidden := shown[_MOST_NODES:]:
        yield f"  and {len(hidden)} more, {sum(map(is_ordinary, hidden))} of them Ready workers"


def _state(node: Report) -> str:
    if node["maintenance"]:
        return "maintenance"
    if not node["answers"]:
        return "fenced" if node["fenced"] else "silent"
    state = {True: "Ready", False: "NotReady", None: "up"}[node["ready"]]
    return f"{state}, cordoned" if node["cordoned"] else state


def _member(member: Report, leads: bool) -> tuple[str, str, str]:
    role = "learner" if member["learner"] else "leader" if leads else "voter"
    if member["lag"] is None:
        return f"{role}, down", "", ""
    return (
        role if member["healthy"] else f"{role}, unwell",
        str(member["lag"]),
        size(member["size"]),
    )


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    now = datetime.fromisoformat(report["time"])

    def ago(time: str) -> str:
        return f"{duration(now - datetime.fromisoformat(time))} ago"

    etcd, certificate, snapshot = report["etcd"], report["certificate"], report["snapshot"]
    if etcd and etcd["leader"]:
        voters = sum(not member["learner"] for member in etcd["members"].values())
        alarms = f"alarms: {listed(etcd['alarms'])}" if etcd["alarms"] else "no alarms"
        yield "etcd", f"{counted(voters, 'voter')}, can lose {etcd['can_lose']}, {alarms}"
        yield "etcd space", _space(etcd)
    else:
        yield "etcd", "no quorum" if etcd else "no member answers"
    if virtual_ip := report["virtual_ip"]:
        yield (
            "virtual address",
            f"{virtual_ip['address']} on {listed(virtual_ip['holders']) or 'no node that answers'}",
        )
    yield "leaders", _leaders(report["leaders"])
    yield "add-ons", _addons(report["addons"])
    yield "host settings", _host_settings(report["host_settings"])
    yield "next expiry", f"{certificate['expires'][:10]}, {certificate['holder']}"
    yield "snapshot", f"{ago(snapshot['taken'])}, {snapshot['path']}" if snapshot else "none"
    templates = ["new templates"] if report["pending_templates"] else []
    yield "pending", listed([*report["pending"], *templates]) or "nothing"
    if report["running"]:
        yield "running", report["running"]
    for flow in reversed(report["history"]):
        yield flow["flow"], f"{flow['result']}, begun {ago(flow['started'])} by {flow['user']}"


def _space(etcd: Report) -> str:
    members = [member for member in etcd["members"].values() if member["size"] is not None]
    largest = max(members, key=lambda member: member["size"])
    share = f"{largest['size'] / etcd['quota']:.0%} of {size(etcd['quota'])}"
    if etcd["quota"] == NO_QUOTA:
        share = "no quota"
    return f"{size(largest['size'])}, {share}; {size(largest['size_in_use'])} in use"


def _leaders(leaders: Report | None) -> str:
    if leaders is None:
        return _UNKNOWN
    return ", ".join(f"{name} on {node or 'no node'}" for name, node in leaders.items())


def _addons(addons: Report | None) -> str:
    if addons is None:
        return _UNKNOWN
    counts = {
        name: pods and f"{pods['ready']}/{pods['wanted']} ready" for name, pods in addons.items()
    }
    return ", ".join(f"{name} {text or _UNKNOWN}" for name, text in counts.items()) or "none"


def _host_settings(settings: Report) -> str:
    wrong = [node for node, names in settings.items() if names]
    unknown = [node for node, names in settings.items() if names is None]
    parts = (wrong and f"wrong on {listed(wrong)}", unknown and f"{_UNKNOWN} on {listed(unknown)}")
    return "; ".join(part for part in parts if part) or "as needed"


def _problems(problems: Sequence[Report]) -> Iterator[str]:
    shown = problems[:_MOST_PROBLEMS]
    for problem, following in zip(shown, [*shown[1:], None], strict=False):
        yield f"{_SEVERITIES[problem['severity']]}: {problem['what']}"
        if not following or following["command"] != problem["command"]:
            yield f"  {problem['command']}"
    if more := len(problems) - len(shown):
        yield f"And {more} more: --out=json lists them all."


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
