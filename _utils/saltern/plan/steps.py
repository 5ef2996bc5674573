"""The steps that flows share."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from saltern import config
from saltern.components import etcd, pod_host
from saltern.model import WORKER, Node, dex_enabled
from saltern.observe.state import ObservedState
from saltern.plan.desired import Change, DesiredState
from saltern.plan.plan import Step
from saltern.wording import listed

_NEWCOMERS_CHECKED = 3


def converge(
    title: str, changes: Sequence[Change], timeout: float, **arguments: object
) -> list[Step]:
    """No step at all for no changes. `title` may name `{nodes}`."""
    work = defaultdict(list)
    for change in changes:
        work[change.node].append(change.component)
    if not work:
        return []
    return [
        Step(
            title.replace("{nodes}", listed(work)), dict(work), timeout, arguments, changes=changes
        )
    ]


def on_admin(
    observed: ObservedState, title: str, actions: Sequence[str], kind: str, **arguments: object
) -> Step:
    return Step(title, {observed.admin: actions}, observed.timeout(kind), arguments)


def etcd_step_down(desired: DesiredState, node: str) -> tuple[list[str], dict[str, Any]]:
    """The action, and its arguments, that must come before a member stops. A lone one has none."""
    if len(desired.topology.etcd_members) < 2:
        return [], {}
    # By then the member may be on the port that it has now, or on the one it is given.
    member = desired.observed.members.get(node)
    urls = {etcd.client_url(desired.node(node), desired.context(node, "etcd").settings)}
    urls.update(member.client_urls if member else ())
    return ["etcd-step-down"], {"member": node, "endpoints": sorted(urls)}


def drain(observed: ObservedState, nodes: Sequence[Node]) -> Step:
    title = f"drain {listed(node.name for node in nodes)}"
    return on_admin(observed, title, ["drain"], "drain", nodes=_node_names(nodes))


def uncordon(observed: ObservedState, nodes: Sequence[Node], *, wait: bool = True) -> Step:
    title = f"return {listed(node.name for node in nodes)} to service"
    actions = ["ready", "uncordon"] if wait else ["uncordon"]
    return on_admin(observed, title, actions, "service", nodes=_node_names(nodes))


def register(observed: ObservedState, nodes: Sequence[Node]) -> list[Step]:
    """Wait for the nodes whose Node is missing or has other labels or taints, and set those."""
    live = observed.api.nodes if observed.api else {}
    wanted, names = {}, []
    for node in nodes:
        labels_and_taints: dict[str, Any] = {
            "labels": pod_host.labels(node),
            "taints": pod_host.taints(node),
        }
        seen = live.get(node.node_name)
        if not seen or {"labels": seen["labels"], "taints": seen["taints"]} != labels_and_taints:
            wanted[node.node_name] = labels_and_taints
            names.append(node.name)
    title = f"label and taint {listed(names)}" if names else ""
    return (
        [on_admin(observed, title, ["register"], "service", labels_and_taints=wanted)]
        if names
        else []
    )


def clean(observed: ObservedState, node: str, components: Sequence[str], title: str) -> Step:
    arguments = {"components": list(reversed(components))}
    return Step(
        title, {node: ["clean"]}, observed.timeout("step"), arguments, drops={node: components}
    )


def has_pod_network(desired: DesiredState) -> bool:
    """With `cni.plugin: none`, there is one only once the user has installed it."""
    api = desired.observed.api
    any_ready = api is not None and any(node["ready"] for node in api.nodes.values())
    return desired.state.settings["cni"]["plugin"] != "none" or any_ready


def check(
    desired: DesiredState,
    etcd_node: str,
    *,
    down: Collection[str],
    newcomers: Collection[str] = (),
    members: Sequence[str] | None = None,
    dead_members: Sequence[str] = (),
    dex: bool = True,
) -> Step:
    """Use the cluster as its users do. `down` are the nodes that the flow only warned about."""
    observed = desired.observed
    settings = desired.context(observed.admin, "admin").settings
    nodes = [entry.node for name, entry in sorted(desired.state.nodes.items()) if name not in down]
    nodes = sorted((n for n in nodes if n.runs_kubelet), key=lambda n: WORKER not in n.roles)
    actions = ["verify-api", *(["verify-dex"] if dex and dex_enabled(settings) else [])]
    if nodes and has_pod_network(desired):
        actions += ["ready", "verify-pods"]
    arguments = {
        "nodes": _node_names(nodes),
        "newcomers": _node_names([n for n in nodes if n.name in newcomers][:_NEWCOMERS_CHECKED]),
        "image": config.image(settings, settings["check"]["image"]),
        "dns_domain": settings["kubernetes"]["dns_domain"],
        "members": members,
        "dead_members": dead_members,
    }
    work = {etcd_node: ["verify-etcd"]}
    work.setdefault(observed.admin, []).extend(actions)
    return Step(
        "check the cluster as its users reach it", work, observed.timeout("check"), arguments
    )


def _node_names(nodes: Sequence[Node]) -> list[str]:
    return [node.node_name for node in nodes]
