"""What a restore works from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from saltern.checks import record as record_checks
from saltern.errors import Refused
from saltern.observe.state import ObservedState
from saltern.record.contents import Record
from saltern.wording import duration, listed


@dataclass(frozen=True)
class Source:
    """A snapshot that has been verified."""

    path: Path
    taken: datetime
    sha256: str
    record: Record  # as it was then
    chunks: Callable[[], Iterator[tuple[int, bytes]]]  # the database, each chunk with its offset
    replaces_record: bool  # the master's own is lost, or the operator has given it up

    def age(self, observed: ObservedState) -> str:
        return duration(observed.now - self.taken)

    def described(self, observed: ObservedState) -> str:
        return f"{self.path.name}, taken {self.age(observed)} ago"

    def require_own_hosts(self, observed: ObservedState) -> None:
        """With the record gone, only the hosts can tell two clusters of one name apart."""
        record_checks.require_known_formats(observed)
        if strays := record_checks.strays(observed):
            raise Refused(
                f"{self.path} is not a snapshot of the {observed.state.name} on {listed(strays)}.",
                "Name one of this cluster's.",
            )
