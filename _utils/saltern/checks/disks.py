"""Whether hosts have the disk space for what a flow writes on them."""

import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from saltern.checks import space
from saltern.checks.findings import Finding
from saltern.common.errors import Refused
from saltern.common.wording import listed, size
from saltern.observe.state import ObservedState


@dataclass(frozen=True)
class Need:
    node: str
    directory: str
    what: str
    least: int  # in bytes; with less it is certain to fail
    likely: int


def findings(observed: ObservedState, needs: Iterable[Need]) -> Iterator[Finding]:
    by_disk = defaultdict(list)
    for need in needs:
        disk = observed.hosts[need.node].disks[need.directory]
        by_disk[need.node, disk["device"]].append(need)
    for (node, _), own in by_disk.items():
        directory = own[0].directory
        free = observed.hosts[node].disks[directory]["free"]
        least, likely = sum(need.least for need in own), sum(need.likely for need in own)
        if free < likely:
            amount = f"at least {size(least)}" if free < least else f"about {size(likely)}"
            text = (
                f"{node} has {size(free)} free for {directory}, and needs {amount} for "
                f"{listed({need.what for need in own})}. See `salt {shlex.quote(node)} disk.usage`."
            )
            yield Finding(node, text, "changed" if free < least else "")


def require_room_for_snapshot(observed: ObservedState, directory: Path) -> None:
    """Check the master's disk, where a snapshot is assembled and then encrypted."""
    existing = next(filter(Path.exists, (directory, *directory.parents)))
    free, needed = shutil.disk_usage(existing).free, 2 * space.largest(observed)
    if free < needed:
        raise Refused(
            f"a snapshot needs {size(needed)} in {existing}, where {size(free)} are free.",
            "Make room there, then run the same command again.",
        )
