"""The record on the master's disk: one private directory a cluster, each file replaced atomically.

cluster.json     the State
keyring.json     the CAs and shared keys
serial.json      the number and digest of the last copy that was made for the nodes
outgoing/ID      the copy that is on its way to that node
nodes/ID.json    what that node should run now, and what it ran before
step.json        the actions of the step that is running
step-ID.json     the same, for a node of that step that has left the record
drained.json     the nodes whose `after_return` hooks have yet to pass
watch.json       since when each minion has been silent, for `saltern.heal`
reviewed.json    the effects of the last plan that was run by its digest
history/JID.json one flow: who ran it, its plan and its result
snapshots/       what `saltern.snapshot` has brought here
replaced/JID/    the files that a restore found damaged, or was told to replace
migrated/        the record as it was before each migration

Beside the directory, `.keys/NAME` repeats the recovery keys, which open the copies if it is lost.
"""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from saltern.common import atomic
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.pki import Keyring
from saltern.record import invariants, migrations, ownership
from saltern.record.contents import (
    RECOVERY_KEY,
    Assignments,
    Record,
    history_entry,
    keyring_from_dict,
)
from saltern.record.migrations import FORMAT, Kind
from saltern.record.pool import Pool
from saltern.record.shapes import as_json
from saltern.record.state import State
from saltern.record.watch import Watch

_ARCHIVE, _KEYS = ".archive", ".keys"

T = TypeVar("T")


class Lost(Refused):
    """The record is missing or damaged. A snapshot holds a copy."""

    def __init__(self, reason: str) -> None:
        command = orchestrate("restore", snapshot="latest", record_only=True)
        super().__init__(reason, "Bring it back from a snapshot, `latest` or a path:", command)


def root(opts: Mapping[str, Any]) -> Path:
    """The directory of all records, from the Salt master's options."""
    return Path(opts.get("saltern_record_dir") or Path(opts["root_dir"], "var/lib/saltern"))


def every(directory: Path) -> list["Store"]:
    """The records that this user may enter. The volume may also hold `lost+found`."""
    found = sorted(directory.iterdir()) if directory.is_dir() else []
    return [
        Store(path)
        for path in found
        if path.is_dir() and not path.name.startswith(".") and os.access(path, os.X_OK)
    ]


