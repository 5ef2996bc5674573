"""Phrases that refusals and warnings share."""

from collections.abc import Iterable

from saltern.removal.situation import Member

NAMES_SHOWN = 3


def listed(names: Iterable[str]) -> str:
    """`a, b and c`, or `a, b, c and 97 more`."""
    shown = sorted(names)
    if len(shown) > NAMES_SHOWN + 1:
        shown[NAMES_SHOWN:] = [f"{len(shown) - NAMES_SHOWN} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def not_answering(members: list[Member]) -> str:
    """`m3 does not answer (timed out after 2 s)`, or the same of several members."""
    if len(members) == 1:
        [member] = members
        return f"{member.name} does not answer" + (f" ({member.problem})" if member.problem else "")
    names = (f"{m.name} ({m.problem})" if m.problem else m.name for m in members)
    return f"{listed(names)} do not answer"
