"""What the record says about a cluster as a whole. Plain values: flows plan with copies."""

import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from saltern import config
from saltern.common.commands import orchestrate
from saltern.common.model import ADMIN, CONTROL_PLANE, ETCD, Cluster, Node, Settings
from saltern.components.spec import Machine, with_tuples
from saltern.record.shapes import as_json, require_shape


@dataclass(frozen=True)
class Entry:
    """A node of the cluster. `assigned` are the roles that a flow gave it, and not the pillar."""

    node: Node
    machine: Machine
    assigned: frozenset[str] = frozenset()
    replaced_itself: bool = False  # lets that removal, run again, see that it is done
    withdrawn: frozenset[str] = frozenset()  # roles that a removal took, though the pillar has them
    fenced: bool = False
    maintenance: str = ""  # while it is in maintenance, the cluster's `settings_id` when that began

    def given(self, roles: frozenset[str]) -> "Entry":
        node = replace(self.node, roles=self.node.roles | roles)
        assigned, withdrawn = self.assigned | roles, self.withdrawn - roles
        return replace(self, node=node, assigned=assigned, withdrawn=withdrawn)

    def without(self, roles: frozenset[str]) -> "Entry":
        node = replace(self.node, roles=self.node.roles - roles)
        assigned, withdrawn = self.assigned - roles, self.withdrawn | roles
        return replace(self, node=node, assigned=assigned, withdrawn=withdrawn)

    def in_pillar(self, roles: frozenset[str]) -> frozenset[str]:
        """These roles of the pillar's, as flows have changed them."""
        return (roles | self.assigned) - self.withdrawn


@dataclass(frozen=True)
class Unfinished:
    """A flow that began and has not passed its final check."""

    flow: str
    arguments: Mapping[str, Any]
    progress: Mapping[str, Any] = field(default_factory=dict)  # what its next run must know
    only_check_left: bool = False

    @property
    def command(self) -> str:
        """The command that finishes it."""
        return orchestrate(self.flow, **self.arguments)


@dataclass(frozen=True)
class State:
    name: str
    id: str
    settings_id: str  # what new nodes take: the settings of the last whole rollout
    all_settings: Mapping[str, Settings]  # an update leaves nodes on different ones for a while
    nodes: Mapping[str, Entry] = field(default_factory=dict)
    removed: Mapping[str, Node] = field(default_factory=dict)
    unfinished: Mapping[str, Unfinished] = field(default_factory=dict)
    etcd_founded: bool = False
    established: bool = False  # the first bootstrap has put everything in place
    first_admin: str = ""  # keeps `main_admin` as it is when other nodes take that role
    # By removed host that was not cleaned, the IDs of the shared keys of each kind that it has.
    uncleaned: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    # The removed hosts whose certificates a rotation of the CAs has ended.
    distrusted: Sequence[str] = field(default_factory=list)

    @classmethod
    def new(cls, name: str, settings: Settings) -> "State":
        key = settings_id(settings)
        return cls(name, str(uuid.uuid4()), key, {key: settings})

    @property
    def settings(self) -> Settings:
        return self.all_settings[self.settings_id]

    def wanted_by(self, pillar: Cluster) -> dict[str, Node]:
        """The pillar's nodes, with the roles that flows assigned and without those they removed."""
        nodes = {name: node for name, node in pillar.nodes.items() if name not in self.removed}
        for name, entry in self.nodes.items():
            if (entry.assigned or entry.withdrawn) and name in nodes:
                nodes[name] = replace(nodes[name], roles=entry.in_pillar(nodes[name].roles))
        return nodes

    def holders(self, *roles: str) -> list[str]:
        """The nodes that have any of these roles."""
        return sorted(name for name, entry in self.nodes.items() if entry.node.roles & {*roles})

    @cached_property
    def keepers(self) -> list[str]:
        """The nodes that keep a copy of the record."""
        roles = {ETCD, CONTROL_PLANE}
        joining = (
            name for name, flow in self.reserved.items() if roles & {*flow.progress["roles"]}
        )
        return sorted({*self.holders(*roles), *joining} & self.nodes.keys())

    @cached_property
    def in_maintenance(self) -> frozenset[str]:
        return frozenset(name for name, entry in self.nodes.items() if entry.maintenance)

    @property
    def main_admin(self) -> str:
        """The admin node whose address users were given, where they have no other."""
        admins = self.holders(ADMIN)
        return self.first_admin if self.first_admin in admins else next(iter(admins), "")

    def as_cluster(self, settings_id: str, options: Settings) -> Cluster:
        nodes = {name: entry.node for name, entry in self.nodes.items()}
        settings = self.all_settings[settings_id]
        return Cluster(self.name, nodes, settings, options, main_admin=self.main_admin)

    def is_unfinished(self, *flows: str) -> bool:
        return any(
            flow.flow in flows and not flow.only_check_left for flow in self.unfinished.values()
        )

    @property
    def reserved(self) -> dict[str, Unfinished]:
        """Each replacement that has not yet taken its roles, with the removal that holds it."""
        return {
            flow.progress["replacement"]: flow
            for flow in self.unfinished.values()
            if flow.progress.get("replacement") and not flow.only_check_left
        }

    @property
    def leaving(self) -> set[str]:
        """The targets of the removals that are under way."""
        return {
            flow.arguments["target"]
            for flow in self.unfinished.values()
            if flow.flow == "removal" and not flow.arguments.get("cancel")
        }

    def with_entry(self, name: str, **changes: Any) -> "State":
        return replace(self, nodes={**self.nodes, name: replace(self.nodes[name], **changes)})

    def with_settings(self, settings: Settings) -> "State":
        return replace(self, all_settings={**self.all_settings, settings_id(settings): settings})

    def with_default_settings(self, settings: Settings) -> "State":
        return replace(self.with_settings(settings), settings_id=settings_id(settings))

    def with_unfinished(self, key: str, flow: Unfinished) -> "State":
        return replace(self, unfinished={**self.unfinished, key: flow})

    def without_unfinished(self, *keys: str) -> "State":
        return replace(self, unfinished={k: v for k, v in self.unfinished.items() if k not in keys})

    def awaiting_check(self, key: str) -> "State":
        return self.with_unfinished(key, replace(self.unfinished[key], only_check_left=True))

    def checked(self) -> "State":
        """A check that passed also completes the flows that were waiting for nothing else."""
        left = {key: flow for key, flow in self.unfinished.items() if not flow.only_check_left}
        return replace(self, unfinished=left)

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(as_json(self)))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "State":
        typed = {
            "all_settings": {
                key: config.over_defaults(recorded)
                for key, recorded in data["all_settings"].items()
            },
            "nodes": {name: _entry(entry) for name, entry in data["nodes"].items()},
            "removed": {name: _node(node) for name, node in data["removed"].items()},
            "unfinished": {key: Unfinished(**flow) for key, flow in data["unfinished"].items()},
        }
        require_shape(state := cls(**{**data, **typed}))
        return state


def settings_id(settings: Settings) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def _entry(data: Mapping[str, Any]) -> Entry:
    typed = {"node": _node(data["node"]), "machine": Machine(**with_tuples(data["machine"]))}
    roles = {key: frozenset(data[key]) for key in data.keys() & {"assigned", "withdrawn"}}
    return Entry(**{**data, **typed, **roles})


def _node(data: Mapping[str, Any]) -> Node:
    return Node(**{**data, "roles": frozenset(data["roles"]), "taints": tuple(data["taints"])})