def recorded_names(directory: Path) -> list[str]:
    """Includes records that this user cannot read, so that scheduled jobs fail visibly."""
    return sorted({path.name for path in directory.glob("[!.]*") if path.is_dir()} - {"lost+found"})


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.snapshots = directory / "snapshots"
        self.key_file = directory.parent / _KEYS / directory.name
        self.written: set[str] = set()  # since the last copy: nodes, and "" for the state or keys
        self._state: State | None = None  # as last read or written, to check writes against

    def is_empty(self) -> bool:
        return not (self.directory / "cluster.json").exists() and not any(
            self.directory.glob("nodes/*")
        )

    def load(self) -> Record | None:
        """The whole record, or None if there has never been one. Damage is refused."""
        if self.is_empty():
            return None
        state, pool = self._read_state(), Pool()
        keyring = self.keyring()
        held = {name: self._read_node(name, state).sharing(pool) for name in state.nodes}
        self._state = state
        return Record(state, keyring, held, self.serial()[0])

    def serial(self) -> tuple[int, str]:
        """The last copy's serial number, and the digest of its `contents`."""
        if not (path := self.directory / "serial.json").exists():
            return 0, ""
        return self._read("serial", path, lambda data: (int(data["serial"]), str(data["digest"])))

    def save_serial(self, serial: int, digest: str = "") -> None:
        self._write(self.directory / "serial.json", {"serial": serial, "digest": digest})

    def state(self) -> State:
        self._state = self._state or self._read_state()
        return self._state

    def contents(self) -> bytes:
        """What a copy holds, as JSON. The files go in unparsed, since there may be thousands.

        A flow that lacks only its check counts as finished, so a check changes no copy.
        """
        state = self.state().checked()
        nodes = b",".join(
            json.dumps(name).encode() + b":" + self._node_file(name).read_bytes()
            for name in sorted(state.nodes)
        )
        return b'{"format":%d,"state":%b,"keyring":%b,"nodes":{%b}}' % (
            FORMAT,
            json.dumps(state.to_dict(), sort_keys=True).encode(),
            (self.directory / "keyring.json").read_bytes(),
            nodes,
        )

    @contextlib.contextmanager
    def sending(self, copy: bytes, nodes: Collection[str]) -> Iterator[None]:
        """Serve the copy in these nodes' pillar during the block."""
        try:
            for path in map(self._outgoing_file, nodes):
                with self._writing(path):
                    atomic.make_directory(path.parent)
                    path.touch(0o600)
                    path.write_bytes(copy)  # a node refuses one that a crash has cut short
            yield
        finally:
            for path in self.directory.glob("outgoing/*"):
                path.unlink()

    def outgoing(self, node: str) -> bytes:
        try:
            return self._outgoing_file(node).read_bytes()
        except FileNotFoundError:
            return b""

    def migrate(self) -> None:
        """Rewrite an older record in today's format, once a whole copy of it has been kept.

        Each file says its own format, so the record can be read at every moment. `cluster.json`
        goes last, so the next flow finishes a migration that was killed.
        """
        cluster, keyring = self.directory / "cluster.json", self.directory / "keyring.json"
        found = json.loads(cluster.read_bytes())["format"]
        if found == FORMAT:
            return
        files: dict[Path, Kind] = {
            self._node_file(name): "node" for name in self._read_state().nodes
        }
        files |= {keyring: "keyring", cluster: "cluster"}
        kept = self.directory / "migrated" / f"format-{found}"
        # A copy from an earlier attempt is the better one once that attempt has rewritten a file.
        if all(json.loads(path.read_bytes())["format"] == found for path in files):
            for path in files:
                atomic.write(copy := kept / path.relative_to(self.directory), path.read_bytes())
                self.hand_over(copy)
        for path, kind in files.items():
            self._write(path, self._read(kind, path, dict))

    def create(self, record: Record) -> None:
        atomic.make_directory(self.directory)
        self.directory.chmod(0o700)
        self.save_keyring(record.keyring)
        self.save_state(replace(record.state, nodes={}))

    def correct(self, corrected: Record) -> None:
        """Write what differs. The state goes first, as it has the settings that nodes refer to."""
        self.save_state(corrected.state)
        for name, held in corrected.assignments.items():
            if held != self.assignments(name):
                self.save_assignments(name, held)

    def reinstate(self, record: Record, history: Mapping[str, Any], jid: str) -> None:
        """`cluster.json` leaves first and comes last, so half a record never looks whole."""
        record.check()
        aside, self._state = self.directory / "replaced" / jid, record.state
        for name in ("cluster.json", "keyring.json", "serial.json", "nodes"):
            if (self.directory / name).exists():
                atomic.make_directory(aside)
                self.hand_over(aside)
                (self.directory / name).rename(aside / name)
        self.save_keyring(record.keyring)
        self.directory.chmod(0o700)
        self.save_serial(record.serial)
        for name, assignments in record.assignments.items():
            self.save_assignments(name, assignments)
        for missing in history.keys() - self.history().keys():
            self.save_history(missing, history[missing])
        self.save_state(record.state)

    def archive(self, jid: str) -> Path:
        """Move the whole directory to where no flow and no minion's pillar looks."""
        target = self.directory.parent / _ARCHIVE / f"{self.directory.name}-{jid}"
        atomic.make_directory(target.parent)
        self.hand_over(target.parent)
        self.directory.rename(target)
        atomic.sync_directory(self.directory.parent)
        return target

    def save_state(self, state: State) -> None:
        """At every moment each listed node has its file, so a missing one means damage."""
        invariants.check_state(state)
        if self._state and self._state.all_settings.keys() - state.all_settings.keys():
            for name in filter(self.has_node, state.nodes):
                self.assignments(name).check(name, state)
        self._state = state
        for name in state.nodes:
            if not self.has_node(name):
                self.save_assignments(name, Assignments())
        self._write(self.directory / "cluster.json", state.to_dict())
        self.written.add("")
        listed = {self._node_file(name) for name in state.nodes}
        for path in set(self.directory.glob("nodes/*.json")) - listed:
            path.unlink()
        if (drained := self.drained()) - state.nodes.keys():
            self.save_drained(drained & state.nodes.keys())

    def keyring(self) -> Keyring:
        return self._read("keyring", self.directory / "keyring.json", keyring_from_dict)

    def save_keyring(self, keyring: Keyring) -> None:
        self._write(self.directory / "keyring.json", keyring)
        self.written.add("")
        self.save_key_file(keyring)

    def save_key_file(self, keyring: Keyring) -> None:
        """It never loses a key: those of an earlier cluster of this name open its snapshots."""
        held = self.recovery_keys()
        if (keys := list(dict.fromkeys([*keyring.recovery_keys, *held]))) != held:
            with self._writing(self.key_file):
                atomic.write(self.key_file, "".join(f"{key}\n" for key in keys).encode())

    def recovery_keys(self) -> list[str]:
        """The keys in the file beside the record, newest first."""
        try:
            return RECOVERY_KEY.findall(self.key_file.read_text(errors="replace"))
        except FileNotFoundError:
            return []

    def drained(self) -> set[str]:
        path = self.directory / "drained.json"
        try:
            return self._read("drained", path, lambda data: set(data["nodes"]))
        except Lost:
            return set()  # no recovery may depend on it

    def save_drained(self, nodes: Collection[str]) -> None:
        if nodes:
            self._write(self.directory / "drained.json", {"nodes": sorted(nodes)})
        else:
            (self.directory / "drained.json").unlink(missing_ok=True)

    def watch(self) -> Watch:
        try:
            return self._read("watch", self.directory / "watch.json", Watch.from_dict)
        except Lost:
            return Watch()

    def save_watch(self, watch: Watch) -> None:
        self._write(self.directory / "watch.json", watch.to_dict())

    def reviewed(self) -> list[str]:
        try:
            path = self.directory / "reviewed.json"
            return self._read("reviewed", path, lambda data: list(map(str, data["effects"])))
        except Lost:
            return []  # the plan has to be reviewed again

    def save_reviewed(self, effects: Collection[str]) -> None:
        self._write(self.directory / "reviewed.json", {"effects": sorted(effects)}, indent=None)

    def hand_over(self, path: Path) -> None:
        ownership.hand_over(path, self.directory.parent)

    def has_node(self, name: str) -> bool:
        return self._node_file(name).exists()

    def assignments(self, name: str) -> Assignments:
        return self._read("node", self._node_file(name), Assignments.from_dict)

    def save_assignments(self, name: str, assignments: Assignments) -> None:
        assignments.check(name, self.state())
        self._write(self._node_file(name), assignments, indent=None)
        self.written.add(name)

    def step_of(self, node: str) -> dict[str, Any] | None:
        """The running step's token and timeout, and this node's actions, if it has any."""

        def parse(step: migrations.Data) -> dict[str, Any] | None:
            own = [step["actions"][index] for index in step["work"].get(node, ())]
            return (
                {"token": step["token"], "timeout": step["timeout"], "actions": own}
                if own
                else None
            )

        try:
            return self._read("step", self._step_file(node), parse)
        except Refused:
            return None  # gone or ruined, it is no step; the next one replaces it

    def save_step(
        self, work: Mapping[str, Sequence[Mapping[str, Any]]], token: str, timeout: float
    ) -> None:
        """An action that many nodes share is written once."""
        indexes: dict[str, int] = {}
        own = {
            node: [indexes.setdefault(json.dumps(each), len(indexes)) for each in actions]
            for node, actions in work.items()
        }
        actions = list(map(json.loads, indexes))
        for path in set(map(self._step_file, work)):
            self._write(path, {"token": token, "timeout": timeout, "actions": actions, "work": own})

    def clear_step(self) -> None:
        for path in self.directory.glob("step*.json"):
            path.unlink()

    def history(self, last: int = 0) -> dict[str, dict[str, Any]]:
        """Flows by job ID, oldest first: the `last` ones, or all. Nothing depends on them."""
        found = {}
        for path in sorted(self.directory.glob("history/*.json"))[-last:]:
            with contextlib.suppress(Refused):
                found[path.stem] = self._read("history", path, history_entry)
        return found

    def save_history(self, jid: str, entry: Mapping[str, Any]) -> None:
        self._write(self.directory / "history" / f"{quote(jid, safe='')}.json", entry)

    def _node_file(self, name: str) -> Path:
        return self.directory / "nodes" / f"{quote(name, safe='')}.json"

    def _outgoing_file(self, node: str) -> Path:
        return self.directory / "outgoing" / quote(node, safe="")

    def _step_file(self, node: str) -> Path:
        """Removed nodes get their own file, so that outside minions never read the large one."""
        name = "step" if self.has_node(node) else f"step-{quote(node, safe='')}"
        return self.directory / f"{name}.json"

    def _read_state(self) -> State:
        def parse(data: migrations.Data) -> State:
            invariants.check_state(state := State.from_dict(data))
            return state

        return self._read("cluster", self.directory / "cluster.json", parse)

    def _read_node(self, name: str, state: State) -> Assignments:
        def parse(data: migrations.Data) -> Assignments:
            (held := Assignments.from_dict(data)).check(name, state)
            return held

        return self._read("node", self._node_file(name), parse)

    def _write(self, path: Path, data: object, indent: int | None = 1) -> None:
        with self._writing(path):
            atomic.write(path, as_json({"format": FORMAT, "data": data}, indent).encode())

    @contextlib.contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
            self.hand_over(path)
        except OSError as error:  # a failed write names no file
            raise OSError(error.errno, error.strerror, str(path)) from error

    def _read(self, kind: Kind, path: Path, parse: Callable[[Any], T]) -> T:
        """Migrated in memory, since a preview, status and the pillar must write nothing."""
        try:
            content = json.loads(path.read_bytes())
            found = migrations.require_known(content["format"], FORMAT, path)
            return parse(migrations.migrated(kind, content["data"], found))
        except OSError as error:
            raise Lost(f"the record cannot be read: {path}: {error.strerror}.") from None
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            cause = f"{type(error).__name__}: {error}"
            raise Lost(f"the record is damaged: {path} ({cause}).") from None
