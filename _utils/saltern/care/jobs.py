"""Go through the recorded clusters, and run the jobs that are due."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from saltern import config
from saltern.backup import snapshot
from saltern.care import due
from saltern.care.pillars import Pillars
from saltern.care.policy import Policy
from saltern.common import commands
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, Refused, SalternError, TimedOut
from saltern.common.model import ETCD, Cluster
from saltern.common.wording import listed
from saltern.engine.result import Result
from saltern.observe import master as clock
from saltern.observe.fleet import Call
from saltern.observe.master import Master
from saltern.record import lock
from saltern.record.contents import Record
from saltern.record.store import Store, recorded_names

SNAPSHOT, RENEW = "snapshot", "renew"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Care:
    """The functions act on the route in `commands.ROUTE`."""

    records: Path
    policy: Policy
    pillars: Pillars
    master: Callable[[Cluster], Master]
    renew: Callable[[], Result]
    other_jobs: Callable[[], Collection[str]]  # the site's own scheduled ones, which run now
    patience: float  # seconds to wait for those, and for minions to connect

    def run(self, *, test: bool = False) -> Iterator[Result]:
        """A result for each job that was due. Snapshots go first, as a renewal can take long."""
        wanted = {SNAPSHOT: bool(self.policy.snapshot_interval), RENEW: self.policy.renew}
        for job in filter(wanted.get, wanted):
            for name in self._clusters():
                try:
                    result = self._attend(job, name, test=test)
                except Exception as error:  # the other clusters must still get their turn
                    if not isinstance(error, SalternError):
                        log.exception("Saltern's %s of cluster %s has crashed.", job, name)
                    result = Result.refused(job, name, SalternError(str(error)))
                if result:
                    yield result

    def _clusters(self) -> list[str]:
        return [name for name in recorded_names(self.records) if name not in self.policy.skip]

    def _attend(self, job: str, name: str, *, test: bool) -> Result | None:
        if not (record := self._if_due(job, name)):
            return None
        route, pillar = self.pillars.of(Store(self.records / name))
        commands.ROUTE.set(route)
        for flow in record.state.unfinished.values():
            # A new snapshot would become the `latest` with which that restore goes on.
            if flow.flow == "restore" and not flow.only_check_left:
                raise Refused("the restore has not finished.", "Finish it first:", flow.command)
        if test:
            plan = f"Cluster {name} is due a {'renewal' if job == RENEW else job}."
            return Result(cluster=name, flow=job, outcome="planned", plan=plan, has_changes=True)
        master = self.master(pillar)
        self._wait(master, record.state.holders(ETCD) if job == SNAPSHOT else record.state.nodes)
        if not self._if_due(job, name):
            return None
        commands.ROUTE.set(route)
        result = _snapshot(master, pillar) if job == SNAPSHOT else self.renew()
        # A flow or a snapshot that has begun meanwhile is no failure.
        if result.outcome == "refused" and not self._if_due(job, name):
            return None
        return replace(result, cluster=name)

    def _if_due(self, job: str, name: str) -> Record | None:
        pillar = Cluster(name, {}, {}, config.defaults())
        master = self.master(pillar)
        store = master.store_of(pillar)
        if any(lock.holder(master.lock_of(pillar, kind)) for kind in ("flow", "snapshot")):
            return None
        if job == SNAPSHOT and not due.snapshot(store, self.policy.snapshot_interval, clock.now()):
            return None
        record = store.load()
        if record is None or record.state.name != name:  # or it is somebody's copy of a record
            return None
        if not record.state.established or record.state.is_unfinished("reset"):
            return None
        if job == SNAPSHOT:
            return record
        with contextlib.suppress(SalternError):  # a broken pillar matters once something is due
            _, pillar = self.pillars.of(store)
        margin = timedelta(days=pillar.options["certificates"]["renew_days"])
        return record if due.renewal(store, record, margin, clock.now()) else None

    def _wait(self, master: Master, nodes: Collection[str]) -> None:
        """Wait for minions: schedules fire when the master starts, before they reconnect."""
        silent, deadline = set(nodes), Deadline(self.patience)

        def attempt() -> None:
            with contextlib.suppress(SalternError):  # the master itself is not ready
                calls = dict.fromkeys(silent, Call("saltern_host.boot_id"))
                replies = master.fleet.call(calls, max(deadline.remaining, 1))
                silent.difference_update(it for it in replies if not replies[it].silence)
            if awaited := [*silent, *self.other_jobs()]:
                raise NotYet(listed(awaited))

        if self.patience:
            with contextlib.suppress(TimedOut):  # the job itself says what that costs
                until(deadline, "minions and other jobs", attempt, interval=1)


def _snapshot(master: Master, pillar: Cluster) -> Result:
    try:
        summary = f"Saved and verified {snapshot.take(master, pillar).path}."
    except SalternError as error:
        return Result.refused(SNAPSHOT, pillar.name, error)
    return Result(
        cluster=pillar.name, flow=SNAPSHOT, outcome="complete", summary=summary, has_changes=True
    )
