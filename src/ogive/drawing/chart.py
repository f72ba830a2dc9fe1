"""A small SVG chart: two linear axes and a few kinds of mark. Colours come from the page's style sheet."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ogive.drawing.text import text

WIDTH, HEIGHT = 360, 250
CHARACTER = 6.4  # a digit's width, in the chart's units

Span = tuple[float, float]


def span(*arrays: Any, margin: float = 0.04) -> Span:
    """A range that holds the finite values, and that is never empty."""
    values = np.concatenate([np.ravel(array) for array in arrays]).astype(np.float64)
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-13 * abs(high) + 1e-300:
        room = 0.05 * abs(high) if abs(high) > 1e-290 else 1.0
        return low - room, high + room
    return low - margin * (high - low), high + margin * (high - low)


def ticks(limits: Span, count: int, wording: Callable[[float], str] | None = None) -> dict[float, str]:
    """About `count` round values within the limits, with labels that tell them apart."""
    low, high = limits
    rough = (high - low) / count
    power = math.floor(math.log10(rough))
    step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= 0.8 * rough)
    values = [place * step for place in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
    last_digit, size = math.floor(math.log10(step) + 1e-9), max(abs(low), abs(high))
    digits = math.floor(math.log10(size)) - last_digit + 1
    is_plain = 1e-4 <= size < 1e7 or (size >= 1 and digits > 4)
    form = f",.{max(-last_digit, 0)}f" if is_plain else f".{max(digits, 1)}g"
    return {value: wording(value) if wording else format(value, form) for value in values}


class Chart:
    """Marks are drawn in the order given. `style` is a class of the style sheet."""

    def __init__(
        self,
        x: Span,
        y: Span,
        x_label: str = "",
        y_label: str = "",
        percent: str = "",
        x_ticks: dict[float, str] | None = None,
        width: int = WIDTH,
    ) -> None:
        """`percent` names the axes ("x", "y") that show shares. An axis with no label has no ticks."""
        self._x, self._y, self._labels = x, y, (x_label, y_label)
        wording = dict.fromkeys(percent, "{:.0%}".format)
        self._y_ticks = ticks(y, 5, wording.get("y")) if y_label else {}
        self._x_ticks = ticks(x, 5, wording.get("x")) if x_label else {}
        if sum(map(len, self._x_ticks.values())) > 34:
            self._x_ticks = ticks(x, 2, wording.get("x"))
        self._x_ticks, self.width = self._x_ticks if x_ticks is None else x_ticks, width
        self._left = 8 + CHARACTER * max(map(len, self._y_ticks.values()), default=0)
        self._right, self._top = width - 16, 24 if y_label else 6
        self._bottom = HEIGHT - (38 if x_label else 6)
        self._marks: list[str] = []

    def place(self, x: Any, y: Any) -> np.ndarray:
        """[n, 2] positions on the chart. What lies outside is drawn on the edge."""
        across = np.interp(x, self._x, (self._left, self._right))
        return np.column_stack([across, np.interp(y, self._y, (self._bottom, self._top))])

    def _path(self, path: str, style: str, tip: str = "") -> None:
        self._marks.append(f'<path class="{style}" d="{path}">{f"<title>{text(tip)}</title>" * bool(tip)}</path>')

    def line(self, x: Any, y: Any, style: str) -> None:
        """Broken wherever `y` is not finite."""
        is_finite = np.isfinite(y)
        follows = np.r_[False, is_finite[:-1]][is_finite]
        points = self.place(np.asarray(x)[is_finite], np.asarray(y)[is_finite])
        moves = (
            f"L{a:.1f} {b:.1f}" if on else f"M{a:.1f} {b:.1f}h0" for on, (a, b) in zip(follows, points, strict=True)
        )
        self._path("".join(moves), f"line {style}")

    def band(self, x: Any, low: Any, high: Any, style: str, tip: str = "") -> None:
        outline = np.vstack([self.place(x, low), self.place(x, high)[::-1]])
        self._path("M" + "L".join(f"{a:.1f} {b:.1f}" for a, b in outline) + "Z", style, tip)

    def fan(self, x: Any, quantiles: np.ndarray) -> None:
        """Draw a median within its 50% and 90% bands, from `quantiles` [points, 5] at `FAN_LEVELS`."""
        q05, q25, median, q75, q95 = quantiles.T
        self.band(x, q05, q95, "outer")
        self.band(x, q25, q75, "inner")
        self.line(x, median, "model")

    def bars(self, x: Any, low: Any, high: Any, style: str) -> None:
        """Upright lines."""
        ends = zip(self.place(x, low), self.place(x, high), strict=True)
        self._path("".join(f"M{a:.1f} {b:.1f}V{top:.1f}" for (a, b), (_, top) in ends), f"line {style}")

    def rules(self, x: Sequence[float], style: str) -> None:
        """Upright lines from the bottom to the top."""
        if len(x):
            self.bars(x, [self._y[0]] * len(x), [self._y[1]] * len(x), style)

    def dots(self, x: Any, y: Any, style: str, tips: Sequence[str] = ()) -> None:
        is_finite = np.isfinite(y)
        points = self.place(np.asarray(x)[is_finite], np.asarray(y)[is_finite])
        for at, (a, b) in enumerate(points):
            tip = f"<title>{text(tips[at])}</title>" if tips else ""
            self._marks.append(
                f'<circle class="{style}" cx="{a:.1f}" cy="{b:.1f}" r="{3 if tips else 2}">{tip}</circle>'
            )

    def write(self, left: float, baseline: float, words: str) -> None:
        """At a position on the chart."""
        self._marks.append(_text(left, baseline, words, "start", "name"))

    def svg(self, description: str) -> str:
        return (
            f'<svg viewBox="0 0 {self.width} {HEIGHT}" role="img" aria-label="{text(description)}">{self.marks()}</svg>'
        )

    def marks(self) -> str:
        """With the axes."""
        parts = []
        for value, label in self._y_ticks.items():
            height = self.place([0], [value])[0, 1]
            parts.append(f'<path class="grid" d="M{self._left:.1f} {height:.1f}H{self._right}"/>')
            parts.append(_text(self._left - 5, height + 4, label, "end"))
        for value, label in self._x_ticks.items():
            across, half = self.place([value], [0])[0, 0], CHARACTER * len(label) / 2
            parts.append(f'<path class="grid" d="M{across:.1f} {self._top}V{self._bottom + 3}"/>')
            parts.append(_text(min(across, self.width - half), self._bottom + 16, label, "middle"))
        x_label, y_label = self._labels
        parts += [_text((self._left + self._right) / 2, HEIGHT - 4, x_label, "middle"), _text(0, 12, y_label, "start")]
        return "".join([*parts, *self._marks])


def _text(x: float, y: float, words: str, anchor: str, style: str = "axis") -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text(words)}</text>' if words else ""
