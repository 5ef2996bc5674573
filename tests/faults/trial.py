"""A chain of cases on one cluster, with a client writing throughout, and its rows."""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from saltern_lab.writer import Report, Writer
from tests.faults import checks

HEADER = (
    "| Case | What happened | Converged | Writes acknowledged / failed / lost | Longest gap |\n"
    "| --- | --- | --- | --- | --- |"
)


@dataclass(frozen=True)
class Scenario:
    """Cases that depend on each other. It starts from a healthy cluster, and leaves one."""

    group: str
    cases: Sequence[str]
    play: Callable[["Trial"], None]
    fresh: bool = False
    """It starts from a lab with no cluster instead."""
    own_lab: bool = False
    """It boots a lab of its own kind, and spends it, so none is prepared for it."""
    separable: bool = False
    """It can leave out the cases that were not asked for."""
    loses_writes: bool = False
    """It goes back in time on purpose, so no client writes."""
    spends_lab: bool = False
    """It cannot leave the standard cluster behind, so the lab is replaced before its next use."""
    skip_reason: Callable[[], str] = lambda: ""
    """Says why it cannot run here, if it cannot."""


@dataclass
class Row:
    name: str
    happened: str = ""
    converged: bool | None = None
    writes: Report | None = None
    lost: int | None = None
    failure: str = ""
    skipped: bool = False
    """It did not run, and counts as neither passed nor failed."""

    @property
    def passed(self):
        return bool(self.converged) and not self.failure

    @property
    def failed(self):
        return not self.passed and not self.skipped

    def __str__(self):
        if self.skipped:
            return f"| {self.name} | skipped: {self.happened} | - | - | - |"
        failure = self.failure and f"**FAILED**: {self.failure.splitlines()[0][:200]}"
        happened = "; ".join(filter(None, (self.happened, failure))).replace("|", "\\|")
        converged = {True: "yes", False: "**no**", None: "..."}[self.converged]
        writes = gap = "-"
        if report := self.writes:
            lost = "?" if self.lost is None else self.lost
            writes = f"{report.acknowledged} / {report.failed} / {lost}"
            gap = f"{report.longest_gap:.1f} s"
        return f"| {self.name} | {happened} | {converged} | {writes} | {gap} |"


class Trial:
    def __init__(self, rig, scenario, seed, cases):
        self.rig = rig
        self.seed = seed
        self.cases = cases
        self.rows = {case: Row(f"{scenario.group}/{case}") for case in cases}
        self._scenario = scenario
        self.client = {}  # options for the clients of later cases
        self._writers = []
        self._cleanup = ExitStack()

    def random(self, purpose):
        """The same choices for the same seed, whichever other cases run."""
        return random.Random(f"{self.seed} {self._scenario.group} {purpose}")

    def play(self):
        """Fill in the rows. An error that breaks the chain is raised after it is noted there."""
        with self._cleanup:
            try:
                self._scenario.play(self)
                checks.require_health(self.rig)
                self._stop_writing()
                self._count_losses()
            except BaseException as error:
                self.abandon(error)
                raise
        for row in self.rows.values():
            row.converged = True

    def report(self):
        """What the current case's client has seen so far."""
        return self._writers[-1][1].report()

    def skip(self, reason):
        for row in self.rows.values():
            row.skipped, row.happened = True, reason

    def abandon(self, error):
        for row in self.rows.values():
            row.converged = False
            if not row.happened and not row.failure:
                row.happened = "not reached"
        if not any(row.failure for row in self.rows.values()):
            [*self.rows.values()][-1].failure = _described(error)

    @contextmanager
    def case(self, name, reads=False, loses_writes=False):
        """With `reads`, three more clients read. Only the one that never resends may see a failure.

        With `loses_writes` no client writes, and the earlier cases' losses are counted first.
        """
        row = self.rows[name]
        try:
            is_up = self._writers or not self._scenario.fresh or checks.api_answers(self.rig)
            if loses_writes:
                self._stop_writing()
                self._count_losses()
                self._writers.clear()
            elif is_up and not self._scenario.loses_writes:
                self._start_writing(row, reads)
            yield row
        except BaseException as error:
            row.failure = _described(error)
            raise
        finally:
            if self._writers:
                row.writes = self._writers[-1][1].report()
            print(row, flush=True)

    def _start_writing(self, row, reads):
        """A case's client runs until the next one has been answered, so no moment is unwatched."""
        options = {"read": reads, "interval": 0.2, "timeout": 5 if reads else 2, **self.client}
        writer = Writer.in_lab(self.rig.lab, **options)
        self._cleanup.enter_context(writer)
        self._stop_writing()
        self._writers.append((row, writer))

    def _stop_writing(self):
        for row, writer in self._writers[-1:]:
            report = row.writes = writer.stop()
            if report.reads:
                row.happened += (
                    f"; reads failed: {report.failed_resending_reads} of {report.resending_reads}"
                    f" with one resend, {report.failed_reconnects} of {report.reconnects}"
                    f" on new connections, {report.failed_reads} of {report.reads} with neither"
                )
            if report.failed_resending_reads or report.failed_reconnects:
                row.failure = row.failure or f"a read failed: {report.unexpected_read_errors}"

    def _count_losses(self):
        """Only at the end, since a later case could lose what an earlier one wrote."""
        for row, writer in self._writers:
            lost = writer.lost()
            row.lost = len(lost)
            if lost:
                row.failure = f"acknowledged writes were lost: {lost}"


def table(rows):
    return "\n".join([HEADER, *map(str, rows)])


def _described(error):
    return str(error).strip() or type(error).__name__
