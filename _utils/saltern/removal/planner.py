"""The order of a removal's steps."""

from saltern.common.errors import Refused
from saltern.common.model import ADMIN, CONTROL_PLANE, ETCD, KUBECTL_ROLES, KUBELET_ROLES, WORKER
from saltern.common.wording import listed
from saltern.removal import warnings
from saltern.removal.builder import PlanBuilder
from saltern.removal.refusals import require_other_servers, require_possible
from saltern.removal.replacement import Replacement, choose, reserved_replacement
from saltern.removal.situation import Member, Request, Reservation, Situation
from saltern.removal.steps import RemovalPlan


def plan(situation: Situation, request: Request) -> RemovalPlan:
    """The steps that are left of the removal, or `Refused`."""
    asked = request
    if situation.finished:
        request = Request(request.target, shrink=True, decommission=request.decommission)
    require_possible(situation, request)
    if situation.finished and situation.nodes[request.target].roles:
        return _only_the_check(situation, asked)
    return _Removal(situation, request, choose(situation, request)).plan()


def _only_the_check(situation: Situation, request: Request) -> RemovalPlan:
    target = request.target
    done = (
        f"does not have {listed(request.roles)}" if request.roles else "has already been replaced"
    )
    builder = PlanBuilder(situation, leaving=[], newcomer=None)
    _verify(builder)
    return RemovalPlan(
        target=target,
        replacement=None,
        roles=frozenset(),
        steps=tuple(builder.steps),
        warnings=tuple(warnings.about_faults(builder, None, None)),
        headline=f"{target} {done}.",
        reservation=Reservation(None, frozenset(), None),
    )


def _verify(builder: PlanBuilder, leaving: str | None = None, newcomer: str | None = None) -> None:
    """On the node that runs kubectl throughout. `newcomer` has it once it has been started."""
    situation = builder.situation
    holders = [
        *situation.kubectl_nodes,
        *situation.holders(ADMIN),
        *situation.holders(CONTROL_PLANE),
    ]
    able = (name for name in holders if name != leaving and situation.is_up(name))
    if (node := next(able, newcomer)) is None:
        raise Refused(
            "a removal needs kubectl, and no other admin or control-plane node is up.",
            f"Bring one of {listed({*holders} - {leaving or ''})} back first.",
        )
    builder.add("verify", node, "check the cluster", "it must work for its users")


