"""Loss curves as SVG. The report's plotly is a script, which not all notebooks run, and too large to send often."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from overnight.report.charts import Series, curve
from overnight.report.colours import palette
from overnight.report.history import History
from overnight.run import Run
from overnight.units import format_count

MOST_RUNS = 8
_WIDTH, _HEIGHT = 640, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 620, 26, 222
_SVG = Markup(
    '<svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}" style="width:100%;max-width:{1}px;display:block"'
    ' font-size="12" font-family="sans-serif" fill="currentColor">{3}</svg><div>{4}</div>'
)
_TEXT = Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>')
_GRID = Markup('<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="currentColor" opacity=".15"/>')
_LINE = Markup('<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>')
_DOT = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}"/>')
_KEY = Markup(
    '<span style="margin-right:1.5em;display:inline-block"><span style="color:{}">■</span> {}</span>'
)


class Curves:
    """Draws runs as they grow, reading only their new lines."""

    def __init__(self) -> None:
        self._histories: dict[Path, History] = {}

    def draw(self, runs: Sequence[Path]) -> Markup:
        """One run shows its training and validation loss. Several show a score that is fair across tokenizers."""
        histories = {run: self._history(run) for run in runs}
        histories = dict([pair for pair in histories.items() if len(pair[1])][-MOST_RUNS:])
        if len(runs) > 1:
            lines = {run.name: curve(each, "valid_bits_per_byte") for run, each in histories.items()}
            return _chart("Validation bits per byte", dict(sorted(lines.items())))
        columns = {"training": "loss", "validation": "valid_loss"}
        lines = {name: curve(each, column) for each in histories.values() for name, column in columns.items()}
        return _chart("Loss, in nats per token", lines)

    def _history(self, folder: Path) -> History:
        path = Run(folder).current.metrics_path
        if path not in self._histories:
            self._histories[path] = History(path)
        self._histories[path].catch_up()
        return self._histories[path]


def _chart(title: str, lines: dict[str, Series]) -> Markup:
    if not (lines := {name: series for name, series in lines.items() if series["y"]}):
        return Markup()
    values = [value for series in lines.values() for value in series["y"]]
    across = _ticks(0, max(series["tokens"][-1] for series in lines.values()))
    up = _ticks(min(values), max(values))

    def x(tokens: float) -> float:
        return float(np.interp(tokens, [across[0], across[-1]], [_LEFT, _RIGHT]))

    def y(value: float) -> float:
        return float(np.interp(value, [up[0], up[-1]], [_BOTTOM, _TOP]))

    parts = [
        _TEXT.format(_LEFT, 14, "start", title),
        _TEXT.format((_LEFT + _RIGHT) / 2, _HEIGHT - 4, "middle", "tokens"),
    ]
    for tick in across:
        parts += [_GRID.format(x(tick), _TOP, x(tick), _BOTTOM)]
        parts += [_TEXT.format(x(tick), _BOTTOM + 16, "middle", format_count(tick))]
    for tick in up:
        parts += [_GRID.format(_LEFT, y(tick), _RIGHT, y(tick))]
        parts += [_TEXT.format(_LEFT - 6, y(tick) + 4, "end", f"{tick:.5g}")]
    colours = dict(zip(lines, palette(len(lines), dark=False), strict=False))
    for name, series in lines.items():
        points = list(zip(map(x, series["tokens"]), map(y, series["y"]), strict=True))
        parts.append(_LINE.format(" ".join(f"{a:.1f},{b:.1f}" for a, b in points), colours[name]))
        if len(points) <= 30:
            parts += [_DOT.format(*point, colours[name]) for point in points]
    legend = Markup().join(_KEY.format(colour, name) for name, colour in colours.items())
    return _SVG.format(title, _WIDTH, _HEIGHT, Markup().join(parts), legend)


def _ticks(low: float, high: float) -> list[float]:
    """Return about six round numbers that enclose the range."""
    rough = max(high - low, 0.01, abs(high) / 1000) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(first + 1, math.ceil(high / step)) + 1)]
