"""The work on nodes that carries out each of the planner's steps. It drops none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from saltern import components, removal
from saltern.checks import space
from saltern.checks.situation import key_of
from saltern.common.model import ETCD, KUBELET_ROLES
from saltern.common.wording import listed
from saltern.components import etcd_proxy
from saltern.engine.flow import Arguments
from saltern.flows.removal import clients, staying
from saltern.flows.removal.records import Records
from saltern.observe.state import ObservedState
from saltern.plan import access, actions, final_check, kubernetes, rounds, teardown, virtual_ip
from saltern.plan.desired import DesiredState
from saltern.plan.membership import Membership
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Group, Step, joined, row_beside
from saltern.removal.steps import Action

_PHASES = {
    "drain": "drain",
    **dict.fromkeys(("stop-kubelet", "stop", "stop-control-plane", "delete-node"), "leave"),
    **dict.fromkeys(("clean", "clean-roles", "decommission"), "clean"),
}


class Execution:
    def __init__(
        self,
        observed: ObservedState,
        situation: removal.Situation,
        decided: removal.RemovalPlan,
        records: Records,
        arguments: Arguments,
    ) -> None:
        self._arguments = arguments
        self._before = observed
        observed = replace(observed, kubectl_on=decided.steps[-1].node)
        self._observed, self._situation = observed, situation
        self._decided, self._records = decided, records
        self._target = situation.nodes[decided.target]
        self._newcomers = (
            [decided.replacement] if decided.replacement and not decided.deferred else []
        )
        self._leaving = {step.member for step in decided.steps if step.action == "etcd-remove"}
        voters = self._newcomers if ETCD in decided.roles else []
        topology = clients.topology(
            observed, records.serving, self._leaving, voters, situation.reserved
        )
        self._desired = DesiredState(
            observed, records.serving, topology, predecessor=decided.target
        )
        self._membership = Membership(self._desired)
        self._etcd_node = observed.etcd_node(leaving=[decided.target, decided.abandoned or ""])
        self._faults = final_check.Faults.of(self._desired, self._checked_newcomers())
        self._joining = [
            change for node in self._newcomers for change in self._desired.changes(node)
        ]
        self.warnings = list(self._faults.warnings)

    def steps(self) -> list[Step]:
        """A step for each step of the planner, with its title. The last is the final check."""
        observed, membership, target = self._observed, self._membership, self._target
        work: Mapping[Action, Callable[[removal.RemovalStep], Sequence[Step]]] = {
            "release": self._release,
            "install": lambda _: Rollout(self._desired, self._joining).installs(),
            "snapshot": lambda step: [membership.snapshot(step.node)],
            "etcd-clear": lambda step: [membership.clear(step.node)],
            "etcd-add-learner": lambda step: [membership.add_learner(step.node, self._etcd_node)],
            "etcd-start": lambda step: membership.start(step.node),
            "etcd-promote": self._promote,
            "start": self._start,
            "repoint": self._repoint,
            "drain": self._drain,
            "stop-kubelet": lambda step: [
                teardown.stop_kubelet(observed, step.node),
                *teardown.end_undrained_pods(observed, target),
            ],
            "stop": lambda step: [
                *virtual_ip.release(self._desired, step.node),
                teardown.stop(observed, step.node),
                *teardown.end_undrained_pods(observed, target),
            ],
            "stop-control-plane": lambda step: [
                *virtual_ip.release(self._desired, step.node),
                teardown.stop_control_plane(observed, step.node),
            ],
            "delete-node": lambda step: [
                kubernetes.delete_node(
                    observed, target, only_if_dead=step.only_if_dead, removal=self._arguments
                )
            ],
            "etcd-move-leader": lambda step: [membership.move_leader(step.node, self._etcd_node)],
            "etcd-remove": self._remove,
            "clean": self._clean,
            "clean-roles": lambda step: [
                Step("record that there is no way back").recording(
                    self._records.cleaning(step.node)
                ),
                *staying.clean(self._desired, step.node, self._has("drain")),
            ],
            "decommission": lambda step: teardown.decommission(observed, step.node),
            "verify": self._verify,
        }
        groups: list[Step] = []
        # An alarm that has outlived its cause would fail the first write.
        disarm = (
            []
            if self._situation.out_of_space
            else membership.disarm(self._etcd_node, space.quota(observed))
        )
        is_past_return = False
        for step in self._decided.steps:
            parts = work[step.action](step)
            if len(parts) == 1 and step.action not in ("start", "repoint"):
                parts = [replace(parts[0], title=step.title)]
            group = Group(
                step.title,
                steps=[*([] if groups else disarm), *parts],
                shown=step.columns,
                kind=step.action,
                phase=self._phase(step),
            )
            is_past_return |= self._is_irreversible(step)
            groups.append(group.past_return() if is_past_return else group)
        return self._with_revocation(groups)

    def _with_revocation(self, groups: list[Step]) -> list[Step]:
        """Revoke rights last, so that a host that comes back in time has lost nothing."""
        hosts = self._to_revoke()
        title = f"revoke the rights of {listed(hosts)}"
        steps = access.authorize(self._desired, self._newcomers, title) if hosts else []
        if not steps:
            return groups
        if self._has("delete-node") and self._target.name in self._situation.silent:
            again = kubernetes.delete_node(self._observed, self._target, removal=self._arguments)
            steps.append(replace(again, title=f"{again.title}, if it has registered meanwhile"))
        at = sum(group.kind not in ("clean", "decommission", "verify") for group in groups)
        if not at:
            return [row_beside(groups[0], title, steps, "its certificates stay valid"), *groups]
        last = groups[at - 1]
        assert isinstance(last, Group)
        last = replace(last, steps=[*last.steps, *steps])
        return [*groups[: at - 1], last if last.cancellable else last.past_return(), *groups[at:]]

    def _to_revoke(self) -> set[str]:
        """A host that is cleaned loses its keys, and needs nothing revoked."""
        situation, decided, state = self._situation, self._decided, self._observed.state
        if decided.deferred or situation.out_of_space:
            return set()
        if not situation.finished:
            return {decided.target, decided.abandoned or ""} & situation.silent
        # An earlier run may have found etcd full, and an earlier release revoked nothing.
        node = state.removed.get(decided.target)
        was_put_off = node and ETCD in node.roles and key_of(node.name) in state.unfinished
        return {decided.target} if was_put_off or self._has("delete-node") else set()

    def _phase(self, step: removal.RemovalStep) -> str:
        """A dead member's seat only costs quorum, so it goes before the replacement joins."""
        if step.action in ("etcd-move-leader", "etcd-remove"):
            is_target = step.member in (None, self._decided.reservation.old_member)
            is_alive = self._before.is_healthy_voter(self._target.name)
            return "leave" if is_target and is_alive else ""
        return _PHASES.get(step.action, "")

    def _is_irreversible(self, step: removal.RemovalStep) -> bool:
        if step.action == "etcd-remove":
            return step.member == self._decided.reservation.old_member
        if step.action == "install":
            return step.node == self._target.name
        if step.action == "start":
            return self._desired.node(step.node).node_name == self._target.node_name
        return step.action in ("delete-node", "clean", "clean-roles", "decommission")

    def _has(self, action: Action) -> bool:
        return any(step.action == action for step in self._decided.steps)

    def _checked_newcomers(self) -> list[str]:
        """The replacement to check, even if an earlier run set it up."""
        name = self._records.done.unfinished[key_of(self._target.name)].progress.get("replacement")
        return (
            [str(name)]
            if name in self._records.serving.nodes and not self._decided.deferred
            else []
        )

    def _release(self, step: removal.RemovalStep) -> list[Step]:
        node = self._situation.nodes[step.node]
        return teardown.release(
            self._desired, node, step.title, lambda: self._records.reserved, self._arguments
        )

    def _promote(self, step: removal.RemovalStep) -> list[Step]:
        promotion = self._membership.promote(step.node, self._etcd_node)
        if self._etcd_node in (self._target.name, self._decided.abandoned):
            self._etcd_node = step.node
        return [promotion]

    def _drain(self, step: removal.RemovalStep) -> list[Step]:
        """A replacement that takes over the Node has no kubectl yet."""
        later = self._decided.steps[self._decided.steps.index(step) :]
        is_early = self._observed.kubectl_node in self._newcomers and any(
            each.action == "start" for each in later
        )
        observed = self._before if is_early else self._observed
        return [kubernetes.drain(observed, [self._target], "evict_bare_pods" in self._arguments)]

    def _remove(self, step: removal.RemovalStep) -> list[Step]:
        observed, node = self._observed, step.node
        removing = self._membership.remove(
            str(step.member), self._etcd_node, only_if_dead=step.only_if_dead
        )
        is_proxied = any(
            etcd_proxy.NAME in observed.record.assigned(name) for name in observed.state.nodes
        )
        # With one other voter, its restart would be worse than a lost connection.
        can_restart = (
            step.voters >= 2 and observed.is_healthy_voter(node) and observed.is_ours(node)
        )
        if (
            is_proxied
            and can_restart
            and node == self._target.name
            and "etcd" in observed.record.assigned(node)
        ):
            return [self._membership.release_clients(node), removing]
        return [removing]

    def _start(self, _: removal.RemovalStep) -> list[Step]:
        return [*self._start_missing(), *([] if self._has("repoint") else self._hand_over())]

    def _repoint(self, _: removal.RemovalStep) -> list[Step]:
        return [*([] if self._has("start") else self._start_missing()), *self._hand_over()]

    def _start_missing(self) -> list[Step]:
        """Start what the replacement lacks. What it already runs changes with the other clients."""
        rollout = Rollout(
            self._desired,
            [change for change in self._joining if not (change.live and change.stamped)],
        )
        repairs = (
            [] if self._has("etcd-promote") else [*rollout.etcd_starts(), *rollout.etcd_restarts()]
        )
        daemons = [
            *rollout.control_plane(authorizes=not self._situation.out_of_space),
            *self._before_taking_the_node(),
            *rollout.pod_hosts(),
        ]
        return [*repairs, *rounds.fewest(daemons)]

    def _before_taking_the_node(self) -> list[Step]:
        """A kubelet with the target's `node_name` starts the target's Pods, on empty disks."""
        is_taken = any(
            change.component == "kubelet"
            and not change.live
            and change.node != self._target.name
            and self._desired.node(change.node).node_name == self._target.node_name
            for change in self._joining
        )
        if not is_taken:
            return []
        return kubernetes.require_may_leave(self._observed, self._target, self._arguments)

    def _hand_over(self) -> list[Step]:
        observed, desired = self._observed, self._desired
        changes, warnings = clients.repointed(desired, self._newcomers)
        self.warnings += warnings
        addons = (each for each in self._joining if components.is_addon(each.component))
        rollout = Rollout(
            desired, [*changes, *(each for each in addons if not (each.live and each.stamped))]
        )
        if self._situation.out_of_space:
            # The update that makes room deletes the Node, and knows no removal's arguments.
            is_asked = observed.api is not None and self._target.name not in self._newcomers
            checks = kubernetes.require_may_leave(self._before, self._target, self._arguments)
            return [*rollout.control_plane(authorizes=False), *(checks if is_asked else ())]
        nodes = [node for node in map(desired.node, self._newcomers) if node.runs_kubelet]
        ignored = {desired.node(name).node_name for name in self._faults.down}
        ignored |= {self._target.node_name} - {node.node_name for node in nodes}
        steps = [
            *rollout.control_plane(),
            *rollout.pod_hosts(),
            *kubernetes.register(observed, nodes),
            *rollout.addons(self._etcd_node, ignored),
        ]
        # The target's Pods need somewhere to go.
        if self._decided.roles & KUBELET_ROLES and nodes and final_check.has_pod_network(desired):
            ready = kubernetes.await_ready(observed, nodes[0])
            if steps and steps[-1].action == actions.Register.key:
                title = f"{steps[-1].title}, and wait for it to be Ready"
                ready = joined(title, [steps.pop(), ready])
            steps.append(ready)
        return steps

    def _clean(self, step: removal.RemovalStep) -> list[Step]:
        """Clean only a host that belongs to this cluster. Another may have taken its name."""
        if not self._observed.is_ours(step.node):
            return []
        held = teardown.held(self._observed, step.node)
        return [teardown.clean(self._desired, self._target, held, step.title)]

    def _verify(self, _: removal.RemovalStep) -> list[Step]:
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
            takes_writes=not self._situation.out_of_space,
        )
        check = final_check.step(
            self._desired, self._etcd_node, faults, voters, self._checked_newcomers()
        )
        if not self._may_still_serve():
            return [check]
        node = self._observed.kubectl_node
        gone = actions.VerifyGone(self._target.name, self._target.address)
        return [replace(check, work={**check.work, node: [*check.work[node], gone]})]

    def _may_still_serve(self) -> bool:
        """No flow can stop a silent host, which may be cut off and not dead."""
        api, target = self._observed.api, self._target
        if api and api.endpoints is not None and target.address not in api.endpoints:
            return False
        taken = {server.address for server in self._desired.topology.api_servers}
        return (
            target.name in self._situation.silent
            and target.address not in taken
            and not (self._decided.deferred or self._situation.out_of_space)
        )
