"""What a restore works from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from saltern.checks import record as record_checks
from saltern.common.errors import Refused
from saltern.common.wording import duration, listed
from saltern.observe.state import ObservedState
from saltern.plan.steps import Database
from saltern.record.contents import Record

LATEST = "latest"


@dataclass(frozen=True, kw_only=True)
class Source:
    """A verified snapshot, or a `survivor` whose snapshot the restore will take."""

    name: str
    taken: datetime
    revision: int
    size: int
    record: Record  # as it was then
    history: Mapping[str, Any]
    database: Callable[[], Database]
    # The revision of each member's own data, where it matters. None if that could not be told.
    members: Mapping[str, int | None]
    newer: str  # a snapshot on this master that has later data
    survivor: str = ""

    def age(self, observed: ObservedState) -> str:
        return duration(observed.now - self.taken)

    def described(self, observed: ObservedState) -> str:
        return self.name if self.survivor else f"{self.name}, taken {self.age(observed)} ago"

    def has_node(self, name: str) -> bool:
        """Whether its data has that host's Node. kubeadm's are there before their kubelets move."""
        state = self.record.state
        is_kubeadms = state.is_unfinished("adopt") and name in state.nodes
        return "kubelet" in self.record.assigned(name) or (
            is_kubeadms and state.nodes[name].node.runs_kubelet
        )

    def require_own_hosts(self, observed: ObservedState) -> None:
        """With the record gone, only the hosts can tell two clusters of one name apart."""
        record_checks.require_known_formats(observed)
        if strays := record_checks.strays(observed):
            raise Refused(
                f"{self.name} is not a snapshot of the {observed.state.name} on {listed(strays)}.",
                "Name one of this cluster's.",
            )
