"""The record on the master's disk: one private folder a cluster, each file replaced atomically.

cluster.json     the State
keyring.json     the authorities and shared keys
nodes/ID.json    what that node should run now, and what it ran before
step.json        the arguments of the step that is running
history/JID.json one flow: who ran it, its plan and its result
snapshots/       what `saltern.snapshot` has brought here
replaced/JID/    the files that a restore found damaged, or was told to replace
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from saltern import atomic
from saltern.commands import orchestrate
from saltern.components.pool import Pool
from saltern.components.spec import Assignment
from saltern.errors import Refused
from saltern.pki import Authority, Keyring
from saltern.record.state import State

FORMAT = 1
_ARCHIVE = ".archive"

T = TypeVar("T")


class Lost(Refused):
    """The record is missing or damaged. A snapshot holds a copy."""

    def __init__(self, reason: str) -> None:
        command = orchestrate("restore", snapshot="latest", record_only=True)
        super().__init__(reason, "Bring it back from a snapshot, `latest` or a path:", command)


@dataclass(frozen=True)
class Assignments:
    current: Mapping[str, Assignment] = field(default_factory=dict)
    previous: Mapping[str, Assignment] = field(default_factory=dict)  # the last that worked

    def sharing(self, pool: Pool) -> "Assignments":
        current, previous = (
            {name: replace(it, spec=pool.shared(name, it.spec)) for name, it in part.items()}
            for part in (self.current, self.previous)
        )
        return Assignments(current, previous)


@dataclass(frozen=True)
class Record:
    state: State
    keyring: Keyring
    assignments: Mapping[str, Assignments] = field(default_factory=dict)

    def assigned(self, node: str) -> Mapping[str, Assignment]:
        return self.assignments.get(node, Assignments()).current

    def to_dict(self) -> dict[str, Any]:
        """Without the assignments, which are too many to hold as text all at once."""
        return {"state": self.state.to_dict(), "keyring": asdict(self.keyring)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], read_node: Callable[[str], Any]) -> "Record":
        state, pool = State.from_dict(data["state"]), Pool()
        held = {name: _assignments(read_node(name)).sharing(pool) for name in state.nodes}
        return cls(state, _keyring(data["keyring"]), held)


def root(opts: Mapping[str, Any]) -> Path:
    """The folder of all records, from the Salt master's options."""
    return Path(opts.get("saltern_record_dir") or Path(opts["root_dir"], "var/lib/saltern"))


def every(folder: Path) -> list["Store"]:
    found = sorted(folder.iterdir()) if folder.is_dir() else []
    return [Store(path) for path in found if path.is_dir() and not path.name.startswith(".")]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.snapshots = folder / "snapshots"

    def is_empty(self) -> bool:
        return not (self.folder / "cluster.json").exists() and not any(self.folder.glob("nodes/*"))

    def load(self) -> Record | None:
        """The whole record, or None if there has never been one. Damage is refused."""
        if self.is_empty():
            return None
        state = self._read(self.folder / "cluster.json", State.from_dict)
        keyring = self._read(self.folder / "keyring.json", _keyring)
        pool = Pool()
        held = {name: self.assignments(name).sharing(pool) for name in state.nodes}
        return Record(state, keyring, held)

    def create(self, record: Record) -> None:
        atomic.make_folder(self.folder)
        self.folder.chmod(0o700)
        self._write(self.folder / "keyring.json", asdict(record.keyring))
        self.save_state(replace(record.state, nodes={}))

    def reinstate(self, record: Record, history: Mapping[str, Any], jid: str) -> None:
        """`cluster.json` leaves first and comes last, so half a record never looks whole."""
        aside = self.folder / "replaced" / jid
        for name in ("cluster.json", "keyring.json", "nodes"):
            if (self.folder / name).exists():
                atomic.make_folder(aside)
                (self.folder / name).rename(aside / name)
        self._write(self.folder / "keyring.json", asdict(record.keyring))
        self.folder.chmod(0o700)
        for name, assignments in record.assignments.items():
            self.save_assignments(name, assignments)
        for missing in history.keys() - self.history().keys():
            self.save_history(missing, history[missing])
        self.save_state(record.state)

    def archive(self, jid: str) -> Path:
        """Move the whole folder to where no flow and no minion's pillar looks."""
        target = self.folder.parent / _ARCHIVE / f"{self.folder.name}-{jid}"
        atomic.make_folder(target.parent)
        self.folder.rename(target)
        atomic.sync_folder(self.folder.parent)
        return target

    def save_state(self, state: State) -> None:
        """At every moment each listed node has its file, so a missing one means damage."""
        for name in state.nodes:
            if not self.has_node(name):
                self.save_assignments(name, Assignments())
        self._write(self.folder / "cluster.json", state.to_dict())
        listed = {self._node_file(name) for name in state.nodes}
        for path in set(self.folder.glob("nodes/*.json")) - listed:
            path.unlink()

    def has_node(self, name: str) -> bool:
        return self._node_file(name).exists()

    def assignments(self, name: str) -> Assignments:
        return self._read(self._node_file(name), _assignments)

    def save_assignments(self, name: str, assignments: Assignments) -> None:
        self._write(self._node_file(name), asdict(assignments))

    def step_of(self, node: str) -> dict[str, Any] | None:
        """The running step's arguments and this node's actions, if it has any."""
        try:
            step = self._read(self.folder / "step.json", dict)
        except Refused:
            return None  # gone or ruined, it is no step; the next one replaces it
        actions = step["work"].get(node)
        return {**step["arguments"], "actions": actions} if actions else None

    def save_step(self, step: Mapping[str, Any]) -> None:
        self._write(self.folder / "step.json", step)

    def clear_step(self) -> None:
        (self.folder / "step.json").unlink(missing_ok=True)

    def history(self, last: int = 0) -> dict[str, dict[str, Any]]:
        """Flows by job ID, oldest first: the `last` ones, or all. Nothing depends on them."""
        found = {}
        for path in sorted(self.folder.glob("history/*.json"))[-last:]:
            with contextlib.suppress(Lost):
                found[path.stem] = self._read(path, dict)
        return found

    def save_history(self, jid: str, entry: Mapping[str, Any]) -> None:
        self._write(self.folder / "history" / f"{quote(jid, safe='')}.json", entry)

    def _node_file(self, name: str) -> Path:
        return self.folder / "nodes" / f"{quote(name, safe='')}.json"

    def _write(self, path: Path, data: Mapping[str, Any]) -> None:
        atomic.write(path, json.dumps({"format": FORMAT, "data": data}, indent=1).encode())

    def _read(self, path: Path, parse: Callable[[Any], T]) -> T:
        try:
            content = json.loads(path.read_bytes())
            if content["format"] != FORMAT:
                raise Refused(
                    f"{path} has format {content['format']}, and this Saltern reads {FORMAT}.",
                    "Upgrade Saltern on this master.",
                )
            return parse(content["data"])
        except OSError as error:
            raise Lost(f"the record cannot be read: {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise Lost(f"the record is damaged: {path} ({cause}).") from None


def _keyring(data: Mapping[str, Any]) -> Keyring:
    authorities = {name: Authority(**pair) for name, pair in data["authorities"].items()}
    keyring = Keyring(**{**data, "authorities": authorities})
    keyring.check()
    return keyring


def _assignments(data: Mapping[str, Any]) -> Assignments:
    def parse(part: str) -> dict[str, Assignment]:
        return {name: Assignment.from_dict(it) for name, it in data[part].items()}

    return Assignments(parse("current"), parse("previous"))
