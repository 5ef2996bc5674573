"""Refuse to bootstrap or update a cluster whose etcd needs a removal or a restore instead."""

from collections.abc import Collection

from saltern.commands import NO_QUORUM, orchestrate
from saltern.errors import Refused
from saltern.model import ETCD
from saltern.observe.state import View


def require_sound_etcd(view: View, joining: Collection[str], repaired: Collection[str]) -> None:
    """`joining` are not voters yet, and `repaired` are members that the flow will restart."""
    expected = [
        name
        for name, entry in sorted(view.state.nodes.items())
        if ETCD in entry.node.roles and name not in joining
    ]
    has_quorum = view.etcd is not None and view.etcd.leader is not None
    emptied = [name for name in expected if view.is_rebuilt(name)]
    if emptied and has_quorum:
        raise Refused(
            f"{emptied[0]} has lost its etcd data, and cannot start again as the member it was.",
            "It can replace itself:",
            orchestrate("removal", target=emptied[0], replacement=emptied[0]),
        )
    if has_quorum:
        _require_agreement(view, expected, joining, repaired)
    elif emptied or not repaired:
        raise Refused(
            "etcd has no quorum, and starting its members again would not bring it back.",
            NO_QUORUM,
            orchestrate("restore", snapshot="latest"),
        )


def _require_agreement(
    view: View, expected: list[str], joining: Collection[str], repaired: Collection[str]
) -> None:
    known = {view.members[name].id for name in (*expected, *joining) if name in view.members}
    for member in view.etcd.members if view.etcd else ():
        if member.id not in known:
            raise Refused(
                f"etcd has a member {member.label} at {member.peer_urls[0]} that no flow added.",
                "If the record is an old copy, restore a newer one. If not, on an etcd node:",
                f"etcdctl member remove {member.id}",
            )
    for name in expected:
        found, removal = view.members.get(name), orchestrate("removal", target=name)
        if found is None or found.learner:
            reason = f"the record has {name} as an etcd voter, but etcd does not."
            raise Refused(reason, "If it was taken out by hand, finish the job:", removal)
        if not found.healthy and name not in repaired:
            reason = f"etcd on {name} is not healthy ({found.problem})."
            raise Refused(reason, "Mend it, or replace it:", removal)
