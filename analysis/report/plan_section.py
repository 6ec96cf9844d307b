"""The plan of a job: the recommendation, a chart of time against cost, and every option."""

from typing import Any

from matplotlib.axes import Axes

from scalemark.analysis import grouping
from scalemark.analysis.plan import text
from scalemark.analysis.plan.caveats import caveats
from scalemark.analysis.plan.options import Option, Plan
from scalemark.analysis.plan.speeds import ends
from scalemark.analysis.report import charts
from scalemark.analysis.report.document import Block, Chart, Section, Table, truncated

_MAX_LINES = 6  # later lines have hollow markers, which here mean a projection
_MAX_TICKS = 7
# Round lengths of time, in hours.
_TICKS = [n / 3600 for n in (1, 3, 10, 30)] + [n / 60 for n in (1, 2, 5, 10, 20, 30)] + [1, 2, 3, 6, 12, 24, 48]
_TICKS += [24 * days for days in (4, 7, 14, 30, 60, 100, 200, 365, 1000, 3650, 10_000, 36_500)]


def plan_of_job(plan: Plan) -> Section:
    answer = text.answer(plan)
    caption, header, rows = text.table(plan)
    blocks: list[Block] = [text.question(plan), *answer, *_chart(plan)]
    blocks += truncated([Table(caption, header, rows)], "plan.csv")
    blocks.append(" ".join(caveats(plan)))
    records = [text.record(option) | {"recommended": option is plan.recommended} for option in plan.options]
    return Section("Plan", blocks, findings=[f"{text.question(plan)} {answer[0]}"], csv={"plan": records})


def _chart(plan: Plan) -> list[Block]:
    """A line for each card or quote. Without prices, GPU-hours stand in for cost."""
    options = [option for option in plan.useful if option.cost] or plan.useful
    if len(options) < 2:
        return []
    marked = plan.recommended or plan.nearest
    lines = grouping.grouped(options, lambda option: (option.device, option.offer))
    lines.sort(
        key=lambda line: min((each is not marked, each.meets == "no", each.cost_or_gpu_hours.value) for each in line)
    )
    omitted, lines = len(lines) - _MAX_LINES, lines[:_MAX_LINES]
    spent = text.cost_heading(plan) if options[0].cost else plan.device_hours
    title = f"{spent} against time: lower left is better. The numbers count {'ranks' if plan.on_cpu else 'GPUs'}."
    chart = charts.Lines(title, [text.seller(plan, line[0]) for line in lines], "Time to train", [spent])
    (axes,) = chart.panels
    for number, line in enumerate(lines):
        _draw(chart, number, line)
    if marked in options:
        ring: dict[str, Any] = {"marker": "o", "markersize": 15, "markerfacecolor": "none", "linestyle": ""}
        axes.plot(marked.hours.value, marked.cost_or_gpu_hours.value, color="0.15", zorder=4, **ring)
        chart.legend_entry("recommended" if plan.recommended else "nearest", **ring)
    if deadline := plan.job.deadline_hours:
        axes.axvline(deadline, color="0.35", linestyle=":", linewidth=1.4)
        chart.legend_entry(f"deadline, {text.hours_text(deadline)}", linestyle=":")
    if budget := plan.job.budget:
        axes.axhline(budget, color="0.35", linestyle="-.", linewidth=1)
        axes.update_datalim([(options[0].hours.value, budget)])
        chart.legend_entry("budget", linestyle="-.", linewidth=1)
    axes.margins(y=0.12)  # room for the counts under the lowest points
    figure = chart.finish([1], logarithmic=(0,), zoomed=(0,))
    shown = [end for line in lines for option in line for end in ends(option.hours)]
    _time_axis(axes, [*shown, deadline] if deadline else shown)
    rest = [f"The chart has the best {_MAX_LINES} lines, and leaves out {omitted:,}."] if omitted > 0 else []
    if budget and any(option.is_share for line in lines for option in line):
        rest.append("A purchase or commitment is drawn at the job's share, but the budget must cover all of it.")
    return [Chart("plan", title, figure), *rest]


def _draw(chart: charts.Lines, number: int, line: list[Option]) -> None:
    (axes,), style = chart.panels, chart.style(number)
    measured = [option for option in line if option.speed.measured]

    def plot(options: list[Option], **changes: Any) -> None:
        axes.plot([o.hours.value for o in options], [o.cost_or_gpu_hours.value for o in options], **(style | changes))

    plot(measured, zorder=3)
    if projected := line[len(measured) :]:
        dashed = {"linestyle": "--", "markerfacecolor": "white", "linewidth": 1}
        plot([*measured[-1:], *projected], **dashed)
        chart.legend_entry("projected", marker="o", **dashed)
    for option in line:
        hours, spent = option.hours, option.cost_or_gpu_hours
        if hours.low != hours.high:  # a slower job costs more, so the range is a diagonal
            band: dict[str, Any] = {"linewidth": 5, "alpha": 0.25}
            axes.plot(ends(hours), ends(spent), color=style["color"], **band)
            chart.legend_entry("range", **band)
        place: dict[str, Any] = {"xytext": (5, -13), "textcoords": "offset points"}
        axes.annotate(f"{option.gpus:,}", (hours.value, spent.value), color=style["color"], fontsize=8.5, **place)


def _time_axis(axes: Axes, hours: list[float]) -> None:
    low, high = min(hours) / 1.3, max(hours) * 1.3
    ticks = [tick for tick in _TICKS if low <= tick <= high]
    ticks = ticks[:: 1 + (len(ticks) - 1) // _MAX_TICKS] if len(ticks) > 1 else sorted({min(hours), max(hours)})
    axes.set_xticks(ticks, list(map(text.hours_text, ticks)))
    axes.set_xlim(low, high)
