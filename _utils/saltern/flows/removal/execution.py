"""Turn the removal planner's steps into work for the nodes, leaving out what is already done."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from saltern import components, removal
from saltern.model import ETCD, KUBELET_ROLES, Node
from saltern.plan import steps, teardown
from saltern.plan.desired import Change, DesiredState
from saltern.plan.membership import Membership
from saltern.plan.plan import Step
from saltern.plan.rollout import Rollout
from saltern.record.state import State

# The components that name other nodes.
_CLIENTS = ("apiserver", "haproxy", "addon_flannel")


class Expansion:
    def __init__(
        self,
        desired: DesiredState,
        outline: removal.Plan,
        situation: removal.Situation,
        reserved: State,
    ) -> None:
        observed = self._observed = desired.observed
        self._outline, self._situation, self._reserved = outline, situation, reserved
        self._target = situation.nodes[outline.target]
        self._newcomers = (
            [outline.replacement] if outline.replacement and not outline.deferred else []
        )
        self._leaving = {s.member for s in outline.steps if s.action == "etcd-remove"}
        topology = replace(
            desired.topology,
            etcd_members=self._voters(desired),
            api_servers=self._api_servers(desired),
        )
        self._desired = replace(desired, topology=topology)
        self._membership = Membership(self._desired)
        self._etcd_node = observed.etcd_node(leaving=[outline.target, outline.abandoned or ""])
        self._faults = teardown.Faults.of(self._desired, self._newcomers)
        self.warnings = list(self._faults.warnings)
        self._joining = [it for node in self._newcomers for it in self._desired.changes(node)]
        self._started = False

    def steps(self) -> list[Step]:
        actions: dict[str, Callable[[removal.Step], list[Step]]] = {
            "install": lambda _: Rollout(self._desired, self._joining).installs(),
            "snapshot": self._snapshot,
            "etcd-add-learner": lambda s: self._membership.add_learner(s.node, self._etcd_node),
            "etcd-start": self._start_etcd,
            "etcd-promote": self._promote,
            "etcd-move-leader": lambda s: [self._membership.move_leader(s.node, self._etcd_node)],
            "etcd-remove": self._remove,
            "start": self._start,
            "repoint": lambda _: self._hand_over(),
            "release": self._release,
            "drain": lambda _: (
                [steps.drain(self._observed, [self._target])] if self._can_drain() else []
            ),
            "stop": lambda s: [teardown.stop(self._observed, s.node)],
            "delete-node": lambda _: [teardown.delete_node(self._observed, self._target)],
            "clean": lambda s: teardown.clean(self._observed, s.node),
            "decommission": lambda s: teardown.decommission(self._observed, s.node),
            "verify": lambda _: [],
        }
        return [
            replace(step, quorum=(outlined.voters, outlined.can_lose))
            for outlined in self._outline.steps
            for step in actions[outlined.action](outlined)
        ]

    def check(self) -> Step:
        observed, last = self._observed, self._outline.steps[-1]
        staying = [
            m for m in (observed.etcd.voters if observed.etcd else ()) if m.id not in self._leaving
        ]
        promoted = [s.node for s in self._outline.steps if s.action == "etcd-promote"]
        step = steps.check(
            self._desired,
            self._etcd_node,
            down=self._faults.down,
            newcomers=self._newcomers,
            members=[*(member.label for member in staying), *promoted],
            dead_members=[it for it in self._faults.members if it not in self._leaving],
            dex=self._faults.dex_ok,
        )
        return replace(step, quorum=(last.voters, last.can_lose))

    def _voters(self, desired: DesiredState) -> tuple[Node, ...]:
        """From etcd and not from roles, which another unfinished flow may be ahead of or behind."""
        staying = {
            node
            for node, member in self._observed.members.items()
            if not member.learner and member.id not in self._leaving
        }
        if ETCD in self._outline.roles:
            staying.update(self._newcomers)
        return tuple(desired.node(name) for name in sorted(staying) if name in desired.state.nodes)

    def _api_servers(self, desired: DesiredState) -> tuple[Node, ...]:
        """Another removal's replacement may be serving already, and its target no longer."""
        names = {node.name for node in desired.topology.api_servers}
        others = self._situation.reserved & desired.state.nodes.keys()
        names.update(name for name in others if "apiserver" in self._observed.record.assigned(name))
        return tuple(map(desired.node, sorted(names)))

    def _snapshot(self, step: removal.Step) -> list[Step]:
        usable = step.node in self._newcomers or self._observed.is_ours(step.node)
        return [self._membership.snapshot(step.node if usable else self._etcd_node)]

    def _start_etcd(self, step: removal.Step) -> list[Step]:
        member, again = self._observed.members.get(step.node), []
        if member and member.id not in self._leaving:
            again = self._membership.drop_emptied_learner(step.node, self._etcd_node)
        if again:
            again += self._membership.add_learner(step.node, self._etcd_node)
        return [*again, *self._membership.start(step.node)]

    def _promote(self, step: removal.Step) -> list[Step]:
        promotion = self._membership.promote(step.node, self._etcd_node)
        if self._etcd_node in (self._target.name, self._outline.abandoned):
            self._etcd_node = step.node
        return [promotion]

    def _remove(self, step: removal.Step) -> list[Step]:
        [member] = [member for member in self._situation.members if member.id == step.member]
        dead = not (member.healthy or member.learner)
        return [self._membership.remove(member.id, step.title, self._etcd_node, dead=dead)]

    def _start(self, _: removal.Step) -> list[Step]:
        repoints = any(step.action == "repoint" for step in self._outline.steps)
        return self._serve() if repoints else self._hand_over()

    def _serve(self) -> list[Step]:
        """Start what the replacement lacks. What it already runs changes with the other clients."""
        if self._started:
            return []
        self._started = True
        starting = [it for it in self._joining if not (it.live and it.proven)]
        promoted = any(step.action == "etcd-promote" for step in self._outline.steps)
        rollout = Rollout(self._desired, starting)
        repairs = [] if promoted else [*rollout.etcd_starts(), *rollout.etcd_restarts()]
        return [*repairs, *rollout.control_plane(), *rollout.pod_hosts()]

    def _hand_over(self) -> list[Step]:
        observed, desired = self._observed, self._desired
        started = self._serve()
        rollout = Rollout(desired, self._repointed())
        nodes = [node for node in map(desired.node, self._newcomers) if node.runs_kubelet]
        ignored = {desired.node(name).node_name for name in self._faults.down}
        ignored |= {self._target.node_name} - {node.node_name for node in nodes}
        planned = [
            *started,
            *rollout.control_plane(),
            *steps.register(observed, nodes),
            *rollout.addons(self._etcd_node, ignored),
        ]
        # The target's Pods need somewhere to go.
        if self._outline.roles & KUBELET_ROLES and nodes and steps.has_pod_network(desired):
            planned.append(
                replace(
                    steps.uncordon(observed, nodes), title=f"wait for {nodes[0].name} to be Ready"
                )
            )
        return planned

    def _repointed(self) -> Iterator[Change]:
        observed = self._observed
        for node in sorted(self._desired.state.nodes):
            if not observed.is_ours(node) or (
                observed.is_rebuilt(node) and node not in self._newcomers
            ):
                continue
            names = [name for name in _CLIENTS if name in observed.record.assigned(node)]
            for change in self._desired.changes(node, names):
                if node in self._newcomers and not (change.live and change.proven):
                    continue
                if change.alters_spec and not change.live:
                    label = components.label(change.component)
                    self.warnings.append(f"{label} on {node} is down, so its change stays pending.")
                elif change.alters_spec or not change.proven:
                    yield change

    def _release(self, step: removal.Step) -> list[Step]:
        observed, node = self._observed, self._situation.nodes[step.node]
        keep = components.names_for(node, observed.state.settings)
        planned = teardown.clean(observed, node.name, keep)
        if "kubelet" in observed.record.assigned(node.name) or self._registered(node.node_name):
            planned += [] if node.runs_kubelet else [teardown.delete_node(observed, node)]
        drops = [name for name in observed.record.assigned(node.name) if name not in keep]
        return [*planned, Step(step.title, drops={node.name: drops}, records=self._reserved)]

    def _registered(self, node_name: str) -> bool:
        return self._observed.api is not None and node_name in self._observed.api.nodes

    def _can_drain(self) -> bool:
        """Not once an earlier run has stopped its kubelet: no Pod there would ever end."""
        return "kubelet" in self._observed.hosts[self._target.name].running
