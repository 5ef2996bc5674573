"""Keep the nodes' copies of the record current, mostly in job rounds that are going anyway."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from saltern.common.errors import SalternError
from saltern.components import HOST
from saltern.observe.fleet import Call, Fleet, Reply
from saltern.observe.state import ObservedState
from saltern.record import copies
from saltern.record.store import Store

_SLS = "saltern.record"
_KEEP = Call("saltern_step.keep_record", fresh_pillar=True)
_TIMEOUT = 120.0


class Copying:
    """Sends the copies. Use it only while holding the cluster's lock."""

    def __init__(self, fleet: Fleet, store: Store, observed: ObservedState) -> None:
        self._fleet, self._store, self._observed = fleet, store, observed
        self._ours = set(filter(observed.is_ours, observed.hosts))
        self._failed: dict[str, str] = {}  # this flow does not ask them again
        self._keepers: list[str] = []
        self._held: dict[str, int] = {}  # the serial number of each node's copy
        self._serial = 0
        self._vital = 0  # the serial number at which the nodes, flows or keys last changed
        self._contents, self._copy = b"", b""

    @property
    def warnings(self) -> list[str]:
        return [
            f"{node} has no current copy of the record: {cause}."
            for node, cause in sorted(self._failed.items())
            if node in self._keepers
        ]

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        """Run these state jobs. Each first stores its node's copy, if that is out of date.

        Idle nodes fetch theirs meanwhile, unless only what other nodes run has changed.
        """
        self._refresh()
        return self._round(self._behind(self._vital) - calls.keys(), calls, timeout)

    def require_copy(self) -> None:
        """Make sure that a node has the current record, before membership or keys change."""
        self._refresh()
        # A host that is only joining gets its first copy beside the next job.
        earlier = set(filter(self._observed.is_ours, self._keepers)) or set(self._keepers)
        self._round(self._behind(self._vital) & earlier, {}, _TIMEOUT)
        if self._failed and all(self._held.get(node, 0) < self._vital for node in self._keepers):
            raise SalternError("\n".join(["No node could store the record.", *self.warnings]))

    def finish(self) -> None:
        self._store.written.add("")
        self._refresh()
        self._round(self._behind(self._serial), {}, _TIMEOUT)

    def note_installed(self, nodes: Collection[str]) -> None:
        """A host takes a copy once it is this cluster's."""
        self._ours.update(nodes)
        self._store.written.update(nodes)

    def _behind(self, serial: int) -> set[str]:
        reachable = (node for node in self._keepers if node not in self._failed)
        return {node for node in reachable if self._held.get(node, 0) < serial}

    def _refresh(self) -> None:
        """Notice a changed record. Changes to workers alone wait, to save a copy per batch."""
        store = self._store
        if not any(name == "" or name in store.state().keepers for name in store.written):
            return
        is_vital, store.written = "" in store.written, set()
        self._keepers = [
            node
            for node in store.state().keepers
            if node in self._ours and HOST in store.assignments(node).current
        ]
        contents = store.contents()
        if not self._keepers or contents == self._contents:
            return
        (serial, recorded), digest = store.serial(), copies.digest(contents)
        if digest != recorded:
            store.save_serial(serial := serial + 1, digest)
        self._serial, self._contents, self._copy = serial, contents, b""
        self._vital = serial if is_vital or not self._vital else self._vital
        for node, host in self._observed.hosts.items():
            label, key = host.record, self._observed.record.keyring.recovery_keys[0]
            if label and label.digest == digest and label.is_current(serial, key):
                self._held[node] = serial

    def _round(
        self, keepers: set[str], calls: Mapping[str, Call], timeout: float
    ) -> dict[str, Reply]:
        if not (keepers or calls):
            return {}
        working = self._behind(self._serial) & calls.keys()
        storing = {node: _storing_first(calls[node]) for node in sorted(working)}
        with self._sending(keepers | working):
            everything = {**dict.fromkeys(sorted(keepers), _KEEP), **calls, **storing}
            replies = self._fleet.call(everything, timeout)
        self._held |= {node: self._serial for node in working if _has_stored(replies[node])}
        for node in keepers:
            if (reply := replies.pop(node)).ok:
                self._held[node] = self._serial
            else:
                self._failed[node] = reply.silence or str(reply.value).removeprefix("ERROR: ")
        return replies

    @contextlib.contextmanager
    def _sending(self, keepers: set[str]) -> Iterator[None]:
        store = self._store
        if keepers and not self._copy:
            self._copy = copies.pack(
                self._contents, store.state().id, self._serial, store.keyring()
            )
        with store.sending(self._copy, keepers):
            yield


def _storing_first(call: Call) -> Call:
    return replace(call, arguments={**call.arguments, "mods": [_SLS, *call.arguments["mods"]]})


def _has_stored(reply: Reply) -> bool:
    """Whether a state job stored the copy. If it did not, a separate job finds out why."""
    states = reply.value.values() if isinstance(reply.value, dict) else ()
    return any(state.get("__sls__") == _SLS and state["changes"] for state in states)
