"""What is wrong with a cluster, the gravest first, each with the command that fixes it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from saltern import components
from saltern.checks import etcd as etcd_checks
from saltern.checks import fencing, inventory, pending
from saltern.commands import orchestrate, runner
from saltern.etcd.survey import Survey
from saltern.model import ETCD
from saltern.observe.state import ObservedState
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


def find(
    observed: ObservedState,
    expiry: Expiry,
    templates: Sequence[str],
    *,
    has_snapshot: bool,
    flow_runs: bool,
) -> list[Problem]:
    found = [
        *_certificates(observed, expiry),
        *_etcd(observed, flow_runs),
        *([] if flow_runs else _record(observed)),
        *_hosts(observed),
        *_kubernetes(observed),
        *_pending(observed, templates),
    ]
    if not has_snapshot:
        found.append(Problem(WARNING, "This master has no snapshot.", runner("snapshot")))
    return sorted(found, key=lambda problem: problem.severity != ERROR)


def _certificates(observed: ObservedState, expiry: Expiry) -> Iterator[Problem]:
    left = expiry.time - observed.now
    if left > timedelta(days=observed.pillar.options["certificates"]["renew_days"]):
        return
    when = (
        f"expires in {duration(left)}" if left > timedelta() else f"expired {duration(-left)} ago"
    )
    what = f"The certificate of {expiry.holder} {when}."
    if expiry.renewable:
        yield Problem(ERROR, what, orchestrate("update"))
    else:
        advice = "No flow renews a CA: move the workloads to a new cluster, then"
        yield Problem(ERROR, f"{what} {advice}", orchestrate("reset"))


def _etcd(observed: ObservedState, flow_runs: bool) -> Iterator[Problem]:
    seen = observed.etcd
    if seen is None or seen.leader is None:
        down = [f"{m.label} ({m.problem})" for m in seen.voters if not m.reachable] if seen else []
        cause = f"no answer from {listed(down)}" if down else "no member reaches a majority"
        refusal = fencing.restore_needed(observed, f"etcd has no quorum: {cause}.")
        yield Problem(ERROR, f"{refusal.reason} {refusal.advice}", refusal.command)
        return
    for alarm in seen.alarms:
        meaning, command = _ALARMS.get(alarm, ("on an etcd node, see", "etcdctl alarm list"))
        yield Problem(ERROR, f"etcd has a {alarm} alarm: {meaning}:", command)
    for name, member in sorted(observed.members.items()):
        if not (member.learner or member.healthy):
            yield Problem(ERROR, f"etcd on {name} is dead: {member.problem}.", _fix(observed, name))
    if not flow_runs:
        yield from _membership(observed, seen)


def _membership(observed: ObservedState, seen: Survey) -> Iterator[Problem]:
    nodes = {member.id: name for name, member in observed.members.items()}
    finishing = next((flow.command for flow in observed.state.unfinished.values()), "")
    for member in seen.members:
        name, stranger = nodes.get(member.id), etcd_checks.stranger(observed, member)
        if member.learner:
            why = member.problem or "it has not been promoted"
            what = f"{name or member.label} ({member.peer_urls[0]}) is stuck as a learner: {why}."
            yield Problem(ERROR, what, finishing if name and finishing else stranger.command)
        elif not name or not (finishing or ETCD in observed.state.nodes[name].node.roles):
            yield Problem(ERROR, f"{stranger.reason} {stranger.advice}", stranger.command)
    for name, entry in sorted(observed.state.nodes.items()):
        if ETCD in entry.node.roles and name not in observed.members and not finishing:
            what = f"The record has {name} as an etcd voter, but etcd does not."
            yield Problem(ERROR, what, orchestrate("removal", target=name))


def _record(observed: ObservedState) -> Iterator[Problem]:
    if observed.staleness:
        what = f"{observed.staleness} The next flow brings it up to date."
        yield Problem(WARNING, what, orchestrate("bootstrap"))
    for key, flow in sorted(observed.state.unfinished.items()):
        lacks = "passed its final check" if flow.only_check_left else "finished"
        yield Problem(ERROR, f"The {key} has not {lacks}.", flow.command)


def _hosts(observed: ObservedState) -> Iterator[Problem]:
    for name in sorted(observed.state.nodes):
        if name not in observed.hosts:
            what = f"{name} does not answer: {observed.seen.silent[name]}."
            yield Problem(ERROR, what, _fix(observed, name))
        elif observed.is_rebuilt(name):
            lost = "its etcd data" if observed.is_ours(name) else "all that it was given"
            yield Problem(ERROR, f"{name} has lost {lost}.", _fix(observed, name))
        else:
            yield from _components(observed, name)
    for name in sorted(filter(observed.is_ours, observed.state.removed)):
        what = f"{name} was removed, but is back with its credentials and data."
        yield Problem(ERROR, what, orchestrate("removal", target=name))


def _components(observed: ObservedState, node: str) -> Iterator[Problem]:
    host, stopped, drifted = observed.hosts[node], [], []
    for name, assignment in observed.record.assigned(node).items():
        stamp, unit = host.stamps.get(name), assignment.spec.unit
        if unit and unit not in host.running:
            stopped.append(unit)
        elif not stamp or stamp["drifted"] or stamp["revision"] != assignment.revision:
            drifted.append(components.label(name))
    if stopped:
        yield Problem(
            ERROR, f"Not running on {node}: {listed(stopped, most=8)}.", _fix(observed, node)
        )
    if drifted:
        what = f"Not as recorded on {node}: {listed(drifted, most=8)}."
        yield Problem(WARNING, what, _fix(observed, node))


def _kubernetes(observed: ObservedState) -> Iterator[Problem]:
    api = observed.api
    if api is None:
        if observed.is_ours(observed.admin) and observed.leader:
            what = f"The API does not answer on {observed.admin}."
            # API servers take a while to give up on a member that has just died.
            dead = [name for name, member in sorted(observed.members.items()) if not member.healthy]
            yield Problem(ERROR, what, _fix(observed, dead[0]) if dead else orchestrate("update"))
        return
    nodes = {
        entry.node.node_name: name
        for name, entry in observed.state.nodes.items()
        if entry.node.runs_kubelet
    }
    for node_name, name in sorted(nodes.items()):
        seen = api.nodes.get(node_name)
        if (
            name in observed.hosts
            and not observed.is_rebuilt(name)
            and not (seen and seen["ready"])
        ):
            what = f"Node {node_name} is {'not Ready' if seen else 'not registered'}."
            journal = f"salt {shlex.quote(name)} cmd.run 'journalctl -n 30 -u kubelet'"
            yield Problem(ERROR, what, journal if seen else _fix(observed, name))
    joining = {flow.progress.get("replacement") for flow in observed.state.unfinished.values()}
    expected = {
        entry.node.node_name for name, entry in observed.state.nodes.items() if name in joining
    }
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


def _pending(observed: ObservedState, templates: Sequence[str]) -> Iterator[Problem]:
    for refusal in inventory.contradictions(observed.pillar, observed.state):
        what = f"No flow can follow the pillar: {refusal.reason} {refusal.advice}"
        yield Problem(WARNING, what, refusal.command or orchestrate("update"))
    roles = [f"nodes.{name}.roles" for name in pending.new_roles(observed)]
    for flow, keys in (("update", pending.settings(observed)), ("bootstrap", roles)):
        if keys:
            what = f"Pending in the pillar: {listed(keys, most=6)}."
            yield Problem(WARNING, what, orchestrate(flow))
    if templates:
        labels = listed({*map(components.label, templates)}, most=6)
        yield Problem(
            WARNING, f"This release has new templates for {labels}.", orchestrate("update")
        )


def _fix(observed: ObservedState, node: str) -> str:
    """What puts this node right, going by how much of it is left."""
    for flow in observed.state.unfinished.values():
        involved = (
            flow.arguments.get("target"),
            flow.progress.get("replacement"),
            *flow.progress.get("newcomers", ()),
        )
        if flow.flow in ("restore", "reset") or node in involved:
            return flow.command
    is_member = ETCD in observed.state.nodes[node].node.roles
    if node not in observed.hosts:
        if node == observed.admin or observed.is_healthy_voter(node) or _is_ready(observed, node):
            return "systemctl restart salt-minion"
    elif not observed.is_rebuilt(node):
        return orchestrate("update")
    if observed.leader is None:
        return fencing.restore_needed(observed, "").command
    if node not in observed.hosts:
        return orchestrate("removal", target=node)
    return (
        orchestrate("removal", target=node, replacement=node)
        if is_member
        else orchestrate("bootstrap")
    )


def _is_ready(observed: ObservedState, node: str) -> bool:
    """Kubernetes takes a while to notice a dead host. etcd does not."""
    if node in observed.members or not observed.api:
        return False
    seen = observed.api.nodes.get(observed.state.nodes[node].node.node_name)
    return bool(seen and seen["ready"])
