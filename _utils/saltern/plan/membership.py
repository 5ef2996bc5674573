"""The steps that change etcd's membership. Each state measures health again before it acts."""

from saltern.components import etcd
from saltern.plan import actions, rollout, teardown
from saltern.plan.desired import Change, DesiredState
from saltern.plan.steps import DownloadSnapshot, Step


class Membership:
    """Follows the member list through a plan, since a newcomer has to be told it exactly."""

    def __init__(self, desired: DesiredState) -> None:
        self._desired = desired
        self._observed = observed = desired.observed
        listed = observed.etcd.members if observed.etcd else ()
        nodes = {member.id: node for node, member in observed.members.items()}
        self._names = {m.peer_urls[0]: nodes.get(m.id) or m.label for m in listed}
        self._urls = {m.id: m.peer_urls[0] for m in listed}

    def found(self, founders: list[str], changes: list[Change]) -> list[Step]:
        self._names = {self._peer_url(node): node for node in founders}
        return self._first_start(changes, founding=True)

    def clear(self, node: str) -> Step:
        """Remove a newcomer's old data, with which etcd would never join."""
        title = f"clear {node}'s old etcd data"
        return teardown.clean(self._desired, self._desired.node(node), ["etcd"], title)

    def add_learner(self, node: str, etcd_node: str) -> Step:
        self._names[self._peer_url(node)] = node
        addition = actions.AddLearner(node, self._peer_url(node))
        return self._on(etcd_node, f"add {node} as a learner", addition, node)

    def start(self, node: str) -> list[Step]:
        return self._first_start([self._desired.compare(node, "etcd")], founding=False)

    def promote(self, node: str, etcd_node: str) -> Step:
        return self._on(
            etcd_node, f"promote {node}", actions.Promote(node, self._peer_url(node)), node
        )

    def move_leader(self, node: str, etcd_node: str) -> Step:
        return self._on(etcd_node, f"move leadership to {node}", actions.MoveLeader(node), node)

    def release_clients(self, node: str) -> Step:
        """An etcd proxy that was reloaded keeps its connections to a member that it has dropped."""
        member = self._observed.members[node]
        work = [actions.StepDown(node, member.client_urls), actions.ReleaseClients()]
        return Step(f"move etcd's clients off {node}", {node: work}, self._observed.timeout("etcd"))

    def remove(self, member_id: str, etcd_node: str, *, only_if_dead: bool) -> Step:
        name = self._names.pop(self._urls[member_id])
        return self._on(
            etcd_node,
            f"remove {name} from etcd",
            actions.RemoveMember(member_id, only_if_dead),
            name,
        )

    def snapshot(self, node: str, label: str = "") -> Step:
        title = f"take a snapshot on {node}"
        return DownloadSnapshot(title, member=node, about=[node], label=label)

    def disarm(self, etcd_node: str, quota: int) -> list[Step]:
        """The step that disarms a NOSPACE alarm, if there is one."""
        step = self._on(etcd_node, "disarm etcd's NOSPACE alarm", actions.Disarm(quota))
        return [step] if self._observed.is_out_of_space else []

    def _first_start(self, changes: list[Change], *, founding: bool) -> list[Step]:
        join = etcd.first_start(self._names, self._desired.state.id, founding=founding)
        timeout = self._observed.timeout("service")
        return [*rollout.converge("start etcd on {nodes}", changes, timeout, join=join)]

    def _on(self, etcd_node: str, title: str, action: actions.Action, *about: str) -> Step:
        return Step(title, {etcd_node: [action]}, self._observed.timeout("etcd"), about=about)

    def _peer_url(self, node: str) -> str:
        return etcd.peer_url(self._desired.node(node), self._desired.state.settings)
