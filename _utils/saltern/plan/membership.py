"""The steps that change etcd's membership. Each state measures health again before it acts."""

from dataclasses import replace

from saltern.components import etcd
from saltern.plan import steps
from saltern.plan.desired import Change, DesiredState
from saltern.plan.plan import Step


class Membership:
    """The member list as it will be at each step, which a newcomer has to be told exactly."""

    def __init__(self, desired: DesiredState) -> None:
        self._desired = desired
        self._observed = desired.observed
        listed = self._observed.etcd.members if self._observed.etcd else ()
        nodes = {member.id: node for node, member in self._observed.members.items()}
        self._names = {m.peer_urls[0]: nodes.get(m.id) or m.label for m in listed}
        self._urls = {m.id: m.peer_urls[0] for m in listed}

    def found(self, founders: list[str], changes: list[Change]) -> list[Step]:
        self._names = {self._peer_url(node): node for node in founders}
        return self._first_start(changes, founding=True)

    def add_learner(self, node: str, etcd_node: str) -> list[Step]:
        added = []
        if self._observed.hosts[node].etcd_data:  # etcd would take it for its own, and never join
            added.append(
                steps.clean(self._observed, node, ["etcd"], f"clear {node}'s old etcd data")
            )
        self._names[self._peer_url(node)] = node
        return [
            *added,
            self._about(node, f"add {node} as a learner", "etcd-add-learner", etcd_node),
        ]

    def start(self, node: str) -> list[Step]:
        return self._first_start([self._desired.compare(node, "etcd")], founding=False)

    def promote(self, node: str, etcd_node: str) -> Step:
        return self._about(node, f"promote {node}", "etcd-promote", etcd_node)

    def move_leader(self, node: str, etcd_node: str) -> Step:
        return self._step(f"move leadership to {node}", "etcd-move-leader", etcd_node, member=node)

    def remove(self, member_id: str, title: str, etcd_node: str, *, dead: bool) -> Step:
        del self._names[self._urls[member_id]]
        return self._step(title, "etcd-remove", etcd_node, member=member_id, only_if_dead=dead)

    def snapshot(self, node: str) -> Step:
        keep = self._observed.pillar.settings["snapshots"]["keep"]
        step = self._step(f"save a snapshot on {node}", "snapshot", node, keep=keep)
        return replace(step, timeout=self._observed.timeout("step"))

    def drop_emptied_learner(self, node: str, etcd_node: str) -> list[Step]:
        """The leader believes that a learner which once started still has its log."""
        member = self._observed.members.get(node)
        if not (member and member.learner and member.name) or self._observed.hosts[node].etcd_data:
            return []
        title = f"remove {node}'s learner, which lost its data"
        return [self.remove(member.id, title, etcd_node, dead=False)]

    def _first_start(self, changes: list[Change], *, founding: bool) -> list[Step]:
        join = etcd.first_start(self._names, self._desired.state.id, founding=founding)
        return steps.converge(
            "start etcd on {nodes}", changes, self._observed.timeout("service"), join=join
        )

    def _about(self, node: str, title: str, action: str, etcd_node: str) -> Step:
        return self._step(title, action, etcd_node, member=node, peer_url=self._peer_url(node))

    def _step(self, title: str, action: str, etcd_node: str, **arguments: object) -> Step:
        return Step(title, {etcd_node: [action]}, self._observed.timeout("etcd"), arguments)

    def _peer_url(self, node: str) -> str:
        return etcd.peer_url(self._desired.node(node), self._desired.state.settings)
