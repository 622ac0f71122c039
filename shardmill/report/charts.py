"""Charts as self-contained SVG. ElementTree writes them, so text is always escaped.

Across, places are percentages of the width; down, they are pixels. So a chart fits any screen
while its labels keep their size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from shardmill.base.text import percent, visible
from shardmill.report.length_figures import LengthFigures
from shardmill.report.mixing import Mixing

_MARGIN, _LEFT, _RIGHT = 1, 12, 97
_INK, _MUTED, _GRID, _BLUE, _ORANGE = "#1c2430", "#5c6877", "#e4e8ee", "#3b6fd4", "#c2570c"
_CLASSES = "#4e79a7 #f28e2b #59a14f #e15759 #76b7b2 #edc948 #b07aa1 #ff9da7 #9c755f #bab0ac".split()  # noqa: SIM905
_ORDERED = "#440154 #482878 #3e4989 #31688e #26828e #1f9e89 #35b779 #6ece58 #b5de2b #fde725".split()  # noqa: SIM905


@dataclass(frozen=True)
class Chart:
    """A finished chart."""

    root: Element

    @property
    def svg(self) -> str:
        return tostring(self.root, encoding="unicode")


class _Canvas:
    """An SVG that is being drawn."""

    def __init__(self, title: str, height: int) -> None:
        size = {"width": "720", "height": str(height)}
        font = {"font-family": "system-ui, sans-serif", "font-size": "12"}
        self.root = Element(
            "svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img", **size, **font}
        )
        self.root.set("aria-label", title)
        self.box(0, 0, 100, height, "#fff")  # Prefect's page may be dark
        self.text(_MARGIN, 22, title, colour=_INK).set("font-weight", "600")

    def box(self, x: float, y: float, w: float, h: float, fill: str, tip: str = "") -> None:
        place = {"x": f"{x:.2f}%", "y": f"{y:.1f}", "width": f"{w:.2f}%", "height": f"{h:.1f}"}
        box = SubElement(self.root, "rect", place, fill=fill)
        if tip:
            SubElement(box, "title").text = tip

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", colour: str = _MUTED
    ) -> Element:
        place = {"x": f"{x:.2f}%", "y": f"{y:.1f}", "text-anchor": anchor}
        element = SubElement(self.root, "text", place, fill=colour)
        element.text = text
        return element

    def columns(self, values: Sequence[int], tips: Sequence[str], top: int, bottom: int) -> None:
        """Draw a column for each value, over a grid."""
        peak = max(1, *values)
        for tick in _ticks(peak, 4):
            y = bottom - (bottom - top) * tick / peak
            self.box(_LEFT, y, _RIGHT - _LEFT, 1, _GRID)
            self.text(_LEFT - 1, y + 4, _short(tick), "end")
        step = (_RIGHT - _LEFT) / len(values)
        for place, (value, tip) in enumerate(zip(values, tips, strict=True)):
            if value:
                x, height = _LEFT + (place + 0.05) * step, max(1, (bottom - top) * value / peak)
                self.box(x, bottom - height, step * 0.9, height, _BLUE, tip)

    def finish(self) -> Chart:
        return Chart(self.root)


def bar_chart(title: str, bars: Sequence[tuple[str, float, str]]) -> Chart:
    """Draw a bar under each name, given each name, value and caption."""
    canvas = _Canvas(title, 40 + 28 * len(bars))
    peak = max(value for _, value, _ in bars) or 1
    for place, (name, value, caption) in enumerate(bars):
        y, width = 46 + 28 * place, (_RIGHT - _MARGIN) * value / peak
        canvas.text(_MARGIN, y, visible(name, 36), colour=_INK)
        canvas.text(_RIGHT, y, caption, "end")
        canvas.box(_MARGIN, y + 4, max(0.2, width), 8, _BLUE, visible(name))
    return canvas.finish()


def rank_chart(title: str, counts: Sequence[tuple[str, int]]) -> Chart:
    """Draw more classes than there is room to name. They come commonest first."""
    canvas = _Canvas(title, 226)
    tips = [f"{visible(name)}: {count:,}" for name, count in counts]
    canvas.columns([count for _, count in counts], tips, 42, 180)
    for y, which, (name, count) in ((198, "Commonest", counts[0]), (215, "Rarest", counts[-1])):
        canvas.text(_MARGIN, y, f"{which}, with {count:,}: {visible(name, 28)}")
    return canvas.finish()


def length_chart(title: str, lengths: LengthFigures) -> Chart:
    """Draw a histogram of lengths, with the percentiles and the bucket edges."""
    width, last = lengths.bin_width, len(lengths.bins) - 1
    span = width * (last + 1)
    has_tail = lengths.longest >= span
    canvas = _Canvas(title, 276 if has_tail else 258)

    def x_of(length: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (min(length, span - 1) + 0.5) / span

    tips = [
        f"{i * width:,} to {lengths.longest if i == last else (i + 1) * width - 1:,}: {rows:,} rows"
        for i, rows in enumerate(lengths.bins)
    ]
    canvas.columns(lengths.bins, tips, 58, 208)
    for tick in _ticks(span - 1, 6):
        canvas.text(x_of(tick), 224, _short(tick), "middle")
    canvas.text(_LEFT - 1, 246, "edges", "end")
    for edge in lengths.edges:
        canvas.box(x_of(edge) - 0.1, 236, 0.2, 12, _INK, f"bucket edge {edge:,}")
    free = 0.0
    for rank, length in lengths.percentiles.items():
        canvas.box(x_of(length) - 0.1, 50, 0.25, 158, _ORANGE, f"p{rank}: {length:,}")
        if x_of(length) >= free:
            canvas.text(x_of(length), 45, f"p{rank}", "middle", _ORANGE)
            free = x_of(length) + 8
    if has_tail:
        canvas.text(
            _RIGHT, 268, f"The last bar spans {last * width:,} to {lengths.longest:,}", "end"
        )
    return canvas.finish()


def mixing_chart(title: str, mixing: Mixing) -> Chart:
    """Draw a stacked column for each stretch of stored rows: level bands mean well mixed."""
    canvas, top, bottom = _Canvas(title, 208 + 16 * math.ceil(len(mixing.groups) / 3)), 38, 178
    colours = _ORDERED if mixing.column is None else _CLASSES
    step = (_RIGHT - _LEFT) / len(mixing.stretches)
    generation = mixing.stretches[0].generation
    for place, stretch in enumerate(mixing.stretches):
        x, y = _LEFT + place * step, float(bottom)
        for name, count, colour in zip(mixing.groups, stretch.counts, colours, strict=False):
            if count:
                share = count / sum(stretch.counts)
                y -= (height := (bottom - top) * share)
                tip = f"from row {stretch.start:,}, {visible(name)}: {percent(share)}"
                canvas.box(x + 0.04 * step, y, 0.92 * step, height, colour, tip)
        if stretch.generation != generation:
            canvas.box(x - 0.2, top - 6, 0.4, bottom - top + 12, _INK, "a new generation")
            generation = stretch.generation
    for place, (name, colour) in enumerate(zip(mixing.groups, colours, strict=False)):
        x, y = _MARGIN + 33 * (place % 3), 204 + 16 * (place // 3)
        canvas.box(x, y, 2, 10, colour, visible(name))
        canvas.text(x + 3, y + 9, visible(name, 14))
    canvas.text(_LEFT - 1, top + 8, "100%", "end")
    canvas.text(_LEFT - 1, bottom, "0", "end")
    canvas.text(_LEFT, bottom + 16, "first stored rows")
    canvas.text(_RIGHT, bottom + 16, "last stored rows", "end")
    return canvas.finish()


def stacked(charts: Sequence[Chart]) -> Chart:
    """Join charts into one, each below the last."""
    root, top = Element("svg", charts[0].root.attrib), 0
    for chart in charts:
        SubElement(root, "svg", chart.root.attrib, y=str(top)).extend(chart.root)
        top += int(chart.root.attrib["height"])
    root.set("height", str(top))
    return Chart(root)


def _ticks(peak: int, most: int) -> range:
    power = 10 ** max(0, math.floor(math.log10(max(1, peak) / most)))
    return range(0, peak + 1, next(power * n for n in (1, 2, 5, 10) if power * n * most >= peak))


def _short(number: int) -> str:
    for suffix, factor in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= factor:
            return f"{number / factor:g}{suffix}"
    return str(number)
