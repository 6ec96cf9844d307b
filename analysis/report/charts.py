"""The two kinds of figure: lines, and bars."""

import functools
import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from scalemark.analysis.statistics import Estimate
from scalemark.errors import one_line
from scalemark.importers.text import without_controls

MAX_LINES, MAX_BARS = 12, 16
STYLE: dict[Any, Any] = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], "0.15"),
    "axes.axisbelow": True,
    "axes.edgecolor": "0.8",
    "axes.grid": True,
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.solid_capstyle": "round",
    "patch.edgecolor": "white",
    "patch.force_edgecolor": True,
    "font.family": "DejaVu Sans",  # it comes with matplotlib, so figures are the same everywhere
    "font.size": 9.5,
    "grid.color": "0.9",
    "text.parse_math": False,  # a $ in a name stays a $
    "text.hinting": "no_hinting",  # or text is narrower when it is laid out than in the SVG
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.06,
    "svg.hashsalt": "scalemark",
}
# Six of Okabe and Ito's colour-blind-safe colours, and a different marker for each of twelve lines.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
_MARKERS = "osD^vPX<>p*h"
_WIDTH, _NARROW = 10.4, 4.8  # inches
_DPI = 130
_MAX_REACH = 1.5  # of an axis beyond a point, to show its interval


@dataclass(frozen=True)
class Bar:
    label: str
    length: Estimate
    text: str
    hatched: bool = False  # marks a published or imported figure


class Lines:
    """Panels that share their lines, their horizontal axis and one legend."""

    def __init__(self, title: str, labels: Sequence[str], axis: str, panels: Sequence[str]) -> None:
        self._labels = [_wrapped(label, 130) for label in labels]
        columns_that_fit = 140 // (max(map(len, self._labels), default=0) + 10)
        self._columns = max(1, min(4, columns_that_fit, (len(labels) + 3) // 2))  # of the legend
        rows, columns = (len(panels) + 1) // 2, min(2, len(panels))
        legend_rows = sum(label.count("\n") + 1 for label in self._labels) / self._columns
        height = 1 + (2.8 if rows > 1 else 3.4) * rows + 0.21 * legend_rows
        self.figure = Figure(figsize=(_WIDTH, height), layout="constrained")
        self.figure.suptitle(_wrapped(title, 105), x=0.005, ha="left", fontweight="bold")
        self.panels: list[Axes] = list(self.figure.subplots(rows, columns, squeeze=False).flat)
        if len(self.panels) > len(panels):
            self.panels.pop().remove()
        self._entries: dict[str, Line2D] = {}
        for panel, name in zip(self.panels, panels, strict=True):
            panel.set(xlabel=axis, ylabel=name)
            panel.yaxis.set_major_formatter(FuncFormatter(_tick))

    def style(self, line: int) -> dict[str, Any]:
        hollow = {"markerfacecolor": "white", "linestyle": "-."} if line >= len(_COLOURS) else {}
        colour = _COLOURS[line % len(_COLOURS)]
        return {"color": colour, "marker": _MARKERS[line], "markeredgecolor": colour, "markersize": 5.5, **hollow}

    def draw(self, panel: int, line: int, points: Sequence[tuple[int, Estimate | None]]) -> None:
        known = [(x, y) for x, y in points if y is not None]
        axes, style = self.panels[panel], self.style(line)
        axes.plot([x for x, _ in known], [y.value for _, y in known], zorder=3, **style)
        intervals = [(x, y.value, y.low, y.high) for x, y in known if y.low is not None and y.high is not None]
        if intervals:
            bars = [[(x, max(0, low)), (x, high)] for x, _, low, high in intervals]
            axes.add_collection(LineCollection(bars, color=style["color"], linewidth=1.2), autolim=False)
            # A very wide interval runs off the panel, or it would flatten every line.
            for x, value, low, high in intervals:
                axes.update_datalim([(x, max(low, value / _MAX_REACH)), (x, min(high, value * _MAX_REACH))])
            self.legend_entry("95% interval", marker="|", markersize=10, linestyle="")

    def ideal(self, panel: int, points: Sequence[tuple[int, float]], colour: str = "0.35") -> None:
        self.panels[panel].plot(*zip(*points, strict=True), color=colour, linestyle=":", linewidth=1.2)
        self.legend_entry("ideal", linestyle=":")

    def legend_entry(self, label: str, **style: Any) -> None:
        self._entries[label] = Line2D([], [], color="0.35", **style)

    def finish(
        self,
        ticks: Sequence[int] | None,
        *,
        logarithmic: Sequence[int] = (),
        zoomed: Sequence[int] = (),
        base_2: Sequence[int] = (),
    ) -> Figure:
        """ticks: the counts on the x axis, or None if it is a rate. The others list panels by their kind of y axis."""
        for number, panel in enumerate(self.panels):
            if ticks is None:
                panel.set_xlim(0, 1.08 * panel.dataLim.x1)
                panel.xaxis.set_major_formatter(FuncFormatter(_tick))
            else:
                _count_axis(panel, ticks)
            low, high = panel.dataLim.intervaly
            if number in logarithmic and high >= 4 * low > 0:
                panel.set_yscale("log")
                decades = LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,))
                panel.yaxis.set_major_locator(LogLocator(base=2) if number in base_2 else decades)
                panel.yaxis.set_minor_locator(NullLocator())
                panel.yaxis.set_major_formatter(FuncFormatter(_tick))
            elif number in zoomed:
                panel.set_ylim(max(0, min(low - 0.2 * (high - low), 0.8 * high)), high * 1.03)
            else:
                panel.set_ylim(0, high * 1.08 if high > 0 else 1)
        lines = [Line2D([], [], **self.style(number)) for number in range(len(self._labels))]
        # A label that starts with an underscore would be dropped.
        labels = [" " + label for label in (*self._labels, *self._entries)]
        handles = [*lines, *self._entries.values()]
        self.figure.legend(
            handles, labels, loc="outside lower left", ncols=self._columns, frameon=False, handlelength=3
        )
        return self.figure


