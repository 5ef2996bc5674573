"""What the planner is told: the cluster as it was observed, and what the operator asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from saltern.common.commands import orchestrate
from saltern.common.model import Node
from saltern.common.wording import listed


@dataclass(frozen=True)
class Member:
    """An etcd member. `id` is in hex, and `node` is None for a member that is no known node."""

    id: str
    node: str | None
    learner: bool = False
    healthy: bool = True
    problem: str = ""
    lost_data: bool = False  # it has started before, and its host has no etcd data now

    @property
    def name(self) -> str:
        return self.node or f"member {self.id}"

    @property
    def healthy_voter(self) -> bool:
        return self.healthy and not self.learner


@dataclass(frozen=True)
class Reservation:
    """What an earlier, unfinished run of this removal decided.

    `old_member` is the target's member ID when that run began. It tells the old member from the
    new one when a host replaces itself.
    """

    replacement: str | None
    roles: frozenset[str]
    old_member: str | None


@dataclass(frozen=True)
class Situation:
    """`nodes` holds the roles as they were when the removal began; `members` shows its progress."""

    nodes: Mapping[str, Node]
    members: tuple[Member, ...]
    leader: str | None
    silent: frozenset[str] = frozenset()  # minions that do not answer
    rebuilt: frozenset[str] = frozenset()  # hosts that hold roles but were reinstalled empty
    reserved: frozenset[str] = frozenset()  # replacements held by other unfinished removals
    reservation: Reservation | None = None
    # For each reserved node, the command that finishes the removal that holds it.
    finishing: Mapping[str, str] = field(default_factory=dict)
    # For each spare that has the address or node_name of a node other than the target, that node.
    clashing: Mapping[str, str] = field(default_factory=dict)
    with_etcd_data: frozenset[str] = frozenset()
    with_kubelet: frozenset[str] = frozenset()  # they have a kubelet or a Node, whatever roles
    kubelet_stopped: frozenset[str] = frozenset()
    not_ready: frozenset[str] = frozenset()
    ready: frozenset[str] = frozenset()  # hosts whose Node is Ready, whatever their minions do
    out_of_space: bool = False  # etcd takes no writes, so no Node can be changed
    serving: frozenset[str] = frozenset()  # replacements that clients may have been sent to
    kubectl_nodes: tuple[str, ...] = ()  # those to prefer for reaching the API, the best first
    new_admins: frozenset[str] = frozenset()  # nodes that only the pillar gives that role so far
    has_metrics: bool = False  # their Services name every node
    in_maintenance: frozenset[str] = frozenset()
    etcd_on_workers: bool = False  # the planner may choose a worker for etcd
    # An earlier run has removed the target or the roles, or replaced it in place.
    finished: bool = False

    def is_up(self, node: str) -> bool:
        return node not in self.silent and node not in self.rebuilt

    def may_run_pods(self, node: str) -> bool:
        """A drain needs a kubelet there, but no minion."""
        if node in self.kubelet_stopped or node in self.rebuilt:
            return False
        return node in self.ready or (self.nodes[node].runs_kubelet and node not in self.silent)

    def holders(self, role: str) -> list[str]:
        return [name for name, node in self.nodes.items() if role in node.roles]


@dataclass(frozen=True)
class Request:
    target: str
    replacement: str | None = None
    shrink: bool = False
    decommission: bool = False
    roles: frozenset[str] = frozenset()  # if only these leave, and the node stays

    def leaving(self, situation: Situation) -> Node:
        """The target, with only the roles that leave."""
        node = situation.nodes[self.target]
        return replace(node, roles=self.roles) if self.roles else node

    def command(self, **more: object) -> str:
        """This removal with other arguments. It must never turn into that of the whole node."""
        roles = {"roles": sorted(self.roles)} if self.roles else {}
        return orchestrate("removal", target=self.target, **roles, **more)


def not_answering(members: list[Member]) -> str:
    """`m3 does not answer (timed out after 2 s)`, or the same of several members."""
    if len(members) == 1:
        [member] = members
        return f"{member.name} does not answer" + (f" ({member.problem})" if member.problem else "")
    names = (f"{m.name} ({m.problem})" if m.problem else m.name for m in members)
    return f"{listed(names)} do not answer"
