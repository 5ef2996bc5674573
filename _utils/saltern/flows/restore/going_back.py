"""Return to a snapshot's minor versions. Only a restore can, since newer data must not stay."""

from collections.abc import Iterator

from saltern import config
from saltern.checks.unfinished import ONE_WAY
from saltern.common import versions
from saltern.common.errors import Refused
from saltern.common.model import Settings
from saltern.flows.restore.source import Source
from saltern.observe.state import ObservedState
from saltern.record.contents import Record


def is_asked(observed: ObservedState, source: Source) -> bool:
    """Whether the pillar has the snapshot's minor version where the cluster runs another."""
    running, then = _versions(observed.record, -1), _versions(source.record, 0)
    wanted = {section: observed.pillar.settings[section]["version"] for section in then}
    differing = [key for key in then if not _same(wanted[key], running.get(key, then[key]))]
    if differing and all(_same(wanted[key], then[key]) for key in differing):
        return True
    for section, version in then.items():
        if versions.minor(version) > versions.minor(running.get(section, version)):
            raise Refused(
                f"{source.name} is from {section} {version}, and too new for {running[section]}.",
                f"Set {section}.version to {version} in the pillar, then run this again.",
            )
    return False


def settings(observed: ObservedState, source: Source) -> Settings:
    """The pillar's settings, if they fit the cluster and the snapshot's data."""
    new, state = observed.pillar.settings, observed.state
    pools = {entry.node.pool for entry in state.nodes.values()} - {None, *new["pools"]}
    problems = [
        *config.obstacles(observed.pillar),
        *config.fixed_changes(state.settings, new),
        *config.unsafe_changes(
            source.record.state.settings, new, observed.record.keyring.encryption_key
        ),
        *(f"pools: lacks {pool}, which a node is in." for pool in pools),
    ]
    if problems:
        reason = "to change versions, a restore needs the pillar's settings, which do not fit."
        raise Refused(
            reason, "Put the pillar back as it was at the time of that snapshot.", details=problems
        )
    return new


def warnings(observed: ObservedState, source: Source) -> Iterator[str]:
    """For a restore that keeps today's versions."""
    running = _versions(observed.record, -1)
    for section, version in _versions(source.record, 0).items():
        if not _same(version, running.get(section, version)):
            yield (
                f"The snapshot is from {section} {version}, and the cluster stays on "
                f"{running[section]}. To go back, first set {section}.version in the pillar."
            )


def _versions(record: Record, which: int) -> dict[str, str]:
    """By section of the pillar, the oldest (0) or the newest (-1). The oldest can read the data."""
    found = {section: record.versions(name).values() for name, section in ONE_WAY.items()}
    return {key: sorted(own, key=versions.release)[which] for key, own in found.items() if own}


def _same(one: str, other: str) -> bool:
    return versions.minor(one) == versions.minor(other)
