"""Write latency over time as SVG: panels side by side, on the same scales."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

_LEFT, _TOP, _WIDTH, _HEIGHT, _GUTTER, _BOTTOM = 64, 44, 380, 240, 24, 48
_DECADES = ("0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s")
_FLOOR = 1e-4  # seconds; the first of the decades
_COLOURS = ("#0b62a4", "#b3401e")
_LINE_HEIGHT = 14


@dataclass(frozen=True)
class Trace:
    """Everything is in seconds, and each pair starts with a time since the first write."""

    latencies: Sequence[tuple[float, float]]
    changes: Sequence[tuple[float, str]]
    longest_gap: float


def draw(panels: Mapping[str, Trace]) -> str:
    span = math.ceil(max(trace.latencies[-1][0] for trace in panels.values()))
    width, height = _LEFT + len(panels) * (_WIDTH + _GUTTER), _TOP + _HEIGHT + _BOTTOM
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">',
        "<title>Write latency while etcd's leader is replaced</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for number, label in enumerate(_DECADES):
        parts.append(_text(_LEFT - 8, _TOP + _y(_FLOOR * 10**number) + 4, label, "end"))
    for number, (title, trace) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({_LEFT + number * (_WIDTH + _GUTTER)} {_TOP})">')
        parts += [*_axes(span), *_panel(title, trace, span, _COLOURS[number]), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _axes(span: int) -> Iterator[str]:
    for number in range(len(_DECADES)):
        yield f'<path d="M0 {_y(_FLOOR * 10**number)}h{_WIDTH}" stroke="#ddd"/>'
    for second in range(0, span + 1, math.ceil(span / 8)):
        yield _text(_x(second, span), _HEIGHT + 16, str(second), "middle")
    yield _text(_WIDTH // 2, _HEIGHT + 36, "seconds since the first write", "middle")


def _panel(title: str, trace: Trace, span: int, colour: str) -> Iterator[str]:
    yield f'<text y="-26" font-size="13" font-weight="bold" fill="{colour}">{escape(title)}</text>'
    yield _text(0, -10, f"Write latency. Longest gap: {1000 * trace.longest_gap:,.0f} ms", "start")
    for number, (moment, _) in enumerate(trace.changes):
        x, y = _x(moment, span), 4 + number * _LINE_HEIGHT
        yield f'<path d="M{x} {y}V{_HEIGHT}" stroke="#888" stroke-dasharray="2 3"/>'
    slowest: dict[int, float] = {}  # in each column of pixels
    for moment, latency in trace.latencies:
        x = _x(moment, span)
        slowest[x] = max(latency, slowest.get(x, 0))
    stems = "".join(f"M{x} {_HEIGHT}V{_y(latency)}" for x, latency in slowest.items())
    yield f'<path d="{stems}" stroke="{colour}" stroke-width="1.5"/>'
    for number, (moment, change) in enumerate(trace.changes):
        yield _text(_x(moment, span) + 4, 13 + number * _LINE_HEIGHT, change, "start")


def _x(moment: float, span: int) -> int:
    return round(_WIDTH * moment / span)


def _y(latency: float) -> int:
    share = math.log10(latency / _FLOOR) / (len(_DECADES) - 1)
    return round(_HEIGHT * (1 - min(1, max(0, share))))


def _text(x: int, y: int, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#333">{escape(words)}</text>'
