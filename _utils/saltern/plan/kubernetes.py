"""The steps that kubectl takes on Node objects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from saltern.common.model import Node, Settings, node_prefixes
from saltern.common.pki import Keyring, fingerprints, token_key_id
from saltern.common.wording import listed
from saltern.components import pod_host
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.steps import Step


def drain(observed: ObservedState, nodes: Sequence[Node], evict_bare_pods: bool) -> Step:
    title = f"drain {listed(node.name for node in nodes)}"
    action = actions.Drain(node_names(nodes), evict_bare_pods)
    return _with_kubectl(observed, nodes, title, "drain", action)


def await_workloads(observed: ObservedState, nodes: Sequence[Node]) -> Step:
    title = f"wait for the workloads from {listed(node.name for node in nodes)}"
    return _with_kubectl(observed, nodes, title, "drain", actions.AwaitWorkloads(node_names(nodes)))


def replace_pods(observed: ObservedState, nodes: Sequence[Node]) -> Step:
    title = f"replace the Pods that are left on {listed(node.name for node in nodes)}"
    return _with_kubectl(observed, nodes, title, "drain", actions.ReplacePods(node_names(nodes)))


def add_pod_cidrs(observed: ObservedState, nodes: Sequence[Node], settings: Settings) -> Step:
    title = f"give {listed(node.name for node in nodes)} a Pod subnet in each family"
    action = actions.AddPodCidrs(node_names(nodes), list(node_prefixes(settings).items()))
    return _with_kubectl(observed, nodes, title, "step", action)


def rewrite_secrets(observed: ObservedState, keyring: Keyring, member: str) -> list[Step]:
    name, timeout = keyring.encryption_key_name, observed.timeout("step")
    return [
        _with_kubectl(observed, (), "rewrite every Secret", "step", actions.RewriteSecrets(name)),
        Step(
            "check that no Secret needs the old key",
            {member: [actions.VerifySecrets(name)]},
            timeout,
        ),
    ]


def publish_keys(observed: ObservedState, keyring: Keyring) -> Step:
    signers = sorted(fingerprints(keyring.signers)) if keyring.signers else []
    publish = actions.PublishKeys(token_key_id(keyring.service_account_key), signers)
    return _with_kubectl(observed, (), "hand out the CAs and long-lived tokens", "step", publish)


def uncordon(observed: ObservedState, nodes: Sequence[Node], *, wait: bool = True) -> Step:
    """With `wait`, once they are Ready, and until what was drained from them is ready again."""
    title, names = f"return {listed(node.name for node in nodes)} to service", node_names(nodes)
    ready = [actions.AwaitReady(names)] if wait else []
    work = (*ready, actions.Uncordon(names), actions.AwaitWorkloads(names, wait))
    return replace(_with_kubectl(observed, nodes, title, "drain", *work), kind=actions.Uncordon.key)


def out_of_service(observed: ObservedState, node: Node) -> Step:
    title = f"mark Node {node.node_name} out of service, so that its Pods and volumes move"
    return _with_kubectl(observed, [node], title, "step", actions.OutOfService(node.node_name))


def await_ready(observed: ObservedState, node: Node) -> Step:
    """A replacement may have taken over a Node that was drained."""
    step = uncordon(observed, [node], wait=False)
    work = (actions.AwaitReady([node.node_name]), *step.work[observed.kubectl_node])
    step = _with_kubectl(observed, [node], f"wait for {node.name} to be Ready", "service", *work)
    return replace(step, kind=actions.AwaitReady.key)


def register(observed: ObservedState, nodes: Sequence[Node]) -> list[Step]:
    """Wait for the nodes whose Node is missing or has other labels or taints, and set those."""
    wanted, due = {}, []
    for node in nodes:
        labels, taints = pod_host.labels(node), pod_host.taints(node)
        seen = observed.kube_node(node)
        if not seen or (seen["labels"], seen["taints"]) != (labels, taints):
            wanted[node.node_name] = {"labels": labels, "taints": taints}
            due.append(node)
    title = f"label and taint {listed(node.name for node in due)}"
    return [_with_kubectl(observed, due, title, "service", actions.Register(wanted))] if due else []


def delete_node(
    observed: ObservedState,
    node: Node,
    *,
    only_if_dead: bool = False,
    removal: Mapping[str, Any] | None = None,
) -> Step:
    """`removal` has a removal's arguments, which say what may become of the Node's workloads."""
    checks = [] if removal is None else _may_leave(observed, node, removal)
    delete = actions.DeleteNode(node.node_name, node.address, only_if_dead)
    return _with_kubectl(observed, [node], f"delete Node {node.node_name}", "step", *checks, delete)


def require_may_leave(
    observed: ObservedState, node: Node, removal: Mapping[str, Any]
) -> list[Step]:
    """For a host that loses its Node in another way than by `delete_node`."""
    title, checks = f"check the workloads on {node.name}", _may_leave(observed, node, removal)
    return [_with_kubectl(observed, [node], title, "step", *checks)] if checks else []


def _may_leave(
    observed: ObservedState, node: Node, removal: Mapping[str, Any]
) -> list[actions.MayLeave]:
    off, abandons = removal.get("powered_off", ()), "abandon_volumes" in removal
    may_be_running = node.name not in observed.hosts and node.name not in off
    if (abandons and not may_be_running) or (observed.api and not observed.kube_node(node)):
        return []
    return [
        actions.MayLeave(node.name, node.node_name, node.address, may_be_running, abandons, off)
    ]


def node_names(nodes: Sequence[Node]) -> list[str]:
    return [node.node_name for node in nodes]


def _with_kubectl(
    observed: ObservedState, nodes: Sequence[Node], title: str, timeout: str, *work: actions.Action
) -> Step:
    about = [node.name for node in nodes]
    return Step(title, {observed.kubectl_node: work}, observed.timeout(timeout), about=about)
