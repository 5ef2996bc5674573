"""Refuse to bootstrap or update a cluster whose etcd needs a removal or a restore instead."""

from collections.abc import Collection

from saltern.commands import NO_QUORUM, orchestrate
from saltern.errors import Refused
from saltern.model import ETCD
from saltern.observe.state import ObservedState


def require_healthy(
    observed: ObservedState, joining: Collection[str], repaired: Collection[str]
) -> None:
    """`joining` are not voters yet, and `repaired` are members that the flow will restart."""
    expected = [
        name
        for name, entry in sorted(observed.state.nodes.items())
        if ETCD in entry.node.roles and name not in joining
    ]
    has_quorum = observed.etcd is not None and observed.etcd.leader is not None
    emptied = [name for name in expected if observed.is_rebuilt(name)]
    if emptied and has_quorum:
        raise Refused(
            f"{emptied[0]} has lost its etcd data, and cannot start again as the member it was.",
            "It can replace itself:",
            orchestrate("removal", target=emptied[0], replacement=emptied[0]),
        )
    if has_quorum:
        _require_agreement(observed, expected, joining, repaired)
    elif emptied or not repaired:
        raise Refused(
            "etcd has no quorum, and starting its members again would not bring it back.",
            NO_QUORUM,
            orchestrate("restore", snapshot="latest"),
        )


def _require_agreement(
    observed: ObservedState,
    expected: list[str],
    joining: Collection[str],
    repaired: Collection[str],
) -> None:
    known = {
        observed.members[name].id for name in (*expected, *joining) if name in observed.members
    }
    for member in observed.etcd.members if observed.etcd else ():
        if member.id not in known:
            raise Refused(
                f"etcd has a member {member.label} at {member.peer_urls[0]} that no flow added.",
                "If the record is an old copy, restore a newer one. If not, on an etcd node:",
                f"etcdctl member remove {member.id}",
            )
    for name in expected:
        found, removal = observed.members.get(name), orchestrate("removal", target=name)
        if found is None or found.learner:
            reason = f"the record has {name} as an etcd voter, but etcd does not."
            raise Refused(reason, "If it was taken out by hand, finish the job:", removal)
        if not found.healthy and name not in repaired:
            reason = f"etcd on {name} is not healthy ({found.problem})."
            raise Refused(reason, "Mend it, or replace it:", removal)
