"""A flow that has been planned, and is carried out one phase at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from saltern.common import interrupts
from saltern.common.errors import Interrupted, SalternError
from saltern.engine.phases import Phase
from saltern.engine.progress import Progress
from saltern.engine.result import Result


@dataclass
class Run:
    """This base class carries out nothing. It serves a preview, or a flow that has ended."""

    result: Result
    phases: Mapping[str, Phase]

    def take(self, phase: str) -> None:
        """Carry out the steps of a phase. `result` shows how each went."""

    def stop(self, cause: SalternError) -> None:
        """End the flow between two phases, unless it has ended."""


@dataclass
class LockedRun(Run):
    """Holds the cluster's lock until the flow ends, however that is."""

    progress: Progress
    lock: ExitStack
    begin: Callable[[], None]  # writes to the record for the first time
    end: Callable[[Result], Result]  # writes to it for the last time, and adds notes
    _has_begun: bool = False

    def take(self, phase: str) -> None:
        if self.result.outcome != "planned":
            return
        steps = self.phases[phase].steps
        if steps.start != self.progress.position:
            self.stop(SalternError(f"The phase {phase} came out of turn."))
            return
        with self._ending_on_errors():
            if not self._has_begun:
                self.begin()
                self._has_begun = True
                self.progress.begin()
            self._note(self.progress.take(steps))
        try:
            interrupts.check()  # the next state would not know of it
        except Interrupted as signal:
            self.stop(signal)

    def stop(self, cause: SalternError) -> None:
        if self.result.outcome == "planned":
            with self._ending_on_errors():
                self._note(self.progress.stopped_between(cause, has_begun=self._has_begun))

    def _note(self, result: Result) -> None:
        self.result = (
            self.end(result) if result.outcome != "planned" and self._has_begun else result
        )

    @contextmanager
    def _ending_on_errors(self) -> Iterator[None]:
        try:
            yield
        except (SalternError, OSError) as error:
            self.result = self.progress.stopped("Stopped: the record could not be kept.", error)
        except BaseException as error:
            cause = SalternError(repr(error))
            self.result = self.progress.stopped("Stopped by an error in Saltern.", cause)
            raise
        finally:
            if self.result.outcome != "planned":
                self.lock.close()
