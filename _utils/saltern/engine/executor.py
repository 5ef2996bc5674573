"""What steps can do: advance the record for their nodes, and have the nodes apply states."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from itertools import groupby
from typing import Any

from saltern.common import pki
from saltern.common.pki import Keyring
from saltern.components import HOST
from saltern.components.spec import Assignment
from saltern.engine import replies
from saltern.engine.copying import Copying
from saltern.engine.public_keys import PublicKeys
from saltern.observe.fleet import Call, Fleet
from saltern.plan.actions import (
    Action,
    AddLearner,
    Configure,
    DeleteNode,
    Halt,
    Promote,
    Register,
    RemoveMember,
    RunHook,
    SetAside,
    Swap,
)
from saltern.plan.desired import Change
from saltern.plan.steps import Work
from saltern.record.contents import Assignments
from saltern.record.store import Store

# A state gives up at the step's timeout and says why. This is for it to do so.
_GRACE = 60.0
_MEMBERSHIP = (AddLearner, Promote, RemoveMember, Register, DeleteNode, Halt, Swap, SetAside)


@dataclass(frozen=True)
class Executor:
    fleet: Fleet
    store: Store
    saltenv: str
    certificate_days: int
    copying: Copying
    keys: PublicKeys
    download: Callable[[str, str, bool], None]  # a member, a label, and whether to prune
    warnings: list[str] = field(default_factory=list)  # from the states that have run

    def apply(self, work: Work, timeout: float) -> None:
        if not work:
            return
        planned = [(node, action) for node, actions in work.items() for action in actions]
        if any(_changes_membership(action) for _, action in planned):
            self.copying.require_copy()
        # A job that reaches its minion late, as when a frozen host thaws, finds another token.
        token = uuid.uuid4().hex
        calls = {
            node: self._state_run([sls for sls, _ in groupby(it.sls for it in actions)], token)
            for node, actions in work.items()
        }
        served = {node: [action.for_pillar() for action in own] for node, own in work.items()}
        self.store.save_step(served, token, timeout)
        try:
            answers = self.copying.call(calls, timeout * max(map(len, work.values())) + _GRACE)
        finally:
            self.store.clear_step()
        replies.require_states(answers)
        self.warnings.extend(replies.warnings(answers))
        self.copying.note_installed([node for node, action in planned if action.key == HOST])

    def run_hook(self, runs: Mapping[str, RunHook], timeout: float) -> None:
        calls = {
            minion: self._state_run([run.state], None, saltern_hook=run.pillar)
            for minion, run in runs.items()
        }
        answers = self.fleet.call(calls, timeout)
        replies.require_states(
            {on: it for on, it in answers.items() if it.value != {} or runs[on].is_proof}
        )

    def note_drained(self, drained: Sequence[str], returned: Sequence[str]) -> None:
        if drained or returned:
            self.store.save_drained({*self.store.drained(), *drained} - {*returned})

    def ask(self, node: str, function: str, arguments: Mapping[str, Any]) -> Any:
        answers = self.fleet.call({node: Call(function, arguments)}, _GRACE)
        return replies.value_of(node, answers[node])

    def assign(self, changes: Sequence[Change]) -> None:
        by_node = defaultdict(list)
        for change in changes:
            by_node[change.node].append(change)
        keyring = self.store.keyring()
        keys = self.keys.of(by_node, keyring)
        for node, own in by_node.items():
            held = self.store.assignments(node)
            current, previous = dict(held.current), dict(held.previous)
            for change in own:
                name, was = change.component, current.get(change.component)
                current[name] = self._assignment(
                    change, was, keys.get(node, {}).get(name, {}), keyring
                )
                before = was or change.recorded  # an optional component was empty
                if before and change.stamped and before.revision != current[name].revision:
                    previous[name] = before
            self.store.save_assignments(node, Assignments(current, previous))
        for change in changes:
            self._mirror(change)

    def reassign_previous(self, change: Change) -> bool:
        """Put back what last passed its gate. False if there is no such thing."""
        held = self.store.assignments(change.node)
        before = held.previous.get(change.component)
        if not (change.recorded and before and (change.alters_spec or not change.stamped)):
            return False
        assigned = held.current.get(change.component, change.recorded)
        if change.stamped and assigned.revision == change.recorded.revision:
            return False  # the step failed before it assigned anything
        current = {**held.current, change.component: before}
        self.store.save_assignments(change.node, replace(held, current=current))
        self._mirror(change)
        return True

    def unassign(self, node: str, components: Sequence[str]) -> None:
        self.keys.forget(node)
        if self.store.has_node(node):
            held = self.store.assignments(node)
            current, previous = (
                {name: kept for name, kept in part.items() if name not in components}
                for part in (held.current, held.previous)
            )
            self.store.save_assignments(node, Assignments(current, previous))

    def record_settings(self, settings_ids: Mapping[str, str], held_back: Collection[str]) -> None:
        """Record each node's new settings, even where they changed none of its files."""
        for node, settings_id in settings_ids.items():
            held = self.store.assignments(node)
            if (recorded := held.with_settings_id(settings_id, held_back)) != held:
                self.store.save_assignments(node, recorded)

    def _mirror(self, change: Change) -> None:
        """Assign an add-on to every admin node, so that one that is down cannot revert it."""
        name = change.component
        for node in change.also:
            given, held = (
                self.store.assignments(change.node).current[name],
                self.store.assignments(node),
            )
            if (was := held.current.get(name)) is None or was.spec != given.spec:
                previous = {**held.previous, name: was} if was else held.previous
                self.store.save_assignments(
                    node, Assignments({**held.current, name: given}, previous)
                )

    def _state_run(self, mods: Sequence[str], token: str | None, **pillar: object) -> Call:
        arguments = {
            "mods": mods,
            "saltenv": self.saltenv,
            # In Salt's queue, two jobs can wait for each other for ever. The fleet sends it again.
            "queue": False,
            # Even with no token, this key tells a later flow that the job is one to wait for.
            "pillar": {"saltern_step": token, **pillar},
        }
        return Call("state.apply", arguments, fresh_pillar=True)

    def _assignment(
        self, change: Change, was: Assignment | None, keys: Mapping[str, str], keyring: Keyring
    ) -> Assignment:
        certificates, now = {}, datetime.now(timezone.utc)
        for name, identity in change.spec.identities.items():
            same = was and not change.renew and was.spec.identities.get(name) == identity
            held = was.certificates.get(name) if was and same else None
            issuer = keyring.authorities[identity.authority]
            if (
                held
                and issuer.has_issued(held)
                and pki.certifies(held, keys[name])
                and pki.is_valid(held, now)
            ):
                certificates[name] = held
            else:
                certificates[name] = issuer.issue(identity, keys[name], now, self.certificate_days)
        unchanged = (
            was
            and not change.restart
            and (was.spec, was.certificates) == (change.spec, certificates)
        )
        revision = was.revision if was and unchanged else uuid.uuid4().hex
        return Assignment(change.spec, change.settings_id, certificates, revision)


def _changes_membership(action: Action) -> bool:
    is_first_start = isinstance(action, Configure) and action.join is not None
    return is_first_start or isinstance(action, _MEMBERSHIP)
