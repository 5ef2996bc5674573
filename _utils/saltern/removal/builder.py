"""A plan being written: its steps so far, and the etcd membership that they lead to."""

from dataclasses import replace

from saltern.common import quorum
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.wording import counted, listed
from saltern.removal.situation import Member, Situation, not_answering
from saltern.removal.steps import Action, RemovalStep


class PlanBuilder:
    """Every membership change goes through `remove` or `join`, which refuse an unsafe one."""

    def __init__(self, situation: Situation, leaving: list[Member], newcomer: str | None) -> None:
        self.situation = situation
        self.leaving = leaving
        self.newcomer = newcomer
        self.members = sorted(situation.members, key=lambda member: member.name)
        self.leader = situation.leader
        self.steps: list[RemovalStep] = []

    @property
    def voters(self) -> list[Member]:
        return [member for member in self.members if not member.learner]

    @property
    def down(self) -> list[Member]:
        return [voter for voter in self.voters if not voter.healthy]

    def member_on(self, node: str) -> Member | None:
        return next((member for member in self.members if member.node == node), None)

    def add(
        self,
        action: Action,
        node: str,
        title: str,
        why: str,
        member: str | None = None,
        *,
        only_if_dead: bool = False,
    ) -> None:
        voters = len(self.voters)
        can_lose = quorum.can_lose(voters, len(self.down))
        self.steps.append(
            RemovalStep(action, node, why, title, voters, can_lose, member, only_if_dead)
        )

    def remove(self, member: Member, why: str) -> None:
        node = member.name
        if member.healthy_voter:
            self.require_healthy_voters(member)
            new_holders = self._hosts(without=member)
            if not new_holders:
                raise Refused(
                    f"{node} is the last etcd member, and leaves only once it is replaced.",
                    "Keep it, or remove it with a replacement that can take the etcd role.",
                )
            if self.leader == node:
                new_leader = self.leader = new_holders[0]
                title = f"move leadership to {new_leader}"
                self.add("etcd-move-leader", new_leader, title, "spares clients an election")
        self._snapshot(f"{node} leaves", self._hosts(without=member))
        self.members.remove(member)
        dead = not (member.healthy or member.learner)
        self.add("etcd-remove", node, f"remove {node} from etcd", why, member.id, only_if_dead=dead)

    def join(self, node: str) -> None:
        """Whatever is left of adding, starting and promoting the node's member."""
        if obstacle := self.obstacle_to_joining(node):
            raise obstacle
        member = self.member_on(node)
        if (
            member and member.learner and member.lost_data
        ):  # the leader believes that it has its log
            self.remove(member, "the learner lost its data")
            member = None
        if member is None:
            if node in self.situation.with_etcd_data:
                self.add(
                    "etcd-clear",
                    node,
                    f"clear {node}'s old etcd data",
                    "etcd would never join with it",
                )
            self._snapshot(f"{node} joins", self._hosts())
            member = Member(id="", node=node, learner=True)
            self.members.append(member)
            title = f"add {node} as a learner"
            self.add("etcd-add-learner", node, title, "a learner cannot cost quorum")
        if member.learner:
            self.add("etcd-start", node, f"start etcd on {node}", "it copies the data")
            self.members.remove(member)
            self.members.append(replace(member, learner=False, healthy=True))
            self.add("etcd-promote", node, f"promote {node}", "it votes once it has caught up")

    def require_healthy_voters(self, leaver: Member) -> None:
        if not quorum.may_leave(len(self.voters), len(down := self.down), is_healthy=True):
            remaining = len(self.voters) - 1
            raise self._deal_with(
                down,
                f"removing {leaver.name} would leave"
                f" {counted(remaining - len(down), 'healthy voter')} of {remaining},"
                f" because {not_answering(down)}.",
            )

    def obstacle_to_joining(self, node: str) -> Refused | None:
        member = self.member_on(node)
        if member is not None and not member.learner:
            if member.healthy:
                return None
            return Refused(
                f"the replacement was promoted, but now {not_answering([member])}.",
                f"Bring its etcd back, or name another replacement to back {node} out.",
            )
        if not quorum.may_join(len(down := self.down)):
            return self._deal_with(down, f"{node} cannot join etcd while {not_answering(down)}.")
        learner = next((other for other in self.members if other.learner), None)
        if member is not None or learner is None:
            return None
        reason = f"{node} cannot join etcd, which takes one learner at a time"
        if learner.node in self.situation.reserved:
            return Refused(
                f"{reason}, and another removal is adding {learner.name}.",
                "Finish that removal first.",
                self.situation.finishing.get(learner.name, ""),
            )
        return Refused(
            f"{reason}, and {learner.name} is one.",
            "If it is left from a failed join, remove it on an etcd node:",
            _removal_by_id(learner),
        )

    def _deal_with(self, down: list[Member], reason: str) -> Refused:
        """A refusal that says how to get the voters that are down out of the way."""
        bring_back = f"Bring {listed(member.name for member in down)} back"
        member = down[0]
        which = "it" if len(down) == 1 else member.name
        if member.node is None:
            advice = f"{bring_back}, or remove {which} first, on an etcd node:"
            return Refused(reason, advice, _removal_by_id(member))
        if member.node in self.situation.rebuilt:
            command = orchestrate("removal", target=member.node, replacement=member.node)
            return Refused(reason, f"Let the rebuilt {member.node} replace itself:", command)
        command = orchestrate("removal", target=member.node)
        return Refused(reason, f"{bring_back}, or remove {which} first:", command)

    def _hosts(self, without: Member | None = None) -> list[str]:
        """Nodes with a healthy voter, best first: it stays, answers Salt and is not new."""
        silent = self.situation.silent
        voters = [m for m in self.members if m.healthy_voter and m.node and m != without]
        voters.sort(key=lambda m: (m in self.leaving, m.node in silent, m.node == self.newcomer))
        return [voter.name for voter in voters]

    def _snapshot(self, before: str, hosts: list[str]) -> None:
        keeper = next((node for node in hosts if node not in self.situation.silent), None)
        if keeper is None:
            raise Refused(
                f"no snapshot can be kept before {before}: no minion answers on the other voters.",
                "Bring the Salt minion back on an etcd node.",
            )
        self.add("snapshot", keeper, f"take a snapshot on {keeper}", f"a backup before {before}")


def _removal_by_id(member: Member) -> str:
    return f"etcdctl member remove {member.id}"
