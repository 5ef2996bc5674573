"""One thing that is wrong with a cluster, or that could not be told, and its next command."""

import shlex
from dataclasses import dataclass

from saltern.checks import fencing
from saltern.checks.situation import removal_command
from saltern.common.commands import orchestrate
from saltern.common.model import ETCD
from saltern.observe.state import ObservedState

ERROR, UNKNOWN, WARNING = "error", "unknown", "warning"
SEVERITIES = (ERROR, UNKNOWN, WARNING)  # the gravest first


@dataclass(frozen=True)
class Problem:
    severity: str
    what: str
    command: str


def signs_of_life(observed: ObservedState, node: str) -> tuple[bool | None, str]:
    """Whether etcd or the API shows the host alive, and how. None if neither can tell."""
    member, seen = observed.members.get(node), observed.kube_node(observed.state.nodes[node].node)
    # Kubernetes takes a while to notice a dead host. etcd does not.
    if member and not member.misdirected:
        return member.reachable, f"its etcd member {'answers' if member.reachable else 'is down'}"
    if seen:
        return seen["ready"], f"its Node is {'Ready' if seen['ready'] else 'not Ready'}"
    return None, ""


def ping(node: str) -> str:
    return f"salt --timeout=60 {shlex.quote(node)} test.ping"


def fix(observed: ObservedState, node: str) -> str:
    """What puts this node right, going by how much of it is left."""
    if node in observed.state.in_maintenance:
        return orchestrate("maintenance", target=node, end=True)
    if node not in observed.hosts and signs_of_life(observed, node)[0] is not False:
        return ping(node)
    for flow in observed.state.unfinished.values():
        involved = (
            flow.arguments.get("target"),
            flow.progress.get("replacement"),
            *flow.progress.get("newcomers", ()),
        )
        if flow.flow in ("restore", "reset") or node in involved:
            return flow.command
    is_member = ETCD in observed.state.nodes[node].node.roles
    if node in observed.hosts and not observed.is_rebuilt(node):
        return orchestrate("update")
    if observed.leader is None:
        return fencing.restore_needed(observed, "").command or ping(node)
    if node not in observed.hosts:
        return removal_command(observed, node)
    return (
        orchestrate("removal", target=node, replacement=node)
        if is_member
        else orchestrate("bootstrap")
    )
