"""Throughput and efficiency against the number of GPUs."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable

import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from scalemark.analysis.labels import distinguish
from scalemark.analysis.scaling import Curve, Point

STYLE = {**seaborn.axes_style("whitegrid"), "text.parse_math": False}  # a $ in a name stays a $


def throughput(curves: list[Curve]) -> Figure:
    figure, axes, colours = _chart(curves, "Throughput", lambda point: point.total_ips.value)
    for curve, colour in zip(curves, colours, strict=True):
        for point in curve.points:
            speed = point.total_ips
            if speed.low is not None and speed.high is not None:
                axes.vlines(point.gpus, speed.low, speed.high, color=colour)
    repeated = any(len(point.runs) > 1 for curve in curves for point in curve.points)
    axes.set_ylabel("images/s" + (" (bars: 95% interval)" if repeated else ""))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    return figure


def efficiency(curves: list[Curve]) -> Figure:
    figure, axes, _ = _chart(curves, "Scaling efficiency", lambda point: point.efficiency)
    axes.axhline(100, color="0.4", linestyle="--", linewidth=1, zorder=1)
    axes.set_ylabel("% of ideal, from each line's smallest count")
    axes.set_ylim(0, max(110, axes.get_ylim()[1]))
    return figure


def _chart(
    curves: list[Curve], title: str, height: Callable[[Point], float]
) -> tuple[Figure, Axes, list[tuple[float, float, float]]]:
    caption, labels = distinguish([curve.conditions for curve in curves])
    figure = Figure(figsize=(8, 4.6 + 0.25 * len(curves)), layout="constrained")
    axes = figure.subplots()
    colours = seaborn.color_palette("colorblind", len(curves))
    for curve, label, colour, marker in zip(curves, labels, colours, itertools.cycle("osD^vPX"), strict=False):
        seaborn.lineplot(
            x=[point.gpus for point in curve.points],
            y=[height(point) for point in curve.points],
            estimator=None,
            color=colour,
            marker=marker,
            linestyle="-" if len(curve.points) == len(curve.counts) else "",  # several machines: no one line
            label=textwrap.fill(f"{label} ({curve.mode})" if label else f"{curve.mode} scaling", 100),
            legend=False,
            ax=axes,
        )
    counts = sorted({count for curve in curves for count in curve.counts})
    on_cpu = {curve.conditions.get("gpu") == "cpu" for curve in curves}
    axes.set_xscale("log", base=2)
    axes.set_xticks(counts, map(str, counts))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("CPU ranks" if on_cpu == {True} else "GPUs or CPU ranks" if True in on_cpu else "GPUs")
    axes.set_title("\n".join([title, *textwrap.wrap(caption, 85)]), loc="left")
    figure.legend(loc="outside lower left", frameon=False)
    return figure, axes, colours
