"""What a rehearsal finds. What is certain to fail is refused, and the rest is a warning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from saltern.common.errors import Refused
from saltern.common.wording import listed

_SHOWN = 10


@dataclass(frozen=True)
class Finding:
    node: str
    text: str  # names the object, and what to do about it
    prevents: str = ""  # what is certain to fail, such as "drained"
    advice: str = ""  # with `command`, a way to run the flow all the same
    command: str = ""


def judge(findings: Sequence[Finding]) -> list[str]:
    """Return the warnings, or refuse with all that was found."""
    warnings = capped(finding.text for finding in findings if not finding.prevents)
    certain = [finding for finding in findings if finding.prevents]
    if not certain:
        return warnings
    reasons = (
        f"{listed({each.node for each in certain if each.prevents == what})} cannot be {what}"
        for what in dict.fromkeys(finding.prevents for finding in certain)
    )
    way = next((finding for finding in certain if finding.command), None)
    raise Refused(
        f"{'; '.join(reasons)}.",
        way.advice if way else "Fix that, then run the same command again.",
        way.command if way else "",
        details=capped(finding.text for finding in certain),
        warnings=warnings,
    )


def capped(texts: Iterable[str]) -> list[str]:
    shown = list(dict.fromkeys(texts))
    if len(shown) > _SHOWN:
        shown[_SHOWN:] = [f"... and {len(shown) - _SHOWN} more."]
    return shown
