"""etcd's quorum rules. The planner applies them first, and a member again just before it acts."""


def majority(voters: int) -> int:
    return voters // 2 + 1


def can_lose(voters: int, down: int = 0) -> int:
    """How many more voters may fail. It is negative once quorum is lost."""
    return voters - down - majority(voters)


def may_leave(voters: int, others_down: int, *, is_healthy: bool) -> bool:
    """Whether a voter may leave. While one is dead, only a dead one may."""
    return not others_down or (not is_healthy and can_lose(voters, others_down + 1) >= 0)


def may_stop(voters: int, others_down: int, is_healthy: bool, *, is_planned: bool) -> bool:
    """As `may_leave`, for a restart. Beside voters that are down on purpose, quorum is enough."""
    return may_leave(voters, others_down, is_healthy=is_healthy and not is_planned)


def may_join(down: int) -> bool:
    """No voter may be down, since a new one raises the majority before it is known to work."""
    return not down
