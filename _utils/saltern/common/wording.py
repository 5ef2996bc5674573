"""The phrases that plans, refusals and warnings share, and the table that shows a plan."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple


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


class Row(NamedTuple):
    """A step, as a plan shows it."""

    title: str
    columns: Mapping[str, object]  # by heading
    details: Sequence[str] = ()


def plan_text(headline: str, rows: Sequence[Row], warnings: Iterable[str], deferred: str) -> str:
    digits, headings = len(str(len(rows))), list(rows[0].columns)
    cells = [
        [f"{number:>{digits}}  {row.title}", *map(str, row.columns.values())]
        for number, row in enumerate(rows, start=1)
    ]
    widths = [max(map(len, column)) for column in zip(["step", *headings], *cells, strict=True)]

    def line(texts: Iterable[str]) -> str:
        return "  " + "   ".join(map(str.ljust, texts, widths)).rstrip()

    table = [line(["step", *headings])] if headings else []
    for row, texts in zip(rows, cells, strict=True):
        table += [line(texts), *(" " * (digits + 6) + detail for detail in row.details)]
    notes = [f"Warning: {warning}" for warning in warnings]
    if deferred:
        notes.append(f"Deferred: {deferred}")
    return "\n\n".join("\n".join(part) for part in ([headline], table, notes) if part)
