"""The one exception family. Each message is written for an operator and needs no traceback."""

import contextlib
import textwrap
from collections.abc import Iterable, Iterator, Sequence

UNCHANGED = "Nothing was changed."


class SalternError(Exception):
    """Anything that Saltern can explain."""


class InvalidInput(SalternError):
    """A pillar, argument or file is wrong. Every problem found is reported together."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


class NotYet(SalternError):
    """What was seen instead of the condition that is awaited."""


class TimedOut(SalternError):
    """A deadline passed."""


class MemberFailed(SalternError):
    """An etcd member gave no snapshot. Another may do better."""


class NodeFailed(SalternError):
    """Of several Nodes that one state has tried, this one is at fault."""

    def __init__(self, node_name: str, cause: SalternError) -> None:
        super().__init__(str(cause))
        self.node_name = node_name


class Interrupted(SalternError):
    """The operator, or a service manager, has asked this process to stop."""


class Refused(SalternError):
    """The request is unsafe or impossible, and nothing was changed."""

    def __init__(
        self,
        reason: str,
        advice: str = "",
        command: str = "",
        *,
        cancel: str = "",  # the other way forward
        details: Sequence[str] = (),
        warnings: Sequence[str] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.advice = advice
        self.command = command
        self.cancel = cancel
        self.details = details
        self.warnings = warnings

    @property
    def one_line(self) -> str:
        return " ".join(filter(None, (self.reason, self.advice, self.command)))

    def __str__(self) -> str:
        commands = [f"  {self.command}"] if self.command else []
        if self.cancel:
            commands += ["Or cancel it:", f"  {self.cancel}"]
        if not self.details:
            advice = f"{UNCHANGED} {self.advice}".rstrip()
            return "\n".join([f"Refused: {self.reason}", advice, *commands])
        paragraphs = (
            [f"Refused: {self.reason} {UNCHANGED}"],
            [textwrap.indent(detail, "  ") for detail in self.details],
            [f"Warning: {warning}" for warning in self.warnings],
            [self.advice, *commands],
        )
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


class NewerFormat(Refused):
    """A later release of Saltern wrote this, and guessing at it could lose what it holds."""

    def __init__(self, source: object, found: int, newest: int) -> None:
        reason = f"{source} has format {found}, and this Saltern reads formats up to {newest}."
        super().__init__(reason, "Upgrade Saltern on this master.")


def after_changes(error: SalternError) -> str:
    """The error's text for a flow that has begun: without the claim that nothing changed."""
    return str(error).replace(f"{UNCHANGED} ", "").replace(f"\n{UNCHANGED}", "")


@contextlib.contextmanager
def raised_as(kind: type[Exception]) -> Iterator[None]:
    """Turn a SalternError into one of Salt's. It prints a traceback for any other."""
    try:
        yield
    except SalternError as error:
        raise kind(str(error)) from None
