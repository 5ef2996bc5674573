"""Everything that a plan is made from: the pillar, the record, and what the nodes said."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from saltern.components import etcd
from saltern.errors import Refused
from saltern.etcd.survey import Member, Survey
from saltern.model import ADMIN, Cluster
from saltern.observe.observation import Api, Host, Observation, combined
from saltern.record.state import State
from saltern.record.store import Record


@dataclass(frozen=True)
class ObservedState:
    pillar: Cluster
    record: Record  # of a new cluster, one that is not saved yet
    seen: Observation
    now: datetime
    elsewhere: Mapping[str, str]  # minions that another cluster's record holds

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def hosts(self) -> Mapping[str, Host]:
        return self.seen.hosts

    def timeout(self, kind: str) -> float:
        return float(self.pillar.settings["timeouts"][kind])

    @cached_property
    def admin(self) -> str:
        recorded = (name for name, it in self.state.nodes.items() if ADMIN in it.node.roles)
        return next(recorded, self.pillar.admin.name)

    @property
    def api(self) -> Api | None:
        return self.hosts[self.admin].api if self.admin in self.hosts else None

    @cached_property
    def etcd(self) -> Survey | None:
        hosts = (host for name, host in self.hosts.items() if self.is_ours(name))
        return combined([host.etcd for host in hosts if host.etcd])

    @cached_property
    def members(self) -> dict[str, Member]:
        """etcd's members by the node whose peer URL they have. Strangers are left out."""
        settings = self.state.settings
        nodes = {etcd.peer_url(it.node, settings): name for name, it in self.state.nodes.items()}
        listed = self.etcd.members if self.etcd else ()
        return {nodes[url]: member for member in listed for url in member.peer_urls if url in nodes}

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

    def is_rebuilt(self, node: str) -> bool:
        """It answers, but has lost what it was given: everything, or its etcd data."""
        assigned = self.record.assigned(node)
        if node not in self.hosts or not assigned:
            return False
        return not self.is_ours(node) or ("etcd" in assigned and not self.hosts[node].etcd_data)

    def etcd_node(self, leaving: Collection[str] = ()) -> str:
        """A node from which to change the membership: one that stays, if any answers."""
        able = [it for it in sorted(self.members) if self.is_healthy_voter(it) and self.is_ours(it)]
        if not able:
            raise Refused(
                "no healthy etcd voter has a minion that answers.", "Bring one of them back first."
            )
        return min(able, key=lambda node: node in leaving)
