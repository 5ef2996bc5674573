"""Hold a run to the plan that was reviewed.

A plan's effects are what it changes, each as a keyed hash, and its digest is a hash of those. So
both cover secrets, and reveal none.
"""

import hashlib
import hmac
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from saltern.common.errors import Refused
from saltern.components.repointing import without_keys
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.plan import Plan

ARGUMENT = "plan"
_LENGTH = 20


@dataclass(frozen=True)
class Review:
    effects: frozenset[str]
    repairs: frozenset[str]  # the effects that only give a node what the record has for it

    @classmethod
    def of(cls, plan: Plan, observed: ObservedState, arguments: Mapping[str, Any]) -> "Review":
        key = observed.record.keyring.service_account_key.encode()

        def hashed(*what: object) -> str:
            text = json.dumps(what, sort_keys=True, default=vars)
            return hmac.new(key, text.encode(), "sha256").hexdigest()[:_LENGTH]

        specs = {id(change.spec): change.spec for change in plan.changes}  # nodes share most
        # A preview cannot know a CA that the run will make.
        contents = {address: hashed(without_keys(spec)) for address, spec in specs.items()}
        changes = {
            hashed(change.node, change.component, contents[id(change.spec)]): change
            for change in plan.changes
        }
        others = [
            hashed(*effect) for step in plan.all_steps for effect in _effects(step.all_actions)
        ]
        asked = hashed({name: value for name, value in arguments.items() if name != ARGUMENT})
        repairs = (effect for effect, change in changes.items() if not change.alters_spec)
        return cls(frozenset([*changes, *others, asked]), frozenset(repairs))

    @property
    def digest(self) -> str:
        return digest_of(self.effects)

    def require(
        self, plan: Plan, digest: str, begun: Collection[str], command: Callable[..., str]
    ) -> None:
        """`begun` are the effects of a run that has stopped, and may have left a daemon down."""
        resumes = digest == digest_of(begun) and self.effects - self.repairs <= {*begun}
        if plan.steps and digest != self.digest and not resumes:
            raise Refused(
                f"the plan is no longer the one with the digest {digest}.",
                "If you want this one:",
                command(**{ARGUMENT: self.digest}),
                details=[plan.render()],
            )


def digest_of(effects: Collection[str]) -> str:
    """It starts with a letter, so that `salt-run` cannot read it as a number."""
    return "d" + hashlib.sha256("".join(sorted(effects)).encode()).hexdigest()[: _LENGTH - 1]


def _effects(work: Iterator[tuple[str, actions.Action]]) -> Iterator[tuple[object, ...]]:
    """Besides specs. They name no batch, since a run that is resumed has others."""
    for node, action in work:
        match action:
            case actions.Register():
                yield from ((action.key, *pair) for pair in action.nodes.items())
            case actions.Drain():
                yield from ((action.key, name) for name in action.nodes)
            case actions.RunHook():
                yield action.state, action.pillar["hook"], action.pillar["node"]
            case actions.Clean():
                yield from ((action.key, node, name) for name, *_ in action.components)
            case actions.DeleteNode():
                yield action.key, action.name
            case actions.ApplyUserState() | actions.Reboot():
                yield action.key, node
