"""Ask each node once for the public keys that a plan has certificates for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from saltern.common import paths
from saltern.common.pki import Keyring
from saltern.engine import replies
from saltern.observe.fleet import Call, Fleet
from saltern.plan.desired import Change

Keys = Mapping[str, Mapping[str, str]]  # by component, and then by name

_ASKING = 60.0


class PublicKeys:
    def __init__(self, fleet: Fleet, planned: Iterable[Change]) -> None:
        self._fleet = fleet
        self._known: dict[str, Keys] = {}
        self._planned: dict[str, list[Change]] = defaultdict(list)
        for change in planned:
            self._planned[change.node].append(change)

    def of(self, changes: Mapping[str, Sequence[Change]], keyring: Keyring) -> Mapping[str, Keys]:
        """By node, at least the keys for these changes."""
        calls, wanted = {}, {}
        for node, own in changes.items():
            new = _new_keys(own, keyring)
            if new or not self._has(node, own):
                wanted[node] = _names([*self._planned[node], *own])
                calls[node] = Call("saltern_host.public_keys", {"names": wanted[node], "new": new})
        answers = self._fleet.call(calls, _ASKING) if calls else {}
        replies.require_keys(answers, wanted)
        self._known |= {node: reply.value for node, reply in answers.items()}
        return self._known

    def forget(self, node: str) -> None:
        """Call this before components are deleted from the node, since their keys go too."""
        self._known.pop(node, None)

    def _has(self, node: str, changes: Sequence[Change]) -> bool:
        known = self._known.get(node, {})
        return all(name in known.get(it, ()) for it, own in _names(changes).items() for name in own)


def _names(changes: Sequence[Change]) -> dict[str, list[str]]:
    names: dict[str, set[str]] = defaultdict(set)
    for change in changes:
        names[change.component].update(change.spec.identities)
    return {component: sorted(own) for component, own in names.items() if own}


def _new_keys(changes: Sequence[Change], keyring: Keyring) -> list[str]:
    """The keys to replace: whoever copied an old one could use its new certificate too."""
    return [
        paths.key(change.component, name)
        for change in changes
        if change.new_keys and change.recorded
        for name in change.recorded.from_other_ca(keyring)
    ]
