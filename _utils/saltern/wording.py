"""Phrases that plans, refusals and warnings share."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, or past `most` names `a, b, c and 97 more`."""
    shown = sorted(names)
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
