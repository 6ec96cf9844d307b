"""Card against card on each workload, with one row and one bar a card."""

from collections.abc import Sequence

from scalemark.analysis import contrasts, grouping, labels
from scalemark.analysis.compare.ranking import Card
from scalemark.analysis.contrasts import Contrast
from scalemark.analysis.formats import brief, times
from scalemark.analysis.report import charts, contrast_sections, remarks
from scalemark.analysis.report.document import Chart, Section, Study, Table, truncated
from scalemark.analysis.scaling import Point
from scalemark.analysis.statistics import Estimate
from scalemark.names import without_brand

_MAX_TABLES = 3
_VARIED = ("device", "batch")


def hardware(study: Study) -> Section:
    section = Section("Hardware")
    baseline = study.baseline or contrasts.default_baseline(study.points)
    decided = set(study.decision.chosen.points if study.decision else [])

    def order(contrast: Contrast) -> tuple[bool, bool, bool, int]:
        in_decision, cards = not decided.isdisjoint(contrast.points), len(contrasts.by_card(contrast.points))
        has_baseline = contrasts.is_card(study.baseline, contrast.base)
        return not in_decision, not contrast.base.measured, not has_baseline, -cards

    for best, name, meaning in [
        (False, "hardware-same-batch", "Different cards on the same workload and batch, as far as those are known."),
        (True, "hardware-best-batch", "Each card at the fastest of the batches that it ran."),
    ]:
        comparisons = sorted(contrasts.hardware(study.points, baseline, best_batch=best), key=order)
        if not comparisons:
            continue
        against = "the slowest card"
        if contrasts.is_card(baseline, comparisons[0].base):
            against = f"{contrasts.device(comparisons[0].base)}; where it did not run, the slowest card"
        section.blocks.append(f"{meaning} The baseline is {against}.")
        shown = [_compare(contrast) for contrast in comparisons[:_MAX_TABLES]]
        lead, bars = shown[0]
        figure = charts.bars(comparisons[0].base.unit.rate, [(lead.caption, bars)], narrow=True)
        section.blocks.append(Chart(name, f"Hardware: {lead.caption}", figure))
        rest = [Table("", [], [[]] * len(contrast.points)) for contrast in comparisons[_MAX_TABLES:]]  # only counted
        points = [contrast.points for contrast in comparisons]
        section.blocks += truncated([*(table for table, _ in shown), *rest], f"{name}.csv", _MAX_TABLES, points=points)
        section.csv[name] = contrast_sections.csv_rows(comparisons, _VARIED)
    return section


def _compare(contrast: Contrast) -> tuple[Table, list[charts.Bar]]:
    """Repeats on one machine give a mean and its interval. Several machines or rows give a median and range."""
    cards = sorted(contrasts.by_card(contrast.points), key=_speed, reverse=True)
    base = next(points for points in cards if contrast.base in points)
    caption, _ = labels.distinguish([point.conditions | {"gpus": point.gpus} for point in contrast.points])
    rows, bars = [], []
    for points in cards:
        first, speed = points[0], _speed(points)
        alone = _is_one_machine(points)
        relative = contrast.ratio(first) if alone and _is_one_machine(base) else Estimate(speed / _speed(base))
        speeds = Card(points, None).speeds
        length = first.speed if alone else Estimate(speed, min(speeds), max(speeds))
        name = without_brand(contrasts.device(first))
        bars.append(remarks.bar(first, name, length, times(relative.value)))
        batches = ", ".join(map(str, sorted({point.batch for point in points if point.batch})))
        notes = contrast_sections.notes(contrast, first, _VARIED) if alone else remarks.cell(*points)
        figure = brief(length) if alone else remarks.with_range(speed, speeds)
        rows.append([name, batches, str(sum(len(p.runs) for p in points)), figure, brief(relative, times), notes])
    header = ["", "Batch", "Runs", contrast.base.unit.heading, "Against baseline", "Remarks"]
    return Table(caption, header, rows), bars


def _speed(points: Sequence[Point]) -> float:
    return points[0].speed.value if _is_one_machine(points) else Card(list(points), None).speed


def _is_one_machine(points: Sequence[Point]) -> bool:
    return len(points) == 1 and (len(points[0].runs) == 1 or bool(grouping.hosts(points[0].first)))
