"""The fitted scaling model, and its projection."""

from __future__ import annotations

from collections.abc import Sequence

from scalemark.analysis import projection, tables
from scalemark.analysis.formats import percent, shown
from scalemark.analysis.report import charts
from scalemark.analysis.report.document import Chart, Section, Study, Table, limited
from scalemark.analysis.report.scaling_section import Line, axis_name, line_groups, line_names


def model(study: Study) -> Section:
    section = Section("Scaling model")
    lines = [line for mode in ("weak", "strong") for group in line_groups(study, mode) for line in group]
    fitted = [((curve, line), found) for curve, line in lines if (found := projection.project(line, curve.mode))]
    if not fitted:
        return section
    section.blocks.append(
        "The GPU time that an image costs is fitted as a + b x overhead(N), for three common forms of overhead. "
        "The best form is shown, and the range spans those that fit. A projection is not a measurement: "
        "it cannot foresee a limit, such as storage or a slower link, that the measured counts did not reach."
    )
    reaching = [pair for pair in fitted if pair[1].counts] or fitted
    lead = reaching[0][0][0]
    drawn = [
        pair
        for pair in reaching
        if (pair[0][0].mode, pair[0][0].conditions.get("model")) == (lead.mode, lead.conditions.get("model"))
    ][:6]
    section.blocks.append(_model_chart(drawn))

    caption, names = line_names([line for line, _ in fitted])
    rows, records = [], []
    for name, ((curve, line), found) in zip(names, fitted, strict=True):
        best = found.fits[0]
        ahead = "; ".join(f"{n}: {shown(found.at(n))}" for n in found.counts) or "none"
        counts = ", ".join(str(point.gpus) for point in found.points)
        rows.append([name, curve.mode, counts, best.overhead if best.b else "none", percent(best.error), ahead])
        for gpus in [*(point.gpus for point in found.points), *found.counts]:
            record = {key: curve.conditions.get(key) for key in (*tables.GROUP, "batch", "global_batch")}
            record |= {"mode": curve.mode, "run": line[0].first.id, "gpus": gpus, "projected": gpus in found.counts}
            record |= {"overhead": best.overhead, "a": best.a, "b": best.b, "error": best.error}
            records.append(record | tables.columns("model_ips", found.at(gpus)))
    header = ["", "Scaling", "Fitted on", "Overhead", "Largest error", "Projected images/s, by count"]
    section.blocks += limited([Table(caption, header, rows)], "projection.csv")
    section.blocks.append(" ".join(dict.fromkeys(found.limit for _, found in fitted)))
    section.csv["projection"] = records
    return section


def _model_chart(fitted: Sequence[tuple[Line, projection.Projection]]) -> Chart:
    lines = [line for line, _ in fitted]
    caption, names = line_names(lines)
    title = f"Fitted {lines[0][0].mode} scaling: {caption}"
    legend = [name or curve.conditions["source"] for name, (curve, _) in zip(names, lines, strict=True)]
    chart = charts.Lines(title, legend, axis_name(lines), ["images/s", "images/s for each"])
    chart.key("fit", linewidth=1)
    for number, ((_, line), found) in enumerate(fitted):
        look, ahead = chart.look(number), [line[-1].gpus, *found.counts]
        for axes, divided in zip(chart.panels, (False, True), strict=True):

            def scaled(n: int, speed: float | None, divided: bool = divided) -> float:
                return (speed or 0) / (n if divided else 1)

            axes.plot([p.gpus for p in line], [scaled(p.gpus, p.total_ips.value) for p in line], linestyle="", **look)
            behind = [point.gpus for point in found.points]
            axes.plot(behind, [scaled(n, found.at(n).value) for n in behind], color=look["color"], linewidth=1)
            if found.counts:
                middle, low, high = (
                    [scaled(n, getattr(found.at(n), end)) for n in ahead] for end in ("value", "low", "high")
                )
                axes.plot(ahead, middle, color=look["color"], linestyle="--")
                axes.fill_between(ahead, low, high, color=look["color"], alpha=0.15, linewidth=0)
                chart.key("projection, with its range", linestyle="--")
    ticks = sorted({n for (_, line), found in fitted for n in (*(point.gpus for point in line), *found.counts)})
    return Chart("scaling-model", title, chart.finish(ticks, logarithmic=(0,)))
