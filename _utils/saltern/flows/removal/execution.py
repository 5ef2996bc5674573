"""The work on nodes that carries out each of the planner's steps. It adds none and drops none."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from saltern import components, removal
from saltern.components import Stage
from saltern.components.spec import Topology
from saltern.flows.removal.records import Records
from saltern.flows.removal.situation import key_of
from saltern.model import ETCD, KUBELET_ROLES
from saltern.observe.state import ObservedState
from saltern.plan import final_check, kubernetes, teardown
from saltern.plan.desired import Change, DesiredState
from saltern.plan.membership import Membership
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Group, Step
from saltern.record.rendering import topology_of
from saltern.record.state import State
from saltern.removal.steps import Action

# The components that have to follow a change of etcd members or API servers.
_CLIENTS = [
    name
    for name in components.in_stages(Stage.API, Stage.ACCESS, Stage.ADDONS)
    if components.ALL[name].names_nodes
]


class Execution:
    def __init__(
        self,
        observed: ObservedState,
        situation: removal.Situation,
        decided: removal.Plan,
        records: Records,
    ) -> None:
        self._observed, self._situation, self._decided, self._records = (
            observed,
            situation,
            decided,
            records,
        )
        self._target = situation.nodes[decided.target]
        self._newcomers = (
            [decided.replacement] if decided.replacement and not decided.deferred else []
        )
        self._leaving = {step.member for step in decided.steps if step.action == "etcd-remove"}
        self._desired = DesiredState(
            observed, records.serving, self._topology(records.serving), predecessor=decided.target
        )
        self._membership = Membership(self._desired)
        self._etcd_node = observed.etcd_node(leaving=[decided.target, decided.abandoned or ""])
        self._faults = final_check.Faults.of(self._desired, self._checked_newcomers())
        self._joining = [
            change for node in self._newcomers for change in self._desired.changes(node)
        ]
        self.warnings = list(self._faults.warnings)

    def steps(self) -> list[Step]:
        """One for each of the planner's, under its title. The last is the final check."""
        observed, membership, target = self._observed, self._membership, self._target
        work: Mapping[Action, Callable[[removal.Step], Sequence[Step]]] = {
            "release": self._release,
            "install": lambda _: Rollout(self._desired, self._joining).installs(),
            "snapshot": lambda step: [membership.snapshot(step.node)],
            "etcd-clear": lambda step: [membership.clear(step.node)],
            "etcd-add-learner": lambda step: [membership.add_learner(step.node, self._etcd_node)],
            "etcd-start": lambda step: membership.start(step.node),
            "etcd-promote": self._promote,
            "start": self._start,
            "repoint": self._repoint,
            "drain": lambda _: [kubernetes.drain(observed, [target])],
            "stop-kubelet": lambda step: [teardown.stop_kubelet(observed, step.node)],
            "stop": lambda step: [teardown.stop(observed, step.node)],
            "delete-node": lambda step: [
                kubernetes.delete_node(observed, target, only_if_dead=step.only_if_dead)
            ],
            "etcd-move-leader": lambda step: [membership.move_leader(step.node, self._etcd_node)],
            "etcd-remove": lambda step: [
                membership.remove(str(step.member), self._etcd_node, only_if_dead=step.only_if_dead)
            ],
            "clean": self._clean,
            "decommission": lambda step: teardown.decommission(observed, step.node),
            "verify": self._verify,
        }
        groups: list[Step] = []
        for step in self._decided.steps:
            parts = work[step.action](step)
            if len(parts) == 1 and step.action not in ("start", "repoint"):
                parts = [replace(parts[0], title=step.title)]
            groups.append(Group(step.title, steps=parts, shown=step.columns))
        return groups

    def _has(self, action: Action) -> bool:
        return any(step.action == action for step in self._decided.steps)

    def _topology(self, state: State) -> Topology:
        """From etcd and the record together: another unfinished flow may be ahead of the roles."""
        observed, by_roles = self._observed, topology_of(state)
        voters = {
            node
            for node, member in observed.members.items()
            if not member.learner and member.id not in self._leaving
        }
        if ETCD in self._decided.roles:
            voters.update(self._newcomers)
        servers = {node.name for node in by_roles.api_servers}
        servers.update(
            name
            for name in self._situation.reserved
            if "apiserver" in observed.record.assigned(name)
        )
        etcd_members, api_servers = (
            tuple(state.nodes[name].node for name in sorted(names & state.nodes.keys()))
            for names in (voters, servers)
        )
        return replace(by_roles, etcd_members=etcd_members, api_servers=api_servers)

    def _checked_newcomers(self) -> list[str]:
        """A run that has only the check left still has to see the first run's replacement work."""
        name = self._records.done.unfinished[key_of(self._target.name)].progress.get("replacement")
        return (
            [str(name)]
            if name in self._records.serving.nodes and not self._decided.deferred
            else []
        )

    def _release(self, step: removal.Step) -> list[Step]:
        node = self._situation.nodes[step.node]
        keep = components.names_for(node, self._observed.state.settings)
        drops = {
            node.name: [
                name for name in self._observed.record.assigned(node.name) if name not in keep
            ]
        }
        record = Step(step.title, drops=drops, records=lambda: self._records.reserved)
        return [*teardown.leftovers(self._desired, node, keep), record]

    def _promote(self, step: removal.Step) -> list[Step]:
        promotion = self._membership.promote(step.node, self._etcd_node)
        if self._etcd_node in (self._target.name, self._decided.abandoned):
            self._etcd_node = step.node
        return [promotion]

    def _start(self, _: removal.Step) -> list[Step]:
        return [*self._start_missing(), *([] if self._has("repoint") else self._hand_over())]

    def _repoint(self, _: removal.Step) -> list[Step]:
        return [*([] if self._has("start") else self._start_missing()), *self._hand_over()]

    def _start_missing(self) -> list[Step]:
        """Start what the replacement lacks. What it already runs changes with the other clients."""
        rollout = Rollout(
            self._desired,
            [change for change in self._joining if not (change.live and change.proven)],
        )
        repairs = (
            [] if self._has("etcd-promote") else [*rollout.etcd_starts(), *rollout.etcd_restarts()]
        )
        return [*repairs, *rollout.control_plane(), *rollout.pod_hosts()]

    def _hand_over(self) -> list[Step]:
        observed, desired = self._observed, self._desired
        rollout = Rollout(desired, self._rewired())
        nodes = [node for node in map(desired.node, self._newcomers) if node.runs_kubelet]
        ignored = {desired.node(name).node_name for name in self._faults.down}
        ignored |= {self._target.node_name} - {node.node_name for node in nodes}
        steps = [
            *rollout.control_plane(),
            *kubernetes.register(observed, nodes),
            *rollout.addons(self._etcd_node, ignored),
        ]
        # The target's Pods need somewhere to go.
        if self._decided.roles & KUBELET_ROLES and nodes and final_check.has_pod_network(desired):
            steps.append(
                replace(
                    kubernetes.uncordon(observed, nodes),
                    title=f"wait for {nodes[0].name} to be Ready",
                )
            )
        return steps

    def _rewired(self) -> Iterator[Change]:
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

    def _clean(self, step: removal.Step) -> list[Step]:
        """Only a host that still says it is this cluster's: another may have its name by now."""
        if not self._observed.is_ours(step.node):
            return []
        held = teardown.held(self._observed, step.node)
        return [teardown.clean(self._desired, self._target, held, step.title)]

    def _verify(self, _: removal.Step) -> list[Step]:
        seen = self._observed.etcd
        voters = [
            member.label
            for member in (seen.voters if seen else ())
            if member.id not in self._leaving
        ]
        voters += [step.node for step in self._decided.steps if step.action == "etcd-promote"]
        faults = replace(
            self._faults,
            members=[member for member in self._faults.members if member not in self._leaving],
        )
        return [
            final_check.step(
                self._desired, self._etcd_node, faults, voters, self._checked_newcomers()
            )
        ]
