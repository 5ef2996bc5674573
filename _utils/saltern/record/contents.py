"""A whole record in memory: the state, the keyring and what each node was assigned."""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

from saltern.common.pki import CA, EncryptionKey, Keyring
from saltern.components.spec import Assignment, with_tuples
from saltern.record import invariants
from saltern.record.migrations import Data, migrated
from saltern.record.pool import Pool
from saltern.record.shapes import require_shape
from saltern.record.state import State

RECOVERY_KEY = re.compile(r"AGE-SECRET-KEY-1[A-Z0-9]{58}")


@dataclass(frozen=True)
class Assignments:
    current: Mapping[str, Assignment] = field(default_factory=dict)
    previous: Mapping[str, Assignment] = field(default_factory=dict)  # the last that worked

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Assignments":
        current, previous = (
            {name: Assignment.from_dict(fields) for name, fields in data[part].items()}
            for part in ("current", "previous")
        )
        return cls(current, previous)

    def sharing(self, pool: Pool) -> "Assignments":
        current, previous = (
            {sys.intern(name): pool.shared(name, held) for name, held in part.items()}
            for part in (self.current, self.previous)
        )
        return Assignments(current, previous)

    def with_settings_id(self, settings_id: str, held_back: Collection[str] = ()) -> "Assignments":
        current = {
            name: held if name in held_back else replace(held, settings_id=settings_id)
            for name, held in self.current.items()
        }
        return replace(self, current=current)

    def check(self, node: str, state: State) -> None:
        invariants.check_assignments(node, (self.current, self.previous), state.all_settings)


@dataclass(frozen=True)
class Record:
    state: State
    keyring: Keyring
    assignments: Mapping[str, Assignments] = field(default_factory=dict)
    serial: int = 0  # of the last copy that was made of it, or 0 if none was

    def assigned(self, node: str) -> Mapping[str, Assignment]:
        return self.assignments.get(node, Assignments()).current

    def versions(self, component: str) -> dict[str, str]:
        """By node, the version that it was given."""
        held = {node: self.assigned(node).get(component) for node in self.state.nodes}
        return {node: str(each.spec.version) for node, each in held.items() if each}

    def check(self) -> None:
        invariants.check_state(self.state)
        for node, held in self.assignments.items():
            held.check(node, self.state)

    def to_dict(self) -> dict[str, Any]:
        """Without the assignments, which are too many to hold as text all at once."""
        keyring = asdict(self.keyring)
        return {"state": self.state.to_dict(), "keyring": keyring, "serial": self.serial}

    @classmethod
    def from_dict(cls, data: Data, read_node: Callable[[str], Data], found: int) -> "Record":
        """From what `to_dict` gave in the release whose format was `found`."""
        state, pool = State.from_dict(migrated("cluster", data["state"], found)), Pool()
        held = {
            name: Assignments.from_dict(migrated("node", read_node(name), found)).sharing(pool)
            for name in state.nodes
        }
        keyring = keyring_from_dict(migrated("keyring", data["keyring"], found))
        record = cls(state, keyring, held, int(data.get("serial", 0)))
        record.check()
        return record


def keyring_from_dict(data: Mapping[str, Any]) -> Keyring:
    others = data.get("other_authorities", {})
    typed = {
        "authorities": {name: CA(**pair) for name, pair in data["authorities"].items()},
        "other_authorities": {name: tuple(CA(**pair) for pair in others[name]) for name in others},
        "other_encryption_keys": tuple(
            EncryptionKey(*pair) for pair in data.get("other_encryption_keys", ())
        ),
    }
    keyring = Keyring(**{**with_tuples(data), **typed})
    require_shape(keyring)
    keyring.check()
    if not all(map(RECOVERY_KEY.fullmatch, keyring.recovery_keys)):
        raise ValueError("a recovery key is not an age identity")
    return keyring


def history_entry(data: Data) -> Data:
    """Raises unless it has what every release has written."""
    for key, kind in {"flow": str, "user": str, "result": str, "arguments": dict}.items():
        if not isinstance(data[key], kind):
            raise TypeError(f"its {key} is no {kind.__name__}")
    datetime.fromisoformat(data["started"])
    return data
