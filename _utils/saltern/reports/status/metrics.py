"""The report in Prometheus' text format. What is not known has no sample."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from saltern.reports.status.problem import SEVERITIES

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Gauge(NamedTuple):
    name: str
    help: str
    value: float | Mapping[str, float | None] | None
    label: str = ""  # what the keys of `value` are


def render(report: Mapping[str, Any]) -> str:
    cluster = {"cluster": report["cluster"]} if "cluster" in report else {}
    lines = []
    for gauge in _gauges(report):
        name = f"saltern_{gauge.name}"
        lines += [f"# HELP {name} {gauge.help}", f"# TYPE {name} gauge"]
        if isinstance(gauge.value, Mapping):
            samples = [({**cluster, gauge.label: key}, it) for key, it in gauge.value.items()]
        else:
            samples = [(cluster, gauge.value)]
        lines += [f"{name}{_labels(own)} {int(it)}" for own, it in samples if it is not None]
    return "\n".join(lines)


def _labels(labels: Mapping[str, str]) -> str:
    pairs = ",".join(f'{key}="{value.translate(_ESCAPES)}"' for key, value in labels.items())
    return pairs and f"{{{pairs}}}"


def _gauges(report: Mapping[str, Any]) -> Iterator[_Gauge]:
    found = [problem["severity"] for problem in report["problems"]]
    counts = {severity: found.count(severity) for severity in SEVERITIES}
    yield _Gauge("healthy", "Whether status found the cluster healthy.", report["healthy"])
    yield _Gauge("problems", "The problems that status found.", counts, "severity")
    if "cluster" in report:
        yield from _cluster(report)
        yield from _nodes(report)
        yield from _etcd(report["etcd"]) if report["etcd"] else ()


def _cluster(report: Mapping[str, Any]) -> Iterator[_Gauge]:
    snapshot, drifted = report["snapshot"], report["drift"]["objects"]
    yield _Gauge("status_timestamp_seconds", "When status ran.", _seconds(report["time"]))
    yield _Gauge(
        "certificate_expiry_timestamp_seconds",
        "When the first certificate expires.",
        _seconds(report["certificate"]["expires"]),
    )
    yield _Gauge(
        "snapshot_timestamp_seconds",
        "When the newest snapshot was taken, or 0 if there is none.",
        _seconds(snapshot["taken"]) if snapshot else 0,
    )
    yield _Gauge("flow_running", "Whether a flow holds the lock.", report["running"] is not None)
    yield _Gauge("unfinished_flows", "Flows that have not finished.", len(report["unfinished"]))
    yield _Gauge(
        "pending_changes",
        "Pillar keys and templates that no flow has applied yet.",
        len(report["pending"]) + len(report["pending_templates"]),
    )
    yield _Gauge("drifted_objects", "Add-ons' objects that were changed.", _count(drifted))


def _nodes(report: Mapping[str, Any]) -> Iterator[_Gauge]:
    nodes = report["nodes"]
    drifted = {name: _count(own) for name, own in report["drift"]["nodes"].items()}
    yield _Gauge("node_answers", "Whether the minion answers.", _each(nodes, "answers"), "node")
    yield _Gauge("node_ready", "Whether the Node is Ready.", _each(nodes, "ready"), "node")
    yield _Gauge("node_fenced", "Whether the node is fenced.", _each(nodes, "fenced"), "node")
    away = _each(nodes, "maintenance")
    yield _Gauge("node_in_maintenance", "Whether the node is in maintenance.", away, "node")
    yield _Gauge("drifted_components", "Components that are not as recorded.", drifted, "node")


def _etcd(etcd: Mapping[str, Any]) -> Iterator[_Gauge]:
    healthy, sizes = _each(etcd["members"], "healthy"), _each(etcd["members"], "size")
    yield _Gauge("etcd_has_leader", "Whether etcd has a leader.", etcd["leader"] is not None)
    yield _Gauge("etcd_can_lose", "How many more voters may fail.", etcd["can_lose"])
    yield _Gauge("etcd_alarms", "The alarms that etcd has raised.", len(etcd["alarms"]))
    yield _Gauge("etcd_quota_bytes", "The size at which etcd stops taking writes.", etcd["quota"])
    yield _Gauge("etcd_member_healthy", "Whether the member is healthy.", healthy, "member")
    yield _Gauge("etcd_member_size_bytes", "The size of the member's database.", sizes, "member")


def _each(items: Mapping[str, Mapping[str, Any]], key: str) -> dict[str, Any]:
    return {name: item[key] for name, item in items.items()}


def _count(names: list[str] | None) -> int | None:
    return None if names is None else len(names)


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
