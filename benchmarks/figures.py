"""A measurement beside its baseline, and the table that shows it."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_HEADINGS = ("What", "Saltern", "Baseline", "Ratio (range)", "Target", "Met")


@dataclass(frozen=True)
class Figure:
    """`saltern` and `baseline` hold one value for each run, and are compared run by run."""

    what: str
    unit: str
    saltern: Sequence[float]
    baseline: Sequence[float]
    most_ratio: float | None = None  # for the median of the ratios
    ceiling: float | None = None  # in `unit`, for every one of Saltern's values

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.saltern, self.baseline, strict=True)]

    @property
    def met(self) -> bool:
        return (self.most_ratio is None or statistics.median(self.ratios) <= self.most_ratio) and (
            self.ceiling is None or max(self.saltern) < self.ceiling
        )

    def cells(self) -> tuple[str, ...]:
        target = self._target()
        return (
            self.what,
            f"{_spread(self.saltern)} {self.unit}".strip(),
            f"{_spread(self.baseline)} {self.unit}".strip(),
            _spread(self.ratios),
            target or "none",
            ("yes" if self.met else "**no**") if target else "",
        )

    def _target(self) -> str:
        parts = []
        if ratio := self.most_ratio:
            parts.append(f"at most 1/{1 / ratio:g}" if ratio < 1 else f"at most {ratio:g}x")
        if self.ceiling:
            parts.append(f"under {self.ceiling:g} {self.unit}")
        return ", ".join(parts)


def table(figures: Iterable[Figure]) -> str:
    rows = [_HEADINGS, ("---",) * len(_HEADINGS), *(figure.cells() for figure in figures)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _spread(values: Sequence[float]) -> str:
    median, least, most = map(_number, (statistics.median(values), min(values), max(values)))
    return median if least == most else f"{median} ({least} to {most})"


def _number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
