"""What an operator should know about a plan that is allowed."""

from collections.abc import Iterator

from saltern.common import quorum
from saltern.common.model import WORKER
from saltern.common.wording import counted, listed
from saltern.removal.builder import PlanBuilder
from saltern.removal.replacement import Replacement
from saltern.removal.situation import Request, Situation, not_answering


def about_replacement(situation: Situation, request: Request, choice: Replacement) -> Iterator[str]:
    target = request.leaving(situation)
    replacement = choice.replacement
    if not target.roles and request.replacement:
        yield f"{target.name} holds no roles, so {request.replacement} has none to take."
    chosen_now = request.replacement is None and situation.reservation is None
    is_asked_for = replacement in situation.new_admins
    if replacement and chosen_now and situation.nodes[replacement].roles and not is_asked_for:
        held, verb = (
            listed(situation.nodes[replacement].roles),
            "move" if len(choice.roles) > 1 else "moves",
        )
        yield (
            f"No spare was free, so {listed(choice.roles)} {verb} to {replacement}, "
            f"which also runs as {held}."
        )
    if replacement and target.pool and situation.nodes[replacement].pool != target.pool:
        yield (
            f"{target.name} is in the pool {target.pool}, and {replacement} is not. "
            f"To give it that pool's settings, set its `pool` first."
        )
    lost = target.roles - choice.roles
    if lost and not request.shrink and target.roles != {WORKER}:
        yield f"No node takes over {listed(lost)} from {target.name}."


def about_size(builder: PlanBuilder, before: int, after: int) -> Iterator[str]:
    """`before` and `after` count the voters around the whole removal, not just this run."""
    if after == 2:
        yield "etcd ends with two voters, an even number: losing either one loses quorum."
    else:
        if any(step.voters == 2 for step in builder.steps):
            yield "etcd passes through two voters: losing either one meanwhile loses quorum."
        if after % 2 == 0:
            yield f"etcd ends with {after} voters, an even number, no safer than {after - 1}."
    tolerated, will_tolerate = quorum.can_lose(before), quorum.can_lose(after)
    if will_tolerate < tolerated:
        yield f"etcd tolerates fewer failures afterwards: {will_tolerate} instead of {tolerated}."


def about_faults(builder: PlanBuilder, target: str | None, abandoned: str | None) -> Iterator[str]:
    situation = builder.situation
    if down := builder.down:
        yield f"etcd is short of {counted(len(down), 'voter')}: {not_answering(down)}."
    bystanders = [
        name
        for name, node in situation.nodes.items()
        if node.roles and not situation.is_up(name) and name != target
    ]
    if bystanders:
        verb, whose = ("is", "its") if len(bystanders) == 1 else ("are", "their")
        yield f"{listed(bystanders)} {verb} down, so {whose} changes stay pending."
    if target in situation.silent:
        yield (
            f"{target} does not answer, so it keeps its credentials."
            " If it comes back, running the removal again cleans it."
        )
    if abandoned in situation.silent:
        yield f"{abandoned} does not answer, so it keeps any credentials that it was given."
