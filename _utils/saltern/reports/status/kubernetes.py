"""What is wrong as the API shows it: Nodes, leaders, endpoints and add-ons."""

import shlex
from collections.abc import Iterator

from saltern import components
from saltern.common.commands import orchestrate, runner
from saltern.common.wording import listed
from saltern.node.kube import admission
from saltern.node.kube.control_plane import Leader
from saltern.observe.observation import Api
from saltern.observe.state import ObservedState
from saltern.reports.status.problem import ERROR, UNKNOWN, WARNING, Problem, fix


def problems(observed: ObservedState) -> Iterator[Problem]:
    api = observed.api
    if (failing := _without_answer(observed)) and observed.leader:
        what = f"The API does not answer on {listed(failing)}."
        # API servers take a while to give up on a member that has just died.
        dead = [name for name, member in sorted(observed.members.items()) if not member.healthy]
        yield Problem(ERROR, what, fix(observed, dead[0]) if dead else orchestrate("update"))
    if api is None:
        return
    yield from _nodes(observed, api)
    yield from _leaders(observed)
    yield from _removed_servers(observed, api)
    yield from _addons(api)
    yield from _admission(api.admission)


def _without_answer(observed: ObservedState) -> list[str]:
    """The nodes that have asked the API in vain. Control-plane nodes ask only if no admin could."""
    admins = [name for name in observed.admins if name not in observed.state.in_maintenance]
    admins = list(filter(observed.is_ours, admins))
    if admins or observed.api:
        return [name for name in admins if not observed.hosts[name].api]
    others = filter(observed.is_ours, observed.kubectl_nodes)
    return [name for name in others if components.KUBECTL in observed.record.assigned(name)]


def leaders(observed: ObservedState) -> dict[str, Leader | None] | None:
    """By leader-elected component, who renews its lease. None if that could not be told."""
    if not observed.api or (seen := observed.api.leaders) is None:
        return None
    found: dict[str, Leader | None] = {}
    for node in observed.state.nodes:
        for name, assignment in observed.record.assigned(node).items():
            if lease := components.ALL[name].lease:
                leader = seen.get(lease(observed.state.all_settings[assignment.settings_id]))
                found[name] = leader if leader and leader["current"] else found.get(name)
    return found


def _leaders(observed: ObservedState) -> Iterator[Problem]:
    if (found := leaders(observed)) is None:
        yield Problem(UNKNOWN, "The leader leases could not be read.", runner("status"))
        return
    for name, leader in found.items():
        label = components.label(name)
        holders = [node for node in observed.state.nodes if name in observed.record.assigned(node)]
        hosts = [observed.hosts.get(node) for node in holders]
        if leader is None:
            journal = f"salt {shlex.quote(holders[0])} cmd.run 'journalctl -n 30 -u {label}'"
            yield Problem(ERROR, f"No {label} leads: its lease is not renewed.", journal)
        elif all(host and host.hostname != leader["host"] for host in hosts):
            what = (
                f"{label} is led from {leader['host']}, which is no control-plane node. "
                "If that host was removed, it still runs and must be powered off."
            )
            yield Problem(ERROR, what, "kubectl -n kube-system get leases")


def _removed_servers(observed: ObservedState, api: Api) -> Iterator[Problem]:
    if api.endpoints is None:
        yield Problem(UNKNOWN, "The API's endpoints could not be read.", runner("status"))
        return
    serving = set(api.endpoints) - {entry.node.address for entry in observed.state.nodes.values()}
    for name, node in sorted(observed.state.removed.items()):
        if node.address in serving and name not in observed.hosts:
            what = (
                f"{name} was removed, but still runs: Pods are sent to its API server at "
                f"{node.address}. It must be powered off. If its minion comes back, clean it:"
            )
            yield Problem(ERROR, what, orchestrate("removal", target=name))


def _admission(complaint: str | None) -> Iterator[Problem]:
    if complaint is None:
        yield Problem(UNKNOWN, "Could not tell whether the API admits Pods.", runner("status"))
    elif complaint:
        kinds = (f"{kind}webhookconfigurations" for kind in ("mutating", "validating"))
        command = f"kubectl get {','.join(kinds)},validatingadmissionpolicybindings"
        severity = ERROR if admission.FAILED_WEBHOOK in complaint else WARNING
        what = f"The API does not admit the Pods of Saltern's checks: {complaint}"
        yield Problem(severity, what, command)


def _addons(api: Api) -> Iterator[Problem]:
    if api.dex_problem:
        what = f"Dex does not answer: {api.dex_problem}"
        yield Problem(ERROR, what, "kubectl -n dex describe pods")
    for name, addon in api.addons.items():
        label = components.label(name)
        if addon.unknown:
            what = f"Could not compare {label} with its manifest: {addon.unknown}"
            yield Problem(UNKNOWN, what, runner("status"))
        if addon.drifted:
            what = f"Changed in the cluster: {listed(addon.drifted)}, of {label}."
            yield Problem(WARNING, what, orchestrate("update"))
        for title, (ready, wanted) in addon.pods.items():
            if ready < wanted or not ready:
                kind, _, path = title.partition(" ")
                namespace, _, workload = path.partition("/")
                subject = title if name == components.SITE_ADDONS else label
                what = f"{subject} has {ready} of {wanted} Pods ready."
                command = f"kubectl -n {namespace} describe {kind.lower()} {workload}"
                yield Problem(WARNING if ready else ERROR, what, command)


def _nodes(observed: ObservedState, api: Api) -> Iterator[Problem]:
    nodes = {
        entry.node.node_name: name
        for name, entry in observed.state.nodes.items()
        if entry.node.runs_kubelet
    }
    for node_name, name in sorted(nodes.items()):
        seen = api.nodes.get(node_name)
        if name in observed.state.in_maintenance:
            continue
        if seen and seen["fenced"] and (seen["ready"] or name in observed.hosts):
            what = f"{name} is back, and still fenced, so it runs no Pods."
            yield Problem(ERROR, what, orchestrate("heal", target=name))
        if (
            name in observed.hosts
            and not observed.is_rebuilt(name)
            and not (seen and seen["ready"])
        ):
            what = f"Node {node_name} is {'not Ready' if seen else 'not registered'}."
            journal = f"salt {shlex.quote(name)} cmd.run 'journalctl -n 30 -u kubelet'"
            yield Problem(ERROR, what, journal if seen else fix(observed, name))
    joining = {flow.progress.get("replacement") for flow in observed.state.unfinished.values()}
    expected = {
        entry.node.node_name for name, entry in observed.state.nodes.items() if name in joining
    }
    for node_name in sorted(api.nodes.keys() - nodes.keys() - expected):
        what = f"Kubernetes has a Node {node_name} that is not in the record."
        yield Problem(WARNING, what, f"kubectl delete node {shlex.quote(node_name)}")
