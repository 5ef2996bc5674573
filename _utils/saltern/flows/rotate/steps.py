"""The steps of a rotation, from the phase that the keyring is in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from saltern import components
from saltern.common import pki
from saltern.common.pki import Keyring
from saltern.components import HOST
from saltern.components.spec import Spec
from saltern.flows.rotate import keys
from saltern.observe.state import ObservedState
from saltern.plan import actions, final_check, kubernetes
from saltern.plan.desired import Change, DesiredState
from saltern.plan.rollout import Rollout, replace_pods
from saltern.plan.steps import DownloadSnapshot, SaveKeyring, Step

KEY = "rotation"
_TITLES = {
    keys.TRUST: "trust the new keys beside the old",
    keys.SIGN: "sign and encrypt with the new keys",
    keys.REISSUE: "issue certificates from the new CAs",
    keys.DROP: "drop the old keys",
}


@dataclass(frozen=True)
class Rotation:
    desired: DesiredState  # with the first of `keyrings`
    what: Collection[str]
    keyrings: Sequence[Keyring]  # of the phase that is to be finished first, and of each later one
    evict_bare_pods: bool

    @property
    def _observed(self) -> ObservedState:
        return self.desired.observed

    def first_changes(self) -> list[Change]:
        """What the nodes lack of the first phase, as they were observed."""
        return [
            replace(change, new_keys=True)
            for node in self._nodes
            for change in self.desired.changes(node, self._daemons(node))
        ]

    def steps(self, first: Sequence[Change]) -> Iterator[Step]:
        yield from self._phase(self.keyrings[0], Rollout(self.desired, first).daemons())
        specs = self._specs(self.desired)
        for before, keyring in pairwise(self.keyrings):
            if before.phase == self._last_with_old_certificates:
                yield from self._replace_pods(before)
            if keyring.phase == keys.DROP:
                yield from self._check_unused(before)
            desired = self._desired_with(keyring)
            specs, earlier = self._specs(desired), specs
            yield from self._phase(
                keyring, Rollout(desired, self._later(keyring, earlier, specs)).daemons()
            )
        if keys.CAS in self.what:
            yield kubernetes.publish_keys(self._observed, self.keyrings[-1])

    def _phase(self, keyring: Keyring, restarts: Sequence[Step]) -> Iterator[Step]:
        observed = self._observed
        title = f"record the phase: {_TITLES[keyring.phase]}"
        yield SaveKeyring(title, keyring=keyring, phase=keyring.phase)
        # Each phase leaves a snapshot that fits its keys. No earlier one makes way.
        member = observed.data_holders[0]
        snapshot = DownloadSnapshot(
            "take a snapshot with those keys", member=member, about=[member], prunes=False
        )
        yield from (snapshot, *restarts) if observed.has_quorum else (*restarts, snapshot)

    @property
    def _nodes(self) -> list[str]:
        return [
            name
            for name in sorted(self.desired.state.nodes)
            if self._observed.record.assigned(name)
        ]

    def _daemons(self, node: str) -> list[str]:
        assigned = self._observed.record.assigned(node)
        return [
            name
            for name in components.ALL
            if name in assigned and name != HOST and not components.is_addon(name)
        ]

    def _desired_with(self, keyring: Keyring) -> DesiredState:
        observed = self._observed.without_api()
        observed = replace(observed, record=replace(observed.record, keyring=keyring))
        return replace(self.desired, observed=observed)

    def _specs(self, desired: DesiredState) -> dict[tuple[str, str], Spec]:
        return {
            (node, name): spec
            for node in self._nodes
            for name, spec in desired.specs(node, self._daemons(node)).items()
        }

    def _later(
        self,
        keyring: Keyring,
        before: Mapping[tuple[str, str], Spec],
        after: Mapping[tuple[str, str], Spec],
    ) -> Iterator[Change]:
        """The changes of a phase that begins when every node has passed the one before."""
        for (node, name), spec in after.items():
            if spec != before[node, name] or (keyring.phase == keys.REISSUE and spec.identities):
                recorded = replace(
                    self._observed.record.assigned(node)[name], spec=before[node, name]
                )
                yield Change(
                    node,
                    name,
                    spec,
                    recorded.settings_id,
                    (_TITLES[keyring.phase],),
                    recorded,
                    stamped=True,
                    live=True,
                    new_keys=keyring.phase == keys.REISSUE,
                )

    @property
    def _last_with_old_certificates(self) -> str:
        return keys.SIGN if keys.SIGN in keys.phases(self.what) else keys.TRUST

    @property
    def _affects_pods(self) -> bool:
        return set(self.what) != {keys.ENCRYPTION_KEY}

    @property
    def _pod_hosts(self) -> list[str]:
        has_pods = self._affects_pods and final_check.has_pod_network(self.desired)
        return [name for name in self._nodes if has_pods and self.desired.node(name).runs_kubelet]

    def _replace_pods(self, keyring: Keyring) -> Iterator[Step]:
        """A program reads its CA once, and may read its token only once."""
        if self._affects_pods:
            yield kubernetes.publish_keys(self._observed, keyring)
        yield from replace_pods(self.desired, KEY, self._pod_hosts, self.evict_bare_pods)

    def _check_unused(self, keyring: Keyring) -> Iterator[Step]:
        observed, timeout = self._observed, self._observed.timeout("step")
        if keys.ENCRYPTION_KEY in self.what:
            yield from kubernetes.rewrite_secrets(observed, keyring, observed.data_holders[0])
        if self._pod_hosts:
            [ca] = pki.fingerprints(keyring.authorities["kubernetes"].certificate)
            verify = actions.VerifyVolumes(pki.token_key_id(keyring.service_account_key), ca)
            title = "check that no Pod has the old CA or an old token"
            yield Step(title, dict.fromkeys(self._pod_hosts, (verify,)), timeout)