def bars(axis: str, panels: Sequence[tuple[str, Sequence[Bar]]], *, narrow: bool = False) -> Figure:
    """Each panel is a title and its horizontal bars. A narrow figure can be read on a phone."""
    cut = f" (the first {MAX_BARS})"
    titles = [
        _wrapped(title + cut if len(group) > MAX_BARS else title, 50 if narrow else 115) for title, group in panels
    ]
    shown = [group[:MAX_BARS] for _, group in panels]
    names = [[_wrapped(bar.label, 24 if narrow else 52) for bar in group] for group in shown]
    bar_heights = [0.12 + 0.17 * max(name.count("\n") + 1 for name in group) for group in names]
    heights = [
        0.85 + 0.18 * title.count("\n") + bar_height * len(group)
        for title, bar_height, group in zip(titles, bar_heights, shown, strict=True)
    ]
    figure = Figure(figsize=(_NARROW if narrow else _WIDTH, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(panels), height_ratios=heights, squeeze=False).flat
    for part, title, group, labels in zip(parts, titles, shown, names, strict=True):
        part.suptitle(title, x=0.005, ha="left", fontweight="bold", fontsize=10)
        axes = part.subplots()
        rows = list(range(len(group)))
        axes.barh(rows, [bar.length.value for bar in group], height=0.7, color=_COLOURS[0])
        axes.yaxis.grid(False)
        # A very wide interval is cut short, or it would shrink every bar.
        ends = [min(bar.length.high or bar.length.value, _MAX_REACH * bar.length.value) for bar in group]
        longest = max(ends)
        for row, bar, end, patch in zip(rows, group, ends, axes.patches, strict=False):
            if bar.hatched:
                patch.set(facecolor=_COLOURS[1], hatch="//", edgecolor="white")
            if bar.length.low is not None and bar.length.high is not None:
                axes.hlines(row, max(0, bar.length.low), end, color="black", linewidth=1.5)
            axes.text(end + longest * 0.012, row, bar.text, va="center")
        axes.set_yticks(rows, labels)
        axes.set(
            xlim=(0, longest * (1.1 + (0.035 if narrow else 0.013) * max(len(bar.text) for bar in group))),
            xlabel=axis,
            ylim=(len(group) - 0.5, -0.5),
        )
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
        if narrow:
            axes.locator_params(axis="x", nbins=4)
    return figure


def files(figure: Figure) -> dict[str, bytes]:
    """The figure's PNG and SVG, by extension."""
    png, svg = io.BytesIO(), io.BytesIO()
    # Text is measured once for each canvas and resolution, so the layout and the PNG share both.
    FigureCanvasAgg(figure)
    figure.set_dpi(_DPI)
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)  # keep this layout, so that each savefig draws only once
    figure.savefig(png, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return {"png": png.getvalue(), "svg": svg.getvalue()}


def _count_axis(panel: Axes, ticks: Sequence[int]) -> None:
    if len(ticks) > 10:  # too many to label: keep the powers of two, or else about six
        ticks = [n for n in ticks if math.log2(n).is_integer()] or ticks[:: len(ticks) // 6]
    panel.set_xscale("log", base=2)
    panel.set_xticks(ticks, [f"{n:,}" for n in ticks])
    panel.xaxis.set_minor_locator(NullLocator())


def _tick(value: float, _: object) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"


@functools.cache
def _drawable(letter: str) -> bool:
    """Characters that the font lacks would all be drawn as the same box, so their code point is written instead."""
    return letter.isprintable() and bool(get_font(findfont(STYLE["font.family"])).get_char_index(ord(letter)))


def _wrapped(text: str, width: int) -> str:
    plain = without_controls(one_line(text, 3 * width))
    letters = (letter if _drawable(letter) else f"\\u{ord(letter):04x}" for letter in plain)
    return textwrap.fill("".join(letters), width)
