"""Refuse when this master's record is not that of the cluster on the hosts."""

import itertools
import os
from pathlib import Path

from saltern.common.commands import orchestrate, runner
from saltern.common.errors import Refused
from saltern.common.pki import Keyring
from saltern.common.wording import listed
from saltern.observe.state import ObservedState
from saltern.record.store import Lost


def strays(observed: ObservedState) -> list[str]:
    """The hosts of a cluster by this name, if none of them is the record's."""
    if any(map(observed.is_ours, observed.hosts)):
        return []
    owners = {name: host.owner["cluster"] for name, host in observed.hosts.items() if host.owner}
    return [name for name, cluster in owners.items() if cluster == observed.state.name]


def require_known_formats(observed: ObservedState) -> None:
    for name, host in sorted(observed.hosts.items()):
        if host.too_new:
            raise Refused(f"on {name}, {host.too_new}", "Upgrade Saltern on this master.")


def later_keys(observed: ObservedState) -> list[str]:
    """The control-plane nodes whose keys are from a rotation that the record knows nothing of."""
    generation = observed.record.keyring.generation
    return [
        name
        for name, host in observed.hosts.items()
        if host.generation > generation and observed.is_ours(name)
    ]


def require_record(observed: ObservedState) -> None:
    """Passes for a cluster that no host runs yet."""
    require_known_formats(observed)
    state = observed.state
    if running := strays(observed):
        raise Lost(
            f"a cluster named {state.name} is running on {listed(running)}, "
            "but this master has no record of it."
        )
    if rotated := later_keys(observed):
        raise Refused(
            f"the keys on {listed(rotated)} are from a rotation that happened after this record.",
            "Replace the record from a snapshot that was taken since, `latest` or a path:",
            orchestrate("restore", snapshot="latest", record_only=True, confirm=state.name),
        )
    holders = [
        name for name, host in observed.hosts.items() if host.etcd_data and observed.is_ours(name)
    ]
    if (
        holders
        and not state.etcd_founded
        and not any("etcd" in observed.record.assigned(name) for name in state.nodes)
    ):
        raise Refused(
            f"there is etcd data on {listed(holders)}, but the record is a copy from before etcd "
            "started.",
            "Replace it from a snapshot, `latest` or a path:",
            orchestrate("restore", snapshot="latest", record_only=True, confirm=state.name),
        )


def require_cluster(observed: ObservedState) -> None:
    require_record(observed)
    if not observed.state.nodes:
        raise Refused(
            f"this master has no record of a cluster named {observed.state.name}.",
            "Check the name in the pillar. A new cluster starts with:",
            orchestrate("bootstrap"),
        )


def unexported(cluster: str, keyring: Keyring, records: Path) -> tuple[str, str]:
    """What to say while the recovery key is on this master alone, and the command."""
    directory = Path.home() if os.access(Path.home(), os.W_OK) else records
    paths = (directory / f"{cluster}-recovery-{number}.key" for number in itertools.count(1))
    which = "new recovery key" if len(keyring.recovery_keys) > 1 else "recovery key"
    return (
        f"Only this master has the {which}, without which no snapshot can be opened. "
        "Export it, and move the file to a safe place off the master:",
        runner("recovery_key", output=str(next(itertools.filterfalse(os.path.lexists, paths)))),
    )