class _Removal:
    def __init__(self, situation: Situation, request: Request, choice: Replacement) -> None:
        self.situation = situation
        self.request = request
        self.choice = choice
        self.target = request.leaving(situation)
        self.kept = situation.nodes[request.target].roles - self.target.roles
        self.replacement = choice.replacement
        self.in_place = self.replacement == self.target.name
        self.joiner = self.replacement if ETCD in choice.roles else None

        former = reserved_replacement(situation)
        self.resuming = former is not None and former == self.replacement
        # A target that had begun to replace itself is simply the target again.
        self.abandoned = None if former in (self.replacement, self.target.name) else former
        self.old = self._old_member()
        self.stale = self._stale_member()
        leaving = [member for member in (self.old, self.stale) if member]
        self.builder = PlanBuilder(situation, leaving, self.joiner)

    def _member_on(self, node: str | None) -> Member | None:
        return next((m for m in self.situation.members if m.node == node), None) if node else None

    def _old_member(self) -> Member | None:
        """The member that the target had when the removal began, unless it has left."""
        if self.kept and ETCD not in self.target.roles:
            return None
        member = self._member_on(self.target.name)
        earlier = self.situation.reservation
        if member is None or not self.in_place:
            return member
        if self.resuming and earlier and member.id != earlier.old_member:
            return None
        if member.healthy:
            raise Refused(
                f"{member.name} cannot replace itself: its etcd member {member.id} still answers.",
                "Check that the old host is off, or name another replacement.",
            )
        return member

    def _stale_member(self) -> Member | None:
        """A member that an earlier run added, and that has no future."""
        earlier = self.situation.reservation
        if earlier is None or ETCD not in earlier.roles:
            return None
        member = self._member_on(earlier.replacement)
        if member is None or member == self.old:
            return None
        # etcd cannot start empty under the identity of a voter; it must leave and join again.
        lost_data = member.node in self.situation.rebuilt and not (member.learner or member.healthy)
        return member if self.abandoned or lost_data else None

    def plan(self) -> RemovalPlan:
        builder, old = self.builder, self.old
        self._make_room()
        obstacle = builder.obstacle_to_joining(self.joiner) if self.joiner else None
        if old and old.healthy_voter:
            if self.joiner is None or builder.member_on(self.joiner) not in builder.down:
                builder.require_healthy_voters(old)
            if obstacle:
                raise obstacle
        if obstacle is None:
            self._bring_in()
            self._repoint()
            if not self.situation.out_of_space:
                (self._take_roles if self.kept else self._retire)()
        elif self._another_control_plane_is_up():
            self._repoint()
        has_kubectl = obstacle is None and self.choice.roles & KUBECTL_ROLES
        leaving = None if self.kept & KUBECTL_ROLES else self.target.name
        _verify(builder, leaving, self.replacement if has_kubectl else None)
        earlier = self.situation.reservation
        old_id = old.id if old else earlier.old_member if earlier else None
        return RemovalPlan(
            target=self.target.name,
            replacement=self.replacement,
            roles=self.choice.roles,
            steps=tuple(builder.steps),
            warnings=self._warnings(),
            headline=self._headline(),
            deferred=self._deferral(obstacle) if obstacle else "",
            abandoned=self.abandoned,
            reservation=Reservation(self.replacement, self.choice.roles, old_id),
        )

    def _make_room(self) -> None:
        """Back out a former replacement, and remove a target that casts no vote."""
        old, stale = self.old, self.stale
        early = old if old and not old.healthy_voter else None
        if early and stale and stale.healthy_voter:  # no healthy voter leaves beside a dead one
            self._remove_idle(early)
            early = None
        if stale:
            why = "it is no longer the replacement" if self.abandoned else "it lost its data"
            self.builder.remove(stale, why)
        if node := self.abandoned:
            require_other_servers(self.situation, self.target, node)
            self.builder.add("release", node, f"release {node}", "it gives back the roles it took")
        if early:
            self._remove_idle(early)

    def _remove_idle(self, member: Member) -> None:
        why = "a learner has no vote" if member.learner else "a dead voter only weakens quorum"
        self.builder.remove(member, why)

    def _bring_in(self) -> None:
        node, roles = self.replacement, self.choice.roles
        if node is None:
            return
        self.builder.add("install", node, f"install {node}", f"it takes {listed(roles)}")
        if self.joiner:
            self.builder.join(node)
        if services := roles & KUBELET_ROLES:
            if self._hands_over_node():
                self._drain()
            if self._hands_over_node() and self.situation.is_up(target := self.target.name):
                why = f"{node} takes over its Node"
                self.builder.add("stop-kubelet", target, f"stop the kubelet on {target}", why)
            title = f"start {listed(services)} on {node}"
            self.builder.add("start", node, title, "it serves before clients are sent to it")

    def _repoint(self) -> None:
        name = self.target.name
        is_named = self.target.roles & {ADMIN, CONTROL_PLANE, ETCD} or self.situation.has_metrics
        if self.old or (is_named and self.target.roles):
            why = "their endpoints have changed" if self.in_place else f"none may rely on {name}"
            self.builder.add("repoint", name, "repoint clients", why)

    def _retire(self) -> None:
        if self.in_place:
            return
        name, add = self.target.name, self.builder.add
        if self.target.runs_kubelet or name in self.situation.with_kubelet:
            is_up, hands_over = self.situation.is_up(name), self._hands_over_node()
            if not hands_over:
                self._drain()
            if is_up:
                add(
                    "stop",
                    name,
                    f"stop Kubernetes on {name}",
                    "or its kubelet would register again",
                )
            if not hands_over:
                dead = not is_up and name in self.situation.not_ready
                title = f"delete Node {self.target.node_name}"
                add("delete-node", name, title, "it is not returning", only_if_dead=dead)
        if self.old and self.old.healthy_voter:
            self.builder.remove(self.old, "no client uses it any more")
        if name not in self.situation.silent:
            add("clean", name, f"clean {name}", "it keeps no service, credential or data")
        if self.request.decommission:
            add("decommission", name, f"decommission {name}", "it loses power and its Salt key")

    def _take_roles(self) -> None:
        name, roles, add = self.target.name, self.target.roles, self.builder.add
        loses_node = roles & KUBELET_ROLES and not self.kept & KUBELET_ROLES
        if loses_node or WORKER in roles:
            self._drain()
        if loses_node:
            add("stop", name, f"stop Kubernetes on {name}", "or its kubelet would register again")
            add("delete-node", name, f"delete Node {self.target.node_name}", "it runs no Pods now")
        elif CONTROL_PLANE in roles:
            title = f"stop the control plane on {name}"
            add("stop-control-plane", name, title, "no client uses it any more")
        if self.old and self.old.healthy_voter:
            self.builder.remove(self.old, "no client uses it any more")
        why = f"it keeps only what {listed(self.kept)} needs"
        add("clean-roles", name, f"clean {listed(roles)} off {name}", why)

    def _drain(self) -> None:
        name = self.target.name
        if self.situation.may_run_pods(name) and not self.situation.out_of_space:
            self.builder.add("drain", name, f"drain {name}", "its Pods move within their budgets")

    def _hands_over_node(self) -> bool:
        """Whether another host's kubelet has, or is to have, the target's name in Kubernetes."""
        return any(
            node.node_name == self.target.node_name
            for name, node in self.situation.nodes.items()
            if name != self.target.name
            and (
                node.runs_kubelet
                or (name == self.replacement and self.choice.roles & KUBELET_ROLES)
            )
        )

    def _another_control_plane_is_up(self) -> bool:
        """Until then, clients have nowhere else to go."""
        others = set(self.situation.holders(CONTROL_PLANE)) - {self.target.name}
        return any(map(self.situation.is_up, others))

    def _deferral(self, obstacle: Refused) -> str:
        deferral = (
            f"{obstacle.reason} {self.replacement} stays reserved, and the same command"
            f" finishes later. {obstacle.advice}"
        )
        return f"{deferral}\n  {obstacle.command}" if obstacle.command else deferral

    def _warnings(self) -> tuple[str, ...]:
        found = [*warnings.about_replacement(self.situation, self.request, self.choice)]
        was_voter = ETCD in self.target.roles or bool(self.old and not self.old.learner)
        if was_voter:
            others = sum(not self.joiner or v.node != self.joiner for v in self.builder.voters)
            after = others + 1 if self.joiner else others
            found += warnings.about_size(self.builder, before=others + 1, after=after)
        found += warnings.about_faults(self.builder, self.target.name, self.abandoned)
        return tuple(found)

    def _headline(self) -> str:
        target = self.target
        if self.situation.finished:
            return f"{target.name} has already been removed."
        removal = f"Remove {target.name} ({', '.join(sorted(target.roles)) or 'no roles'})"
        if self.kept:
            removal = f"Take {listed(target.roles)} off {target.name}"
        if self.replacement is None:
            return f"{removal} with no replacement."
        if self.in_place:
            return f"{removal} and replace it with the same host, rebuilt."
        node = self.situation.nodes[self.replacement]
        kind = f"the {listed(node.roles)} node" if node.roles else "the spare"
        where = f" in zone {node.zone}" if node.zone else ""
        whole = self.choice.roles == target.roles and not self.kept
        verb = "replace it with" if whole else f"move {listed(self.choice.roles)} to"
        return f"{removal} and {verb} {node.name}, {kind}{where}."
