"""Who takes the target's roles."""

from dataclasses import dataclass
from functools import partial

from saltern.common.errors import Refused
from saltern.common.model import ADMIN, CONTROL_PLANE, ETCD, KUBELET_ROLES, WORKER, Node
from saltern.common.wording import listed
from saltern.removal.placement import WHY_NO_WORKER, next_etcd_host, widest_spread
from saltern.removal.situation import Request, Situation


class MustShrink(Refused):
    """Only a worker could take over the target's etcd. The command goes on without one."""


@dataclass(frozen=True)
class Replacement:
    replacement: str | None = None
    roles: frozenset[str] = frozenset()


def choose(situation: Situation, request: Request) -> Replacement:
    target = request.leaving(situation)
    reservation = situation.reservation
    if request.shrink or not target.roles:
        choice = Replacement()
    elif request.replacement is not None:
        named = situation.nodes[request.replacement]
        _check_named(situation, request, named)
        choice = Replacement(named.name, _roles_for(target, named))
    elif reservation is not None:
        choice = Replacement(reservation.replacement, reservation.roles)
    else:
        choice = _find(situation, target)

    if choice.replacement is not None:
        _check_answers(situation, request, choice.replacement)
    if choice.replacement == target.name and request.decommission:
        raise Refused(
            f"{target.name} cannot both replace itself and be decommissioned.",
            "Leave out decommission, or name another replacement.",
        )
    for role in sorted(target.roles - {ETCD} - choice.roles):
        if _is_last(situation, target.name, role):
            raise _last_holder(situation, target.name, role)
    if request.replacement is None and reservation is None and not situation.etcd_on_workers:
        _require_no_worker_for_etcd(situation, request, choice)
    return choice


def _roles_for(target: Node, named: Node) -> frozenset[str]:
    """A worker stays one, and takes only what can run beside that."""
    is_for_etcd = _is_worker(named.roles) and ETCD in target.roles
    return target.roles - KUBELET_ROLES if is_for_etcd else target.roles


def _is_worker(roles: frozenset[str]) -> bool:
    """A control-plane node that also takes Pods has access to etcd in any case."""
    return WORKER in roles and CONTROL_PLANE not in roles


def _require_no_worker_for_etcd(
    situation: Situation, request: Request, choice: Replacement
) -> None:
    if choice.replacement is None or ETCD not in choice.roles:
        return
    target, name = request.leaving(situation), choice.replacement
    if not _is_worker(situation.nodes[name].roles | choice.roles):
        return
    naming = request.command(replacement=name)
    if WORKER in choice.roles:
        reason = f"{name} would replace {target.name} as a worker that runs etcd."
        advice = f"Set etcd.on_workers: true, or name {name}:"
        raise Refused(reason, advice, naming, details=[WHY_NO_WORKER])
    reason = f"etcd would move from {target.name} to the worker {name}."
    if any(_is_last(situation, target.name, role) for role in target.roles):
        advice = f"Add a spare to the pillar, set etcd.on_workers: true, or name {name}:"
        raise Refused(reason, advice, naming, details=[WHY_NO_WORKER])
    raise MustShrink(
        reason,
        "Add a spare to the pillar, or go on with one member fewer:",
        request.command(shrink=True),
        details=[WHY_NO_WORKER, f"To allow it, set etcd.on_workers: true, or run `{naming}`."],
    )


def reserved_replacement(situation: Situation) -> str | None:
    return situation.reservation.replacement if situation.reservation else None


def _is_last(situation: Situation, target: str, role: str) -> bool:
    """Whether the role would be lost: the node works, and all others that have it are down."""
    others = [name for name in situation.holders(role) if name != target]
    return not others or (situation.is_up(target) and not any(map(situation.is_up, others)))


def _last_holder(situation: Situation, target: str, role: str) -> Refused:
    noun = "worker" if role == WORKER else f"{role} node"
    advice = "name a replacement, adding a spare to the pillar if there is none."
    if others := [name for name in situation.holders(role) if name != target]:
        return Refused(
            f"{target} is the last {noun} that is up, and leaves only if it is replaced.",
            f"Bring {listed(others)} back, or {advice}",
        )
    return Refused(
        f"{target} is the last {noun}, and leaves only if it is replaced.", advice.capitalize()
    )


def _check_answers(situation: Situation, request: Request, replacement: str) -> None:
    if replacement not in situation.nodes:
        raise Refused(
            f"the replacement {replacement} is no longer a node of this cluster.",
            f"Put {replacement} back in the pillar, or name another replacement.",
        )
    if replacement in situation.silent:
        raise Refused(
            f"the replacement {replacement} does not answer.",
            f"Bring {replacement} back, or name another replacement:",
            request.command(replacement="NODE"),
        )


