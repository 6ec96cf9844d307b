"""Weak and strong scaling."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from scalemark.analysis import grouping, identity, labels, tables
from scalemark.analysis.formats import brief, percent, times
from scalemark.analysis.report import charts
from scalemark.analysis.report.document import Chart, Section, Study, Table, filter_advice, truncated
from scalemark.analysis.report.remarks import caveat, scope
from scalemark.analysis.scaling import Curve, Mode, Point
from scalemark.terminal import rate

_MEANING: dict[Mode, str] = {
    "weak": "Each GPU keeps its batch, so ideally the step time stays flat and throughput grows with the count.",
    "strong": "The total batch is fixed and divided among the GPUs, so ideally the step time falls with the count.",
}
_MAX_FIGURES = 2
_STEP, _RATE, _SPEEDUP, _EFFICIENCY = range(4)  # a figure's panels


@dataclass(frozen=True, eq=False)
class Line:
    """One plot line of a curve, in order of GPU count."""

    curve: Curve
    points: list[Point]

    @property
    def base(self) -> Point:
        return self.points[0]

    @property
    def last(self) -> Point:
        return self.points[-1]

    @property
    def source(self) -> str:
        return self.base.first.source


def scaling(study: Study, mode: Mode) -> Section:
    section = Section(f"{mode.capitalize()} scaling")
    groups = line_groups(study, mode)
    if not groups:
        return section
    section.blocks.append(f"{_MEANING[mode]} Speedup and efficiency are measured from each line's smallest count.")
    # Draw the largest group of each source and unit, then the next largest while there is room.
    sources = [(group[0].source, group[0].base.unit.noun) for group in groups]
    leads = sorted(map(sources.index, set(sources)))
    others = [index for index in range(len(groups)) if index not in leads]
    chosen = [groups[index] for index in [*leads, *others][: max(len(leads), _MAX_FIGURES)]]
    for number, group in enumerate(chosen, 1):
        drawn = group[: charts.MAX_LINES]
        caption, names = line_names(drawn)
        title = f"{section.title}: {caption}" if caption else section.title
        section.blocks.append(Chart(f"{mode}-scaling-{number}", title, _figure(title, names, drawn, mode)))
    points = [[point for line in group for point in line.points] for group in groups]
    if undrawn := [line for group in groups for line in group[charts.MAX_LINES if group in chosen else 0 :]]:
        advice = filter_advice(undrawn[0].points, [point for own in points for point in own], "draw the next of them")
        section.blocks.append(f"{len(undrawn):,} more lines are not drawn.{advice}")
    section.blocks += truncated([_table(group) for group in groups], "scaling.csv", points=points)
    (section.findings if mode == "weak" else section.asides).append(_finding(groups[0], mode))
    other_unit = [group for group in groups if group[0].base.unit.noun != groups[0][0].base.unit.noun]
    section.asides += [_finding(group, mode) for group in other_unit[:1]]
    return section


def line_groups(study: Study, mode: Mode) -> list[list[Line]]:
    """Lines that are drawn together: those of one model or, if there are too many, of one workload."""
    lines = [Line(curve, points) for curve in study.curves if curve.mode == mode for points in curve.lines()]
    lines = [line for line in lines if line.last.gpus > line.base.gpus]
    broad = ("model", "phase", "source", "window")
    work = (*broad, *identity.MAIN_KEYS, "dataset", "global_batch", "table.recipe")
    for keys in (broad, work, (*work, "batch")):
        groups = defaultdict(list)
        for line in lines:
            groups[json.dumps([line.base.on_cpu, line.base.unit.noun, *map(line.curve.conditions.get, keys)])].append(
                line
            )
        if all(len(group) <= (charts.MAX_LINES if keys is work else 6) for group in groups.values()):
            break
    ordered = [sorted(group, key=lambda line: -line.base.speed.value / line.base.gpus) for group in groups.values()]

    decided = set(study.decision.chosen.points if study.decision else [])

    def priority(group: list[Line]) -> tuple[bool, bool, bool, int]:
        points = [point for line in group for point in line.points]
        return not points[0].measured, points[0].short, decided.isdisjoint(points), -len(points)

    return sorted(ordered, key=priority)


def line_names(lines: Sequence[Line]) -> tuple[str, list[str]]:
    """A caption and a name for each line. Lines with the same name also get their machine."""
    groups = labels.with_typed_models([line.curve.conditions for line in lines], [line.last.first for line in lines])
    caption, names = labels.distinguish(groups)
    return caption, [
        labels.joined([name, labels.place(line.last.first)], " ") if names.count(name) > 1 else name
        for name, line in zip(names, lines, strict=True)
    ]


def axis_name(lines: Sequence[Line]) -> str:
    on_cpu = [line.base.on_cpu for line in lines]
    return "CPU ranks" if all(on_cpu) else "GPUs or CPU ranks" if any(on_cpu) else "GPUs"


def _step_title(lines: Sequence[Line]) -> str:
    """Step time is the global batch over the rate, which is a real time only if the rate is samples over wall time."""
    wall_time = all(line.curve.conditions["method"] == "window" for line in lines)
    return "step time (ms)" if wall_time else "implied step time (ms)"


def _figure(title: str, names: list[str], lines: Sequence[Line], mode: Mode) -> Figure:
    legend = []
    for name, line in zip(names, lines, strict=True):
        notes = sorted({code for point in line.points for code in point.own_warnings})
        if line.base.gpus != 1:
            notes.append(f"from {line.base.gpus}")
        legend.append((name or line.source) + (f" [{', '.join(notes)}]" if notes else ""))
    panels = [_step_title(lines), lines[0].base.unit.rate, "speedup", "efficiency (%)"]
    chart = charts.Lines(title, legend, axis_name(lines), panels)
    counts = sorted({point.gpus for line in lines for point in line.points})
    for number, line in enumerate(lines):
        for panel, figure in enumerate(("step_ms", "speed", "speedup", "efficiency")):
            chart.draw(panel, number, [(point.gpus, getattr(point, figure)) for point in line.points])
        if len(lines) <= 4:  # more ideal lines would hide the measurements
            colour = chart.style(number)["color"]
            factors = [(point.gpus, point.gpus / line.base.gpus) for point in line.points]
            chart.ideal(_RATE, [(n, line.base.speed.value * factor) for n, factor in factors], colour)
            if step := line.base.step_ms:
                ideal_steps = [(n, step.value / (factor if mode == "strong" else 1)) for n, factor in factors]
                chart.ideal(_STEP, ideal_steps, colour)
    for first in {line.base.gpus for line in lines}:
        chart.ideal(_SPEEDUP, [(n, n / first) for n in counts if n >= first])
    chart.ideal(_EFFICIENCY, [(n, 100) for n in counts])
    return chart.finish(counts, logarithmic=(_RATE, _SPEEDUP), zoomed=(_EFFICIENCY,), base_2=(_SPEEDUP,))


def _table(lines: Sequence[Line]) -> Table:
    caption, names = line_names(lines)
    rows = []
    for name, line in zip(names, lines, strict=True):
        for point in line.points:
            row = [name if point is line.base else "", str(point.gpus), str(len(point.runs))]
            row += [brief(point.step_ms), brief(point.speed), brief(point.speedup, times)]
            rows.append([*row, brief(point.efficiency, percent), tables.remarks(point, line.curve)])
    step = _step_title(lines).capitalize()
    header = ["", axis_name(lines), "Runs", step, lines[0].base.unit.heading, "Speedup", "Efficiency", "Remarks"]
    return Table(caption, header, rows)


def _caveat(point: Point) -> str:
    """A speedup rests on the point's runs and its base's, which may be another machine's."""
    elsewhere = f"this is {labels.place(point.first)} and its base {labels.place(point.base[0])}"
    if not grouping.hosts(point.first) and max(len(point.runs), len(point.base)) > 1:
        return caveat([point], "the results name no machine, and may come from several", with_bases=True)
    return caveat([point], elsewhere if point.base_elsewhere else "", with_bases=True)


def _finding(lines: Sequence[Line], mode: Mode) -> str:
    caption, names = line_names(lines)
    most_gpus = max(line.last.gpus for line in lines)
    largest_points = [(name, line.last) for name, line in zip(names, lines, strict=True) if line.last.gpus == most_gpus]
    name, last = largest_points[0]
    efficiency = brief(last.efficiency, percent)
    gain = f": {times(last.speedup.value)} the rate of {last.base_gpus}, an efficiency of {efficiency}"
    if last.efficiency.wide:
        gain = ", but the runs are too noisy to give an efficiency"
    sentence = (
        f"In {mode} scaling, {labels.ranks(last.gpus, last.conditions.get('gpu'))} give "
        f"{rate(last.speed.value)} {last.unit.rate}{gain} {scope(name, caption)}.{_caveat(last)}"
    )
    worst_name, worst = min(largest_points, key=lambda pair: pair[1].efficiency.value)
    if worst is not last and worst.base_gpus == last.base_gpus and not worst.efficiency.wide:
        sentence += f" The lowest at that count is {percent(worst.efficiency.value)}, for {worst_name}."
        sentence += _caveat(worst)
    return sentence
