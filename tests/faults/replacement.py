"""One control-plane node giving way to the spare."""

from dataclasses import dataclass

from tests.faults import checks

ROLES = ("control-plane", "etcd")


@dataclass(frozen=True)
class Replacement:
    target: str
    spare: str
    staying: list[str]

    @classmethod
    def choose(cls, rig, random):
        return cls.of(rig, random.choice(rig.holders("etcd")))

    @classmethod
    def of(cls, rig, target):
        return cls(target, rig.spare(), [host for host in rig.holders("etcd") if host != target])

    @property
    def arguments(self):
        return {"target": self.target, "replacement": self.spare}

    def finish(self, rig):
        rig.finish("removal", self.arguments)
        self.edit_pillar(rig)
        checks.require_health(rig)
        self.take_back(rig)

    def edit_pillar(self, rig):
        rig.give_roles(self.target, [])
        rig.give_roles(self.spare, ROLES)

    def take_back(self, rig):
        """The target, which must be clean, becomes the spare."""
        checks.require_clean(rig, self.target)
        rig.finish("bootstrap", {"target": self.target})
