"""What a restore has to do about a snapshot from before a rotation."""

from dataclasses import dataclass, replace
from functools import cached_property

from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate
from saltern.common.pki import Keyring
from saltern.observe.state import ObservedState
from saltern.plan.steps import SaveKeyring, Step


@dataclass(frozen=True)
class OldKeys:
    now: Keyring
    then: Keyring

    @cached_property
    def needed(self) -> Keyring:
        """Today's keyring, which can also read the snapshot's Secrets."""
        now, then = self.now, self.then
        keys = [key for key in then.encryption_keys if key not in now.encryption_keys]
        providers = [each for each in then.adopted_providers if each not in now.adopted_providers]
        if not (keys or providers):
            return now
        return replace(
            now,
            other_encryption_keys=(*now.other_encryption_keys, *keys),
            adopted_providers=(*now.adopted_providers, *providers),
            generation=now.generation + 1,
        )

    @property
    def were_published(self) -> bool:
        """Whether its data holds CAs or tokens that are no longer the cluster's."""
        now, then = (
            (each.bundle("kubernetes"), each.service_account_key) for each in (self.now, self.then)
        )
        return now != then

    def saving(self) -> list[Step]:
        title = "record the key that has encrypted the snapshot's Secrets"
        return [] if self.needed is self.now else [SaveKeyring(title, keyring=self.needed)]

    def warnings(self, observed: ObservedState) -> list[str]:
        if record_checks.later_keys(observed):
            return [
                "This brings back the keys from before a rotation, and whatever they opened. "
                f"Afterwards, run `{orchestrate('rotate', confirm=observed.state.name)}`."
            ]
        if self.needed is self.now:
            return []
        return [
            "The snapshot's Secrets need an encryption key that a rotation has dropped, so it is "
            f"kept. To drop it again, run `{orchestrate('rotate', what='encryption-key')}`."
        ]
