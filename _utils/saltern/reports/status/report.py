"""The report as data. Its keys are public: within a format, none is removed or changes meaning."""

from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from saltern import components
from saltern.backup import catalog
from saltern.checks import pending, space
from saltern.checks.record import require_cluster
from saltern.common import quorum
from saltern.common.errors import SalternError
from saltern.common.model import Cluster
from saltern.observe.master import Master
from saltern.observe.state import ObservedState
from saltern.record import lock
from saltern.reports.status import certificates, hosts, kubernetes, problems, virtual_ip
from saltern.reports.status.problem import ERROR, UNKNOWN, WARNING, Problem

FORMAT = 1
_FLOWS_SHOWN = 3
_VERDICTS = {ERROR: "unhealthy", UNKNOWN: "unknown", WARNING: "healthy"}  # by the gravest problem


def gather(master: Master, pillar: Cluster) -> dict[str, Any]:
    """It takes no lock, and waits for no flow."""
    return describe(master, observe(master, pillar))


def observe(master: Master, pillar: Cluster) -> ObservedState:
    observed = master.look(pillar, lambda state: {*(state.nodes or pillar.nodes), *state.removed})
    require_cluster(observed)
    return observed


def describe(master: Master, observed: ObservedState) -> dict[str, Any]:
    store = master.store_of(observed.pillar)
    state, templates = observed.state, pending.templates(observed)
    running = lock.holder(master.lock_of(observed.pillar))
    snapshot = _last_snapshot(store.snapshots, observed.now)
    expiry = certificates.nearest(observed.record)
    age = timedelta(seconds=snapshot["age"]) if snapshot else None
    found = problems.find(
        observed, expiry, templates, master, snapshot_age=age, flow_runs=running is not None
    )
    verdict = _VERDICTS[found[0].severity if found else WARNING]
    return {
        "format": FORMAT,
        "cluster": state.name,
        "time": observed.now.isoformat(timespec="seconds"),
        "healthy": verdict == "healthy",
        "problems": [asdict(problem) for problem in found],
        "nodes": {name: _node(observed, name) for name in sorted(state.nodes)},
        "etcd": _etcd(observed),
        "certificate": {"holder": expiry.holder, "expires": expiry.time.isoformat()},
        "pending": [*pending.settings(observed), *pending.role_keys(observed)],
        "pending_templates": templates,
        "running": running,
        "unfinished": [flow.command for flow in state.unfinished.values()],
        "history": [
            {
                "jid": jid,
                **{key: flow[key] for key in ("flow", "arguments", "user", "started", "result")},
            }
            for jid, flow in store.history(_FLOWS_SHOWN).items()
        ],
        "snapshot": snapshot,
        "state": verdict,
        "addons": _addons(observed),
        "leaders": _leaders(observed),
        "host_settings": {
            name: hosts.wrong_settings(observed, name) for name in sorted(state.nodes)
        },
        "virtual_ip": _virtual_ip(observed),
        "drift": {
            "nodes": {name: hosts.drifted(observed, name) for name in sorted(state.nodes)},
            "objects": _drifted_objects(observed),
        },
    }


def failure(error: SalternError) -> dict[str, Any]:
    """When there is no cluster to report on, monitoring still finds the keys that it reads."""
    problem = Problem(ERROR, str(error), getattr(error, "command", ""))
    return {"format": FORMAT, "healthy": False, "state": "unknown", "problems": [asdict(problem)]}


def _node(observed: ObservedState, name: str) -> dict[str, Any]:
    node, member = observed.state.nodes[name].node, observed.members.get(name)
    seen = observed.api.nodes.get(node.node_name) if observed.api else None
    return {
        "roles": sorted(node.roles),
        "answers": name in observed.hosts,
        "ready": bool(seen and seen["ready"]) if observed.api and node.runs_kubelet else None,
        "cordoned": seen["unschedulable"] if seen else None,
        "fenced": bool(seen and seen["fenced"]) or observed.state.nodes[name].fenced,
        "maintenance": name in observed.state.in_maintenance,
        "kubelet": seen["version"] if seen else None,
        "etcd": (member.version or None) if member else None,
    }


def _etcd(observed: ObservedState) -> dict[str, Any] | None:
    if (seen := observed.etcd) is None:
        return None
    nodes = {member.id: name for name, member in observed.members.items()}
    newest = max(member.raft_index for member in seen.members)
    spare = quorum.can_lose(len(seen.voters), sum(not member.healthy for member in seen.voters))
    members = {
        nodes.get(member.id, member.id): {
            "id": member.id,
            "learner": member.learner,
            "healthy": member.healthy,
            "lag": newest - member.raft_index if member.reachable else None,
            "size": member.db_size if member.reachable else None,
            "size_in_use": member.db_size_in_use if member.reachable else None,
        }
        for member in seen.members
    }
    return {
        "leader": nodes.get(seen.leader, seen.leader) if seen.leader else None,
        "can_lose": max(spare, 0) if seen.leader else None,
        "alarms": list(seen.alarms),
        "members": members,
        "quota": space.quota(observed),
    }


def _virtual_ip(observed: ObservedState) -> dict[str, Any] | None:
    address = observed.state.settings["api"]["virtual_ip"]
    return {"address": address, "holders": virtual_ip.holders(observed)} if address else None


def _addons(observed: ObservedState) -> dict[str, Any] | None:
    """The add-ons that have Pods, and those that could not be read."""
    if not observed.api or observed.api_node not in observed.admins:
        return None
    return {
        components.label(name): None
        if addon.unknown
        else {
            "ready": sum(ready for ready, _ in addon.pods.values()),
            "wanted": sum(wanted for _, wanted in addon.pods.values()),
        }
        for name, addon in observed.api.addons.items()
        if addon.pods or addon.unknown
    }


def _drifted_objects(observed: ObservedState) -> list[str] | None:
    if not observed.api or observed.api_node not in observed.admins:
        return None
    addons = observed.api.addons.values()
    titles = sorted(title for addon in addons for title in addon.drifted)
    return None if not titles and any(addon.unknown for addon in addons) else titles


def _leaders(observed: ObservedState) -> dict[str, str | None] | None:
    if (found := kubernetes.leaders(observed)) is None:
        return None
    minions = {host.hostname: name for name, host in observed.hosts.items()}
    return {
        components.label(name): minions.get(leader["host"], leader["host"]) if leader else None
        for name, leader in found.items()
    }


def _last_snapshot(directory: Path, now: datetime) -> dict[str, Any] | None:
    if (entry := catalog.latest(directory)) is None:
        return None
    age = max(0, int((now - entry.taken).total_seconds()))
    return {"path": str(entry.path), "taken": entry.taken.isoformat(), "age": age}
