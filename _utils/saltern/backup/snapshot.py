"""`saltern.snapshot`: choose a member, and bring what it holds to the master."""

from saltern.backup.archive import Snapshot
from saltern.backup.download import SnapshotDownloader
from saltern.checks.record import require_cluster
from saltern.common.commands import runner
from saltern.common.errors import MemberFailed, Refused, SalternError
from saltern.common.model import Cluster
from saltern.common.wording import listed
from saltern.config import values
from saltern.observe.master import Master
from saltern.observe.state import ObservedState


def take(master: Master, pillar: Cluster, member: str | None = None) -> Snapshot:
    """From a healthy voter; or from `member`, whatever its health."""
    observed = master.look(pillar, lambda state: state.keepers or pillar.nodes, api=False)
    require_cluster(observed)
    failures = []
    for source in _sources(observed, member):
        try:
            return SnapshotDownloader.on(master, pillar).take(observed.record, source)
        except MemberFailed as failure:
            failures.append(str(failure))
    raise SalternError("\n  ".join(["No snapshot was taken.", *failures]))


def _sources(observed: ObservedState, member: str | None) -> list[str]:
    holders = observed.data_holders
    if not holders:
        raise Refused("no minion answers on the etcd members that have data.", "Bring one back.")
    if member is not None:
        if member not in holders:
            reason = f"{values.show(member)} is not an etcd member that answers and has data."
            raise Refused(reason, f"Choose among {listed(holders, most=9)}.")
        return [member]
    if healthy := [name for name in holders if observed.is_healthy_voter(name)]:
        return healthy
    raise Refused(
        "no voter in a quorum answers, so a snapshot may miss the latest writes.",
        "To take what one member still holds:",
        runner("snapshot", member=holders[0]),
    )
