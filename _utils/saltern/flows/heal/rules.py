"""What `saltern.heal` does next, or why it does nothing. This is one pure function."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from saltern.common.wording import listed

Action = Literal["return", "fence", "replace"]


@dataclass(frozen=True)
class NodeHealth:
    answers: bool = True  # its minion
    alive: bool | None = True  # by its Node and its etcd member; None if neither can tell
    down_for: float = 0  # seconds for which it has been both silent and not alive
    is_voter: bool = False
    fenced: bool = False
    in_maintenance: bool = False
    has_spare: bool = False  # one that can take all of its roles

    @property
    def is_down(self) -> bool:
        return not self.answers and self.alive is False

    @property
    def is_back(self) -> bool:
        return self.fenced and (self.answers or self.alive is True)

    @property
    def looks_dead(self) -> bool:
        return not self.answers or self.alive is False


@dataclass(frozen=True)
class Situation:
    nodes: Mapping[str, NodeHealth]
    fence_after: float
    replace_after: float | None
    has_quorum: bool = True
    has_api: bool = True
    unfinished: str = ""  # the name of a flow that has stopped, or of a repair that has failed


@dataclass(frozen=True)
class Decision:
    why: str  # it has no time in it, so that it stays the same while nothing happens
    action: Action | None = None
    node: str = ""
    due_in: float = 0  # seconds until the action may be taken


NOTHING_TO_DO = Decision("No node is down.")


def decide(situation: Situation) -> Decision:
    nodes = {name: it for name, it in sorted(situation.nodes.items()) if not it.in_maintenance}
    if all(node.answers and not node.fenced for node in nodes.values()):
        return NOTHING_TO_DO
    if obstacle := _obstacle(situation, nodes):
        return Decision(f"Nothing is repaired, because {obstacle}.")
    found = list(_for_each_node(situation, nodes))
    if actions := [decision for decision in found if decision.action]:
        # A fence frees Pods at once, so it goes before a replacement, which takes minutes.
        return min(actions, key=lambda it: (it.due_in, it.action == "replace"))
    return Decision(" ".join(decision.why for decision in found))


def _obstacle(situation: Situation, nodes: Mapping[str, NodeHealth]) -> str:
    dead = [name for name, node in nodes.items() if node.looks_dead]
    if 3 * len(dead) > len(nodes):
        return f"more than a third of the nodes look dead: {listed(dead)}"
    if not situation.has_quorum:
        return "no member reports that etcd has a quorum"
    if not situation.has_api:
        return "no node reaches the API"
    return f"the {situation.unfinished} has not finished" if situation.unfinished else ""


def _for_each_node(situation: Situation, nodes: Mapping[str, NodeHealth]) -> Iterator[Decision]:
    for name, node in nodes.items():
        if node.is_back:
            yield Decision(f"{name} is back.", "return", name)
        elif node.is_down and not node.fenced:
            due_in = max(situation.fence_after - node.down_for, 0)
            yield Decision(f"{name} is down.", "fence", name, due_in)
        elif node.is_down:
            yield _replacement(situation, name, node)
        elif node.alive and not node.answers:
            yield Decision(f"{name} is left alone: only its minion is silent.")
        elif not node.answers:
            yield Decision(f"{name} is left alone: it is silent, and nothing else can tell.")


def _replacement(situation: Situation, name: str, node: NodeHealth) -> Decision:
    kept = f"{name} is fenced, and is not replaced"
    if situation.replace_after is None:
        return Decision(f"{kept}: heal.replace_after is null.")
    if not node.has_spare:
        return Decision(f"{kept}: no spare can take its roles.")
    # Its member would leave, and the spare could not join.
    voters = {other: it for other, it in situation.nodes.items() if it.is_voter and other != name}
    away = [other for other, it in voters.items() if it.looks_dead or it.in_maintenance]
    if node.is_voter and away:
        return Decision(f"{kept} while etcd cannot count on {listed(away)}.")
    due_in = max(situation.replace_after - node.down_for, 0)
    return Decision(f"{name} is fenced, and has not come back.", "replace", name, due_in)
