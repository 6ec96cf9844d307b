"""The two kinds of figure: lines, and bars."""

import functools
import io
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from scalemark.analysis.statistics import Estimate
from scalemark.errors import one_line
from scalemark.importers.text import without_controls

MAX_LINES, MAX_BARS = 12, 16
# DejaVu Sans comes with matplotlib, so figures are the same everywhere. The others only fill its gaps, if installed.
_CJK_FONTS = {"Noto Sans CJK JP", "Droid Sans Fallback", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei"}
_FONTS = ["DejaVu Sans", *sorted(_CJK_FONTS & {font.name for font in fontManager.ttflist})]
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
    "font.family": _FONTS,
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
_PHONE = 4.0  # inches, so that text is nearly its full size on a screen of 390 pixels
_DPI = 130
_LETTER = 0.08  # inches, the width of a digit
_MAX_REACH = 1.5  # of an axis beyond a point, to show its interval


@dataclass(frozen=True)
class Bar:
    label: str
    length: Estimate
    text: str
    hatched: bool = False  # marks a published or imported figure


class _Adaptable(Figure):
    """A wide figure that can rearrange itself, with whatever its caller has drawn on it since."""

    fit_phone: Callable[[], None] | None = None


class Lines:
    """Panels that share their lines, their horizontal axis and one legend."""

    def __init__(self, title: str, labels: Sequence[str], axis: str, panels: Sequence[str]) -> None:
        self._labels = [_wrapped(label, 130) for label in labels]
        columns_that_fit = 140 // (max(map(len, self._labels), default=0) + 10)
        self._columns = max(1, min(4, columns_that_fit, (len(labels) + 3) // 2))  # of the legend
        rows, columns = (len(panels) + 1) // 2, min(2, len(panels))
        legend_rows = sum(label.count("\n") + 1 for label in self._labels) / self._columns
        height = 1 + (2.8 if rows > 1 else 3.4) * rows + 0.21 * legend_rows
        self.figure = _Adaptable(figsize=(_WIDTH, height), layout="constrained")
        self._title, self._names = title, labels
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
        self.figure.fit_phone = functools.partial(self._fit_phone, handles, ticks)
        return self.figure

    def _fit_phone(self, handles: Sequence[Line2D], ticks: Sequence[int] | None) -> None:
        """One panel above another, and a legend of one column."""
        title = _wrapped(self._title, 38, 315)
        labels = [" " + _wrapped(label, 42, 390).replace("\n", "\n ") for label in (*self._names, *self._entries)]
        lines = sum(text.count("\n") + 1 for text in (title, *labels))
        self.figure.set_size_inches(_PHONE, 0.3 + 2.2 * len(self.panels) + 0.21 * lines)
        self.figure.suptitle(title, x=0.005, ha="left", fontweight="bold", fontsize=10)
        grid = self.figure.add_gridspec(len(self.panels), 1)
        for row, panel in enumerate(self.panels):
            panel.set_subplotspec(grid[row])
            panel.set(xlabel=_wrapped(panel.get_xlabel(), 38), ylabel=_wrapped(panel.get_ylabel(), 24))
            if ticks is None:
                panel.locator_params(axis="x", nbins=4)
            elif sum(len(label.get_text()) + 1 for label in panel.get_xticklabels()) > 32:
                panel.tick_params(axis="x", labelrotation=90)
        self.figure.legends.clear()
        self.figure.legend(handles, labels, loc="outside lower left", frameon=False, handlelength=3)


def bars(axis: str, panels: Sequence[tuple[str, Sequence[Bar]]], *, narrow: bool = False) -> Figure:
    """Each panel is a title and its horizontal bars. A narrow figure fits beside text."""
    figure = _Adaptable(layout="constrained")
    grid = figure.add_gridspec(len(panels), 1)
    parts = [figure.add_subfigure(grid[row]) for row in range(len(panels))]
    drawn = [_draw_bars(part.subplots(), group[:MAX_BARS]) for part, (_, group) in zip(parts, panels, strict=True)]

    def arrange(width: float, title_letters: int, label_letters: int) -> None:
        heights = []
        for part, (axes, longest), (title, group) in zip(parts, drawn, panels, strict=True):
            title = _wrapped(title + (f" (the first {MAX_BARS})" if group[MAX_BARS:] else ""), title_letters, 345)
            part.suptitle(title, x=0.005, ha="left", fontweight="bold", fontsize=10)
            labels = [_wrapped(bar.label, label_letters, 156) for bar in group[:MAX_BARS]]
            axes.set_yticks(range(len(labels)), labels)
            # Leave room inside the frame for the text at the end of the longest bar.
            room = width - 0.3 - _LETTER * max(len(line) for label in labels for line in label.split("\n"))
            texts = [textwrap.fill(bar.text, max(8, int(0.55 * room / _LETTER))) for bar in group[:MAX_BARS]]
            for artist, text in zip(axes.texts, texts, strict=False):
                artist.set_text(text)
            needed = 0.1 + _LETTER * max(len(line) for text in texts for line in text.split("\n"))
            axes.set(xlim=(0, longest / max(0.2, 1 - needed / room)), xlabel=_wrapped(axis, int(room / _LETTER)))
            axes.locator_params(axis="x", nbins=8 if width > _NARROW else 3)
            bar_height = 0.12 + 0.17 * max(text.count("\n") + 1 for text in (*labels, *texts))
            heights.append((0.85 if axis else 0.65) + 0.18 * title.count("\n") + bar_height * len(labels))
        grid.set_height_ratios(heights)
        figure.set_size_inches(width, sum(heights))

    arrange(*((_NARROW, 50, 24) if narrow else (_WIDTH, 115, 52)))
    figure.fit_phone = functools.partial(arrange, _PHONE, 40, 18)
    return figure


def _draw_bars(axes: Axes, group: Sequence[Bar]) -> tuple[Axes, float]:
    """Also returns how far the bars and their intervals reach."""
    rows = range(len(group))
    axes.barh(rows, [bar.length.value for bar in group], height=0.7, color=_COLOURS[0])
    axes.yaxis.grid(False)
    # A very wide interval ends in an arrow, or it would shrink every bar.
    ends = [min(bar.length.high or bar.length.value, _MAX_REACH * bar.length.value) for bar in group]
    for row, bar, end, patch in zip(rows, group, ends, axes.patches, strict=False):
        if bar.hatched:
            patch.set(facecolor=_COLOURS[1], hatch="//", edgecolor="white")
        if bar.length.low is not None and bar.length.high is not None:
            axes.hlines(row, max(0, bar.length.low), end, color="black", linewidth=1.5)
            if bar.length.high > end:
                axes.plot(end, row, marker=">", markersize=5, color="black")
        axes.annotate(bar.text, (end, row), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_ylim(len(group) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    return axes, max(ends)


def files(figure: Figure) -> dict[str, bytes]:
    """The figure's PNG and SVG, by extension."""
    svg, png = as_svg(figure), io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
    return {"png": png.getvalue(), "svg": svg}


def as_svg(figure: Figure) -> bytes:
    # Text is measured once for each canvas and resolution, so the layout and a later PNG share both.
    FigureCanvasAgg(figure)
    figure.set_dpi(_DPI)
    return _svg(figure)


def page_images(name: str, figure: Figure, svg: bytes) -> dict[str, bytes]:
    """A chart's SVG, and its SVG for a phone, by the names that the page looks up. It rearranges the figure."""
    if not isinstance(figure, _Adaptable) or not figure.fit_phone:
        return {name: svg}
    figure.fit_phone()
    figure.set_layout_engine("constrained")
    return {name: svg, f"{name}-phone": _svg(figure)}


def _svg(figure: Figure) -> bytes:
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)  # keep this layout, so that each savefig draws only once
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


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
    """Characters that the fonts lack would all be drawn as the same box, so their code point is written instead."""
    return letter.isprintable() and any(get_font(findfont(font)).get_char_index(ord(letter)) for font in _FONTS)


def _wrapped(text: str, width: int, most: int | None = None) -> str:
    plain = without_controls(one_line(text, most or 3 * width))
    letters = (letter if _drawable(letter) else f"\\u{ord(letter):04x}" for letter in plain)
    return textwrap.fill("".join(letters), width)