def _check_named(situation: Situation, request: Request, named: Node) -> None:
    target = request.leaving(situation)
    resuming = named.name == reserved_replacement(situation)
    if named.name == target.name:
        if not resuming and target.name not in situation.rebuilt | situation.silent:
            raise Refused(
                f"{target.name} can replace itself only after it was reinstalled empty.",
                "Reinstall it first, or name another replacement.",
            )
        return
    if objection := _objection(situation, target, named, resuming):
        raise Refused(
            f"{named.name} cannot replace {target.name}: {objection}.",
            "Name another replacement, or name none to have one chosen:",
            request.command(),
        )


def _objection(situation: Situation, target: Node, named: Node, resuming: bool) -> str:
    roles = _roles_for(target, named)
    if shared := named.roles & roles:
        return f"it already holds {listed(shared)}"
    if named.runs_kubelet and roles & KUBELET_ROLES:
        return "it would become both worker and control plane"
    if resuming:
        return ""
    if twin := situation.clashing.get(named.name):
        return f"it has the address or the node_name of {twin}, which is still a node"
    if named.name in situation.reserved:
        return "another unfinished removal has reserved it"
    if named.name in situation.in_maintenance:
        return "it is in maintenance"
    if named.name in situation.rebuilt:
        return "it was reinstalled empty, and must first replace itself"
    if ETCD in target.roles and named.name in _voting_nodes(situation):
        return "it is already an etcd voter, though it was never given that role"
    return ""


def _voting_nodes(situation: Situation) -> set[str | None]:
    return {member.node for member in situation.members if not member.learner}


def equal_spare(situation: Situation, name: str) -> str | None:
    """A spare that can be all that the node was, with nobody there to agree to less."""
    target = situation.nodes[name]
    if ETCD in target.roles and _is_worker(target.roles) and not situation.etcd_on_workers:
        return None
    in_pool = [node for node in _free(situation, target) if node.pool == target.pool]
    return spare.name if (spare := _best_spare(situation, target, in_pool)) else None


def _peers(situation: Situation, target: Node, role: str) -> list[Node]:
    return [situation.nodes[name] for name in situation.holders(role) if name != target.name]


def _taken(situation: Situation, target: Node) -> set[str | None]:
    return _voting_nodes(situation) | situation.reserved | situation.in_maintenance | {target.name}


def _free(situation: Situation, target: Node) -> list[Node]:
    taken = _taken(situation, target)
    return [
        node
        for name, node in situation.nodes.items()
        if situation.is_up(name) and name not in taken and not node.roles & {ADMIN, ETCD}
    ]


def _best_spare(situation: Situation, target: Node, free: list[Node]) -> Node | None:
    roles = (role for role in (ETCD, CONTROL_PLANE, WORKER, ADMIN) if role in target.roles)
    spares = (node for node in free if not node.roles and node.name not in situation.clashing)
    return widest_spread(spares, *(_peers(situation, target, role) for role in roles))


def _find(situation: Situation, target: Node) -> Replacement:
    if target.roles == {WORKER} and not _is_last(situation, target.name, WORKER):
        return Replacement()

    peers, taken = partial(_peers, situation, target), _taken(situation, target)
    if ADMIN in target.roles:
        for name in sorted(filter(situation.is_up, situation.new_admins - taken)):
            if not _objection(situation, target, situation.nodes[name], resuming=False):
                return Replacement(name, _roles_for(target, situation.nodes[name]))
    free = _free(situation, target)
    if spare := _best_spare(situation, target, free):
        return Replacement(spare.name, target.roles)
    # With no spare, a node that has other work takes the roles that can run beside it.
    is_last_admin = ADMIN in target.roles and _is_last(situation, target.name, ADMIN)
    admin = frozenset({ADMIN} if is_last_admin else ())
    if ETCD in target.roles and (host := next_etcd_host(free, peers(ETCD))):
        return Replacement(host.name, admin | {ETCD})
    servers = (
        situation.nodes[name]
        for name in situation.holders(CONTROL_PLANE)
        if situation.is_up(name)
        and name not in situation.reserved | situation.in_maintenance | {target.name}
    )
    if admin and (
        host := widest_spread((node for node in servers if ADMIN not in node.roles), peers(ADMIN))
    ):
        return Replacement(host.name, admin)
    return Replacement()
