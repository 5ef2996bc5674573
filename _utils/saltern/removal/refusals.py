"""Refusals that do not depend on which node would be the replacement."""

import re
from collections import Counter

from saltern.common import quorum
from saltern.common.commands import no_quorum, orchestrate
from saltern.common.errors import Refused
from saltern.common.model import CONTROL_PLANE, ETCD, Node
from saltern.common.wording import counted, listed
from saltern.config.values import did_you_mean
from saltern.removal.situation import Request, Situation, not_answering

PATTERN = re.compile(r"[*?\[\],@|\s]")  # globs, lists and compound matchers


def require_possible(situation: Situation, request: Request) -> None:
    if request.replacement is not None and request.shrink:
        raise Refused(
            f"shrink asks for no replacement, but {request.replacement} is named as one.",
            "Give one or the other.",
        )
    _check_name(situation, request.target, "target")
    if request.replacement is not None:
        _check_name(situation, request.replacement, "replacement")
    _check_quorum(situation)
    _check_members_are_distinct(situation)
    _check_target_is_free(situation, request.target)
    if request.roles and not situation.finished:
        _check_roles(situation, request)


def require_other_servers(situation: Situation, target: Node, former: str) -> None:
    """Refuse to back out a replacement that is all that clients have left."""
    roles = target.roles & {ETCD, CONTROL_PLANE}
    if former in situation.serving and any(
        situation.holders(role) == [target.name] for role in roles
    ):
        raise Refused(
            f"{former} already serves in {target.name}'s place, and clients have no other.",
            f"Finish this removal with {former}, and replace {former} afterwards.",
        )


def _check_roles(situation: Situation, request: Request) -> None:
    name, held = request.target, situation.nodes[request.target].roles
    whole = Request(name).command()
    if request.decommission or request.replacement == name:
        other = "decommission" if request.decommission else "the replacement"
        raise Refused(f"with roles, {name} stays as it is otherwise.", f"Leave out {other}.")
    if lacking := request.roles - held:
        raise Refused(f"{name} has {listed(held) or 'no role'}, and not {listed(lacking)}.")
    if request.roles == held:
        raise Refused(f"{name} would have no role left.", "To remove the node:", whole)
    if not situation.is_up(name):
        reason = f"{name} is silent or was reinstalled, so it cannot keep its other roles."
        raise Refused(reason, "Bring it back, or remove the node:", whole)
    if name in situation.in_maintenance:
        end = orchestrate("maintenance", target=name, end=True)
        raise Refused(f"{name} is in maintenance.", "Bring it back first:", end)


def _check_name(situation: Situation, name: str, part: str) -> None:
    if name in situation.nodes:
        return
    if PATTERN.search(name):
        raise Refused(f"the {part} {name!r} is a pattern.", "Name one node by its minion ID.")
    raise Refused(
        f"the {part} {name!r} is not a node of this cluster.", _suggestion(situation, name)
    )


def _suggestion(situation: Situation, name: str) -> str:
    for node in situation.nodes.values():
        if name in (node.node_name, node.address):
            return f"Did you mean {node.name}? Nodes are named by minion ID."
    return did_you_mean(name, situation.nodes) or f"Its nodes are {listed(situation.nodes)}."


def _check_quorum(situation: Situation) -> None:
    voters = [member for member in situation.members if not member.learner]
    down = [member for member in voters if not member.healthy]
    healthy = len(voters) - len(down)
    if quorum.can_lose(len(voters), len(down)) >= 0:
        return
    cause = "no member answers"
    if voters:
        cause = (
            f"it has {counted(healthy, 'healthy voter')} of {len(voters)},"
            f" because {not_answering(down)}"
        )
    servers = {
        *situation.holders(ETCD),
        *situation.holders(CONTROL_PLANE),
        *(member.node for member in situation.members),
    }
    raise no_quorum(
        f"etcd has no quorum: {cause}.",
        [name for name in situation.silent if name in servers],
        map(situation.holders, (ETCD, CONTROL_PLANE)),
        has_data=any(
            name not in situation.silent | situation.rebuilt for name in situation.holders(ETCD)
        ),
    )


def _check_members_are_distinct(situation: Situation) -> None:
    for node, count in Counter(member.node for member in situation.members).items():
        if node is not None and count > 1:
            ids = listed(member.id for member in situation.members if member.node == node)
            raise Refused(
                f"etcd members {ids} each appear to be {node}.",
                "Remove the wrong one by its ID with `etcdctl member remove` on an etcd node.",
            )


def _check_target_is_free(situation: Situation, target: str) -> None:
    """Another removal holds on to its replacement only while that node lives."""
    if target not in situation.reserved:
        return
    member = next((member for member in situation.members if member.node == target), None)
    if situation.is_up(target) if member is None else member.healthy:
        raise Refused(
            f"{target} is reserved as the replacement in another, unfinished removal.",
            "Finish that removal, or give it another replacement.",
            situation.finishing.get(target, ""),
        )
