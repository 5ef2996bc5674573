"""Everything that a plan is made from: the pillar, the record, and what the nodes said."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from saltern.common.errors import Refused
from saltern.common.model import ADMIN, ETCD, KUBECTL_ROLES, ROLE_LABEL, Cluster, Node
from saltern.components import KUBECTL, etcd
from saltern.node.etcd.survey import Member, Survey
from saltern.node.kube.nodes import KubeNode, is_at
from saltern.observe.observation import Api, Host, Observation, combined
from saltern.record.contents import Record
from saltern.record.state import State


@dataclass(frozen=True)
class ObservedState:
    pillar: Cluster
    record: Record  # of a new cluster, one that is not saved yet
    seen: Observation
    now: datetime
    elsewhere: Mapping[str, str]  # minions that another cluster's record holds
    corrections: Sequence[str] = ()  # how `record` differs from the older one on disk
    origin: str = ""  # where `record` is from, if it is newer than this master's own
    recovery_keys: Sequence[str] = field(default=(), repr=False)  # all that are at hand
    kubectl_on: str | None = None  # a plan's own choice of `kubectl_node`
    kubeadm_api: Api | None = None  # what `admin.conf` shows, before any node has Saltern's kubectl

    @property
    def staleness(self) -> str:
        """How `record` differs from this master's own, if it does."""
        said = "; ".join(self.corrections)
        sentences = (
            self.origin and f"The newest record is {self.origin}, and not this master's.",
            said and f"The record is older than the cluster, where {said}.",
        )
        return " ".join(filter(None, sentences))

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def hosts(self) -> Mapping[str, Host]:
        return self.seen.hosts

    def timeout(self, kind: str) -> float:
        return float(self.pillar.options["timeouts"][kind])

    @cached_property
    def admins(self) -> list[str]:
        return self.state.holders(ADMIN)

    @cached_property
    def kubectl_nodes(self) -> list[str]:
        """The admin and control-plane nodes, the one best able to reach the API first."""
        nodes = self.pillar.nodes
        if any("etcd" in self.record.assigned(name) for name in self.state.nodes):
            nodes = {name: entry.node for name, entry in self.state.nodes.items()}
        leaving = self.state.leaving | self.state.in_maintenance

        def rank(name: str) -> tuple[object, ...]:
            if name not in self.hosts:
                return True, name
            faults = self._lacks_what_it_was_given(name), name in leaving
            lacks = KUBECTL not in self.record.assigned(name), self.hosts[name].api is None
            return False, *faults, *lacks, ADMIN not in nodes[name].roles, name

        return sorted((name for name in nodes if nodes[name].roles & KUBECTL_ROLES), key=rank)

    @property
    def kubectl_node(self) -> str:
        """Where a flow runs kubectl."""
        return self.kubectl_on or self.kubectl_nodes[0]

    @cached_property
    def api_node(self) -> str | None:
        """The node whose view of the API is taken."""
        able = (name for name in self.kubectl_nodes if self.is_ours(name) and self.hosts[name].api)
        return next(able, None)

    @property
    def api(self) -> Api | None:
        return self.hosts[self.api_node].api if self.api_node else self.kubeadm_api

    def kube_node(self, node: Node) -> KubeNode | None:
        """That host's Node, and not one of the same name at another address."""
        found = self.api.nodes.get(node.node_name) if self.api else None
        return found if found and is_at(found["address"], node.address) else None

    def labelled_roles(self, node: Node) -> set[str]:
        """The roles that a flow has labelled its Node with. No kubelet may set those labels."""
        labels = found["labels"] if (found := self.kube_node(node)) else {}
        return {key.removeprefix(ROLE_LABEL) for key in labels if key.startswith(ROLE_LABEL)}

    @cached_property
    def surveys(self) -> dict[str, Survey]:
        """etcd as each recorded member sees it. Any other node could invent a member list."""
        return {
            name: host.etcd
            for name, host in self.hosts.items()
            if host.etcd and self.is_ours(name) and self._was_given_etcd(name)
        }

    def _was_given_etcd(self, name: str) -> bool:
        written = self.pillar.nodes.get(name)
        return bool(
            "etcd" in self.record.assigned(name)
            or (name in self.state.nodes and ETCD in self.state.nodes[name].node.roles)
            or (written and ETCD in self.labelled_roles(written))
            or (written and ETCD in written.roles and name not in self.state.removed)
        )

    @cached_property
    def etcd(self) -> Survey | None:
        return combined(self.surveys.values())

    @cached_property
    def members(self) -> dict[str, Member]:
        """etcd's members by their nodes. Those of no recorded node are left out."""
        listed = self.etcd.members if self.etcd else ()
        return {node: member for member in listed if (node := self._node_of(member))}

    def _node_of(self, member: Member) -> str | None:
        """A replacement can have its target's address, so a peer URL alone does not tell."""
        state = self.state
        names = [member.name] if member.name else state.nodes
        at_url = [
            name
            for name in names
            if name in state.nodes and self.is_at_url(state.nodes[name].node, member)
        ]
        for name, removal in state.reserved.items():
            if name in at_url and len(at_url) > 1:
                is_old = member.id == removal.progress["old_member"]
                return str(removal.arguments["target"]) if is_old else name
        return next(iter(at_url), None)

    def is_at_url(self, node: Node, member: Member) -> bool:
        return etcd.peer_url(node, self.state.settings) in member.peer_urls

    @property
    def strangers(self) -> list[Member]:
        """The members of no recorded node."""
        return [
            member
            for member in (self.etcd.members if self.etcd else ())
            if member not in self.members.values()
        ]

    @property
    def has_quorum(self) -> bool:
        return self.etcd is not None and self.etcd.leader is not None

    @property
    def is_out_of_space(self) -> bool:
        return self.etcd is not None and self.etcd.is_out_of_space

    @property
    def leader(self) -> str | None:
        leader = self.etcd.leader if self.etcd else None
        return next((node for node, member in self.members.items() if member.id == leader), None)

    def without_api(self) -> "ObservedState":
        """For a plan after which nothing that Kubernetes says now still holds."""
        hosts = {name: replace(host, api=None) for name, host in self.hosts.items()}
        return replace(self, seen=replace(self.seen, hosts=hosts))

    def is_healthy_voter(self, node: str) -> bool:
        member = self.members.get(node)
        return member is not None and member.healthy and not member.learner

    @cached_property
    def data_holders(self) -> list[str]:
        """The members that a snapshot can be taken from, the best first."""

        def rank(node: str) -> tuple[bool, int, str]:
            if self.is_healthy_voter(node):
                return False, node == self.leader, node  # the leader has enough to do
            return True, -self.members[node].raft_index if node in self.members else 0, node

        members = (name for name in self.hosts if "etcd" in self.record.assigned(name))
        return sorted((name for name in members if not self.is_rebuilt(name)), key=rank)

    def is_ours(self, node: str) -> bool:
        owner = self.hosts[node].owner if node in self.hosts else None
        return owner is not None and owner["id"] == self.state.id

    def has_lost_data(self, node: str) -> bool:
        """Its member has started before, and its host has no etcd data now."""
        started = node in self.members and bool(self.members[node].name)
        return started and node in self.hosts and not self.hosts[node].etcd_data

    def is_rebuilt(self, node: str) -> bool:
        """It answers, but has lost what it was given: everything, or its etcd data."""
        if node not in self.hosts or not self.record.assigned(node):
            return self.has_lost_data(node)
        return self._lacks_what_it_was_given(node)

    def _lacks_what_it_was_given(self, node: str) -> bool:
        """It asks nothing of `members`, which can depend on the choice of `api_node`."""
        assigned = self.record.assigned(node)
        has_data = "etcd" not in assigned or self.hosts[node].etcd_data
        return bool(assigned) and not (self.is_ours(node) and has_data)

    def is_intact(self, node: str) -> bool:
        """It answers as this cluster's, and still has what it was given."""
        return self.is_ours(node) and not self.is_rebuilt(node)

    def etcd_node(self, leaving: Collection[str] = ()) -> str:
        """A node from which to change the membership: one that stays, if any answers."""
        able = [name for name in sorted(self.data_holders) if self.is_healthy_voter(name)]
        if not able:
            raise Refused(
                "no minion answers on any healthy etcd voter.", "Bring one of them back first."
            )
        return min(able, key=lambda node: (node in leaving, node in self.state.in_maintenance))
