"""A model of etcd's quorum and of what the removal rules allow. It imports nothing from Saltern.

Like etcd, `Etcd` counts votes. Unlike etcd, it objects to every change that the rules forbid.
"""

from dataclasses import dataclass, replace

REFUSED, DEFERRED, DONE = "refused", "deferred", "done"


class Violation(AssertionError):
    pass


def require(condition, rule):
    if not condition:
        raise Violation(rule)


def has_quorum(voters, dead):
    return 2 * len(voters - dead) > len(voters)


@dataclass(frozen=True)
class Etcd:
    voters: frozenset
    dead: frozenset  # members whose etcd does not run
    leader: str
    learners: frozenset = frozenset()
    added: frozenset = frozenset()  # hosts whose member was added here, and so has a new ID
    snapshot_on: str | None = None  # where a snapshot of this membership is

    def can_lose(self):
        """Stop live voters, one by one, until quorum goes."""
        dead = self.dead
        for lost, voter in enumerate(self.voters - self.dead):
            dead |= {voter}
            if not has_quorum(self.voters, dead):
                return lost
        raise Violation("there is no live voter")

    def after(self, action, node):
        change = {
            "snapshot": self._snapshot,
            "etcd-add-learner": self._add_learner,
            "etcd-start": self._start,
            "etcd-promote": self._promote,
            "etcd-move-leader": self._move_leader,
            "etcd-remove": self._remove,
        }.get(action)
        if change is None:
            require(not action.startswith("etcd-"), f"{action} is unknown")
            return self
        require(has_quorum(self.voters, self.dead), "a change needs quorum")
        etcd = change(node)
        require(has_quorum(etcd.voters, etcd.dead), "quorum was lost")
        return etcd

    def _snapshot(self, node):
        require(node in self.voters - self.dead, "a snapshot needs a healthy voter")
        return replace(self, snapshot_on=node)

    def _add_learner(self, node):
        require(node not in self.voters, "it is a member already")
        require(not self.learners, "etcd takes one learner")
        require(not self.voters & self.dead, "a member was added while a voter is down")
        require(self.snapshot_on, "no snapshot came before the change")
        one = frozenset({node})
        return replace(
            self, learners=one, dead=self.dead | one, added=self.added | one, snapshot_on=None
        )

    def _start(self, node):
        require(node in self.learners, "only a learner starts empty")
        return replace(self, dead=self.dead - {node})

    def _promote(self, node):
        require(node in self.learners - self.dead, "only a running learner is promoted")
        require(not self.voters & self.dead, "a member was added while a voter is down")
        return replace(self, voters=self.voters | {node}, learners=self.learners - {node})

    def _move_leader(self, node):
        require(node in self.voters - self.dead, "only a healthy voter can lead")
        require(node != self.leader, "it leads already")
        return replace(self, leader=node)

    def _remove(self, node):
        require(node in self.voters | self.learners, "it is not a member")
        voters, dead = self.voters - {node}, self.dead - {node}
        require(has_quorum(voters, dead), "quorum was lost")
        if node in self.voters - self.dead:
            require(not voters & dead, "a healthy voter left while another is down")
            require(node != self.leader, "the leader left without handing over")
        require(self.snapshot_on not in (None, node), "no snapshot stays behind")
        # The others elect a leader long before a dead one is removed.
        leader = min(voters - dead) if node == self.leader else self.leader
        return Etcd(voters, dead, leader, self.learners - {node}, self.added - {node})


def outcome(etcd, target, successor):
    """What the rules say of replacing the voter `target` with a fit `successor`, or with None."""
    others_down = etcd.voters & etcd.dead - {target}
    if not has_quorum(etcd.voters, etcd.dead):
        return REFUSED
    if target in etcd.dead:
        return DEFERRED if successor and others_down else DONE
    if others_down or successor == target or (etcd.voters == {target} and not successor):
        return REFUSED
    return DONE
