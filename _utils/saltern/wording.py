"""Phrases that plans, refusals and warnings share."""

from collections.abc import Iterable
from datetime import timedelta


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, or past `most` names `a, b, c and 97 more`."""
    shown = sorted(names)
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def duration(span: timedelta) -> str:
    """Rounded down, in the largest unit of which there are at least two."""
    seconds = max(0, int(span.total_seconds()))
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(seconds // length, unit)
    return counted(seconds, "second")


def size(octets: int) -> str:
    return f"{octets / 1e9:.1f} GB" if octets >= 1e9 else f"{octets / 1e6:.1f} MB"
