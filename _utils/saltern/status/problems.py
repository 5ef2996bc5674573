"""What is wrong with a cluster, the gravest first, each with the command that mends it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from saltern import components
from saltern.checks import inventory
from saltern.commands import orchestrate, runner
from saltern.etcd.survey import Survey
from saltern.model import ETCD
from saltern.observe.state import View
from saltern.status import pending
from saltern.status.certificates import Expiry
from saltern.wording import duration, listed

ERROR, WARNING = "error", "warning"

_ALARMS = {
    "NOSPACE": (
        "it takes no writes until there is room. On an etcd node, after compacting or "
        "raising quota-backend-bytes",
        "etcdctl defrag --cluster && etcdctl alarm disarm",
    ),
    "CORRUPT": (
        "a member's data differs from the others'. Replace that member, then on an etcd node",
        "etcdctl alarm disarm",
    ),
}


@dataclass(frozen=True)
class Problem:
    severity: str
    what: str
    command: str


def find(view: View, expiry: Expiry, *, has_snapshot: bool, flow_runs: bool) -> list[Problem]:
    found = [
        *_certificates(view, expiry),
        *_etcd(view, flow_runs),
        *([] if flow_runs else _unfinished(view)),
        *_hosts(view),
        *_kubernetes(view),
        *_pillar(view),
    ]
    if not has_snapshot:
        found.append(Problem(WARNING, "This master has no snapshot.", runner("snapshot")))
    return sorted(found, key=lambda problem: problem.severity != ERROR)


def _certificates(view: View, expiry: Expiry) -> Iterator[Problem]:
    left = expiry.time - view.now
    if left > timedelta(days=view.pillar.settings["certificates"]["renew_days"]):
        return
    when = (
        f"expires in {duration(left)}" if left > timedelta() else f"expired {duration(-left)} ago"
    )
    what = f"The certificate of {expiry.holder} {when}."
    if expiry.renewable:
        yield Problem(ERROR, what, orchestrate("update"))
    else:
        advice = "No flow renews an authority: move the workloads to a new cluster, then"
        yield Problem(ERROR, f"{what} {advice}", orchestrate("reset"))


def _etcd(view: View, flow_runs: bool) -> Iterator[Problem]:
    seen = view.etcd
    if seen is None or seen.leader is None:
        down = [f"{m.label} ({m.problem})" for m in seen.voters if not m.reachable] if seen else []
        cause = f"no answer from {listed(down)}" if down else "no member reaches a majority"
        what = f"etcd has no quorum: {cause}. Bring members back, or restore it."
        yield Problem(ERROR, what, orchestrate("restore", snapshot="latest"))
        return
    for alarm in seen.alarms:
        meaning, command = _ALARMS.get(alarm, ("on an etcd node, see", "etcdctl alarm list"))
        yield Problem(ERROR, f"etcd has a {alarm} alarm: {meaning}:", command)
    for name, member in sorted(view.members.items()):
        if not (member.learner or member.healthy):
            yield Problem(ERROR, f"etcd on {name} is dead: {member.problem}.", _mend(view, name))
    if not flow_runs:
        yield from _membership(view, seen)


def _membership(view: View, seen: Survey) -> Iterator[Problem]:
    nodes = {member.id: name for name, member in view.members.items()}
    finishing = next(
        (orchestrate(f.flow, **f.arguments) for f in view.state.unfinished.values()), ""
    )
    for member in seen.members:
        name, removal = nodes.get(member.id), f"etcdctl member remove {member.id}"
        if member.learner:
            why = member.problem or "it has not been promoted"
            what = f"{name or member.label} ({member.peer_urls[0]}) is stuck as a learner: {why}."
            yield Problem(ERROR, what, finishing if name and finishing else removal)
        elif not name or not (finishing or ETCD in view.state.nodes[name].node.roles):
            what = f"etcd has a voter {member.label} ({member.peer_urls[0]}) that no flow added."
            yield Problem(ERROR, what, removal)
    for name, entry in sorted(view.state.nodes.items()):
        if ETCD in entry.node.roles and name not in view.members and not finishing:
            what = f"The record has {name} as an etcd voter, but etcd does not."
            yield Problem(ERROR, what, orchestrate("removal", target=name))


def _unfinished(view: View) -> Iterator[Problem]:
    for key, flow in sorted(view.state.unfinished.items()):
        lacks = "passed its final check" if flow.only_check_left else "finished"
        yield Problem(
            ERROR, f"The {key} has not {lacks}.", orchestrate(flow.flow, **flow.arguments)
        )


def _hosts(view: View) -> Iterator[Problem]:
    for name in sorted(view.state.nodes):
        if name not in view.hosts:
            what = f"{name} does not answer: {view.seen.silent[name]}."
            yield Problem(ERROR, what, _mend(view, name))
        elif view.is_rebuilt(name):
            lost = "its etcd data" if view.is_ours(name) else "all that it was given"
            yield Problem(ERROR, f"{name} has lost {lost}.", _mend(view, name))
        else:
            yield from _components(view, name)
    for name in sorted(filter(view.is_ours, view.state.removed)):
        what = f"{name} was removed, but is back with its credentials and data."
        yield Problem(ERROR, what, orchestrate("removal", target=name))


def _components(view: View, node: str) -> Iterator[Problem]:
    host, stopped, drifted = view.hosts[node], [], []
    for name, assignment in view.record.assigned(node).items():
        stamp, unit = host.stamps.get(name), assignment.spec.unit
        if unit and unit not in host.running:
            stopped.append(unit)
        elif not stamp or stamp["drifted"] or stamp["revision"] != assignment.revision:
            drifted.append(components.label(name))
    if stopped:
        yield Problem(
            ERROR, f"Not running on {node}: {listed(stopped, most=8)}.", _mend(view, node)
        )
    if drifted:
        what = f"Not as recorded on {node}: {listed(drifted, most=8)}."
        yield Problem(WARNING, what, _mend(view, node))


def _kubernetes(view: View) -> Iterator[Problem]:
    api = view.api
    if api is None:
        if view.is_ours(view.admin) and view.leader:
            what = f"The API does not answer on {view.admin}."
            # API servers take a while to give up on a member that has just died.
            dead = [name for name, it in sorted(view.members.items()) if not it.healthy]
            yield Problem(ERROR, what, _mend(view, dead[0]) if dead else orchestrate("update"))
        return
    nodes = {
        it.node.node_name: name for name, it in view.state.nodes.items() if it.node.runs_kubelet
    }
    for node_name, name in sorted(nodes.items()):
        seen = api.nodes.get(node_name)
        if name in view.hosts and not view.is_rebuilt(name) and not (seen and seen["ready"]):
            what = f"Node {node_name} is {'not Ready' if seen else 'not registered'}."
            yield Problem(
                ERROR, what, f"salt {shlex.quote(name)} cmd.run 'journalctl -n 30 -u kubelet'"
            )
    joining = {it.progress.get("replacement") for it in view.state.unfinished.values()}
    expected = {it.node.node_name for name, it in view.state.nodes.items() if name in joining}
    for node_name in sorted(api.nodes.keys() - nodes.keys() - expected):
        what = f"Kubernetes has a Node {node_name} that is not in the record."
        yield Problem(WARNING, what, f"kubectl delete node {shlex.quote(node_name)}")
    if api.dex_problem:
        yield Problem(
            ERROR, f"Dex does not answer: {api.dex_problem}", "kubectl -n dex describe pods"
        )
    if api.drifted:
        addons = listed(map(components.label, api.drifted))
        what = f"Changed in the cluster, or not compared in time: {addons}."
        yield Problem(WARNING, what, orchestrate("update"))


def _pillar(view: View) -> Iterator[Problem]:
    for refusal in inventory.contradictions(view.pillar, view.state):
        what = f"No flow can follow the pillar: {refusal.reason} {refusal.advice}"
        yield Problem(WARNING, what, refusal.command or orchestrate("update"))
    for flow, keys in (
        ("update", pending.for_update(view)),
        ("bootstrap", pending.for_bootstrap(view)),
    ):
        if keys:
            yield Problem(
                WARNING, f"Pending in the pillar: {listed(keys, most=6)}.", orchestrate(flow)
            )


def _mend(view: View, node: str) -> str:
    """What puts this node right, going by how much of it is left."""
    for flow in view.state.unfinished.values():
        involved = (
            flow.arguments.get("target"),
            flow.progress.get("replacement"),
            *flow.progress.get("newcomers", ()),
        )
        if flow.flow in ("restore", "reset") or node in involved:
            return orchestrate(flow.flow, **flow.arguments)
    is_member = ETCD in view.state.nodes[node].node.roles
    if node not in view.hosts:
        if node == view.admin or view.is_healthy_voter(node) or _is_ready(view, node):
            return "systemctl restart salt-minion"
    elif not view.is_rebuilt(node):
        return orchestrate("update")
    if view.leader is None:
        return orchestrate("restore", snapshot="latest")
    if node not in view.hosts:
        return orchestrate("removal", target=node)
    return (
        orchestrate("removal", target=node, replacement=node)
        if is_member
        else orchestrate("bootstrap")
    )


def _is_ready(view: View, node: str) -> bool:
    """Kubernetes takes a while to notice a dead host. etcd does not."""
    if node in view.members or not view.api:
        return False
    seen = view.api.nodes.get(view.state.nodes[node].node.node_name)
    return bool(seen and seen["ready"])
