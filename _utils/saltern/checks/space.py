"""etcd's quota, and whether its members have room under it."""

from collections.abc import Mapping

from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.wording import size
from saltern.components import etcd
from saltern.components.spec import Spec
from saltern.node.etcd.maintenance import has_room
from saltern.observe.state import ObservedState

ADVICE = "Raise quota-backend-bytes in etcd.extra_args and update, or defragment:"


def quota(observed: ObservedState, changed: Mapping[str, Spec] | None = None) -> int:
    """The members' smallest quota, since any one member raises the alarm for all."""
    held = {node: observed.record.assigned(node) for node in observed.members}
    specs = {node: each["etcd"].spec for node, each in held.items() if "etcd" in each}
    return min(map(etcd.quota, {**specs, **(changed or {})}.values()), default=etcd.quota(Spec()))


def largest(observed: ObservedState) -> int:
    members = observed.etcd.members if observed.etcd else ()
    return max((member.db_size for member in members), default=0)


def is_full(observed: ObservedState) -> bool:
    """It has a NOSPACE alarm that would come back if it were disarmed."""
    return observed.is_out_of_space and not has_room(largest(observed), quota(observed))


def described(observed: ObservedState, limit: int) -> str:
    most = "it has no quota" if limit == etcd.NO_QUOTA else f"its quota {size(limit)}"
    return f"its database is {size(largest(observed))}, and {most}"


def require_room(observed: ObservedState, changed: Mapping[str, Spec] | None = None) -> int:
    """Return the quota with the `changed` members' specs, if etcd takes writes under it."""
    limit = quota(observed, changed)
    if has_room(largest(observed), limit):
        return limit
    if limit < quota(observed):
        reason = f"etcd would take no writes: {described(observed, limit)}."
        raise Refused(reason, "Raise quota-backend-bytes in the pillar.")
    if observed.is_out_of_space:
        reason = f"etcd takes no writes: {described(observed, limit)}."
        raise Refused(reason, ADVICE, orchestrate("defrag"))
    return limit
