"""Whether each result is normal for its recipe, and single published and imported figures beside it."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass

from scalemark.analysis import differences, labels, scaling, tables
from scalemark.analysis.compare import expectation, published
from scalemark.analysis.compare.expectation import Answer
from scalemark.analysis.formats import DASH, formatted, times
from scalemark.analysis.report import charts, remarks
from scalemark.analysis.report.document import Block, Chart, Section, Study, Table
from scalemark.analysis.scaling import Point
from scalemark.analysis.statistics import Estimate, ratio
from scalemark.terminal import count, rate, some

_MAX_ROWS = 20  # the CSV files have the rest
_IN_IMAGES = (
    "Is it normal? Tuning changes a card's rate by a factor of 2 or 3, so each result is set against "
    "published figures from the recipe nearest to its own."
)
_IN_TOKENS = (
    "Is the language model normal? Each result is set against published figures from the recipe nearest to its own. "
    "Those of another model or sequence length are converted at the same model FLOP/s utilisation."
)


@dataclass(frozen=True)
class Pair:
    yours: Point
    theirs: Point  # published or imported
    diff: differences.Differences

    @property
    def ratio_per_gpu(self) -> Estimate:
        total = ratio(scaling.rates(self.yours.runs), scaling.rates(self.theirs.runs))
        return total.map(lambda value: value * self.theirs.gpus / self.yours.gpus)


def other_sources(study: Study) -> Section:
    section = Section("Other sources", findings=remarks.unstated(study.points))
    for answers in expectation.by_unit(study.points):
        _add_answers(section, answers)
    published_points = scaling.measurements(scaling.curves(published.figures()))
    measured, imported = ([p for p in study.points if p.first.source == source] for source in ("measured", "imported"))
    matches = published.match([*published_points, *imported], measured)
    matched = {theirs for theirs, _ in matches}
    # A published figure that matches no measurement is compared with an imported one.
    matches += published.match([point for point in published_points if point not in matched], imported)
    pairs = [Pair(yours, theirs, differences.between(yours.first, theirs.first)) for theirs, yours in matches]
    pairs.sort(key=lambda p: (len(p.diff.keys("workload")), p.theirs.gpus != p.yours.gpus, len(p.diff.unknown_keys)))
    if pairs:
        _add_pairs(section, pairs)
    drawn = {run.id for run in study.results if run.source == "published"}
    ids = drawn | {pair.theirs.first.id for pair in pairs}
    if cited := [citation for citation in published.citations() if citation.figure.id in ids]:
        (section.blocks if drawn else section.appendix).extend(_citations(cited))
        section.findings += _warnings([citation for citation in cited if citation.figure.id in drawn])
    section.csv["published"] = [
        tables.run_row(run) | {"conditions": " ".join(finding["message"] for finding in run.findings)}
        for run in published.figures()
    ]
    return section


def _add_answers(section: Section, answers: list[tuple[Point, Answer]]) -> None:
    shown, unit = answers[:_MAX_ROWS], answers[0][0].unit
    caption, names = labels.of_points([point for point, _ in shown])
    rows = []
    for name, (point, answer) in zip(names, shown, strict=True):
        nearest = answer.nearest
        theirs = [nearest.recipe.title, nearest.rates, nearest.sources] if nearest else [DASH] * 3
        remark = [answer.sentence] if answer.verdict == "unknown" else []
        remark.append(expectation.take_care(answer.all_caveats))
        rows.append([name, rate(point.speed.value), answer.verdict, *theirs, labels.joined(remark, " ")])
    header = ["Your result", unit.heading, "Verdict", "Nearest recipe", "Others got", "Evidence", "Remarks"]
    section.blocks.append(
        f"{_IN_TOKENS if answers[0][1].workload.seq_len else _IN_IMAGES} "
        f"`scalemark expect {shown[0][0].first.id}` shows every recipe for the first."
    )
    section.blocks.append(Table(caption or "Your results", header, rows).without_empty_columns())
    section.blocks += _rest(len(answers), "expected.csv")
    section.csv.setdefault("expected", []).extend(_answer_row(point, answer) for point, answer in answers)

    point, answer = answers[0]
    work = labels.joined([answer.workload.model if answer.workload.seq_len else "", _settings(point)])
    subject = f"The {point.first.source} {point.conditions['device']} ({work})"
    sentences = [f"{subject} gives {rate(point.speed.value)} {unit.rate}.", answer.sentence]
    summary = labels.joined([*sentences, expectation.take_care(answer.all_caveats), answer.advice], " ")
    (section.findings if answer.verdict == "low" else section.asides).append(summary)
    if answer.nearest:
        section.blocks.append(_chart(point, answer))


def _answer_row(point: Point, answer: Answer) -> tables.Row:
    row = tables.point_row(point) | {"verdict": answer.verdict, "recipe_unit": point.unit.rate}
    if nearest := answer.nearest:
        row |= {"recipe": nearest.recipe.name, "recipe_sources": nearest.n, "recipe_low": nearest.low}
        row |= {"recipe_high": nearest.high, "normal_from": nearest.floor, "normal_to": nearest.ceiling}
    return row | {"caveats": "; ".join(answer.all_caveats)}


def _add_pairs(section: Section, pairs: list[Pair]) -> None:
    alike, unlike, records = [], [], []
    for pair in pairs:
        yours, theirs, diff, relative = pair.yours, pair.theirs, pair.diff, pair.ratio_per_gpu
        mismatches = [str(item) for item in diff.known if item.key not in ("hosts", "device")]
        row = [_name(theirs), formatted(_per_gpu(theirs)), _name(yours), formatted(_per_gpu(yours))]
        if diff.verdict == "comparable" and theirs.first.source == "imported":
            alike.append([*row, formatted(relative, times), "; ".join(mismatches)])
        else:  # one published figure may be from another recipe, or a faulty machine
            unlike.append([*row, labels.joined([diff.verdict.capitalize(), "; ".join(mismatches)], ". ")])
        record = tables.point_row(theirs)
        record |= {"your_run": yours.first.id, "your_gpus": yours.gpus, "your_total_ips": yours.total_ips.value}
        record |= tables.columns("ratio_per_gpu", relative)
        unknown = [f"{labels.and_list(diff.unknown_keys)} unknown"] if diff.unknown_keys else []
        records.append(record | {"verdict": diff.verdict, "differences": "; ".join([*mismatches, *unknown])})
    section.csv["other-sources"] = records

    per_gpu = " or ".join(sorted({pair.yours.unit.rate for pair in pairs})).capitalize() + " per GPU"
    header = ["Their figure", per_gpu, "Your closest result", per_gpu]
    if alike:
        columns = [*header, "Yours over theirs", "Differences"]
        section.blocks.append(Table("Imported figures of the same workload", columns, alike[:_MAX_ROWS]))
        section.blocks += _rest(len(alike), "other-sources.csv")
    if unlike:
        caption = "Single figures from other sources, and how they differ"
        section.appendix.append(Table(caption, [*header, "Differences"], unlike[:_MAX_ROWS], folded=True))
        section.appendix += [*_rest(len(unlike), "other-sources.csv"), *_unknown_differences(pairs)]


def _unknown_differences(pairs: list[Pair]) -> list[str]:
    sources = defaultdict(set)
    for pair in pairs:
        if keys := pair.diff.unknown_keys:
            sources[labels.and_list(keys)].add(labels.source_name(pair.theirs.first))
    return [
        f"The figures from {some(sorted(names))} may also differ from yours in {keys}, which one side does not state."
        for keys, names in sources.items()
    ]


def _rest(rows: int, csv: str) -> list[str]:
    return [f"{csv} has {count(rows - _MAX_ROWS, 'more row')}."] if rows > _MAX_ROWS else []


def _citations(cited: list[published.Citation]) -> list[Block]:
    blocks: list[Block] = ["These are the published figures in this report. scalemark measured none of them."]
    header = ["Device", "Model", "GPUs", "Batch", "Precision", "Data", "Images/s", "Submission", "Id"]
    for source, citations in itertools.groupby(cited, lambda citation: citation.source):
        blocks.append(Table(source, header, list(map(_citation_row, citations))))
    return [*blocks, *_warnings(cited)]


def _warnings(cited: list[published.Citation]) -> list[str]:
    return list(dict.fromkeys(finding["message"] for citation in cited for finding in citation.figure.warnings))


def _citation_row(citation: published.Citation) -> list[str]:
    run = citation.figure
    settings = (str(run.spec.get(key) or "?") for key in ("model", "gpus", "batch", "precision", "data"))
    return [str(run.system["device"]), *settings, rate(run.ips), citation.submission, run.id]


def _per_gpu(point: Point) -> Estimate:
    speed, n = point.speed, point.gpus
    return Estimate(speed.value / n, speed.low and speed.low / n, speed.high and speed.high / n)


def _name(point: Point) -> str:
    run = point.first
    work = f"{point.conditions['device']}, {_settings(point)}, {run.spec['model']}"
    return f"{run.source.capitalize()}: {labels.source_name(run)}; {work}"


def _settings(point: Point) -> str:
    return labels.summarise(point.conditions | {"gpus": point.gpus}, ("gpus", "precision", "data", "batch"))


def _chart(point: Point, answer: Answer) -> Chart:
    bars = [remarks.bar(point, f"Yours, {point.first.source}", point.speed, rate(point.speed.value))]
    for each in answer.evidence:
        if each.normal or each.lower_limit:
            typical = statistics.median(each.scaled(figure) for figure in each.figures if figure not in each.suspects)
            bars.append(charts.Bar(f"Published: {each.recipe.title}", Estimate(typical), each.rates, hatched=True))
    figure = charts.bars(point.unit.rate, [(f"{point.conditions['device']}, {_settings(point)}", bars)])
    name = "other-sources-tokens" if answer.workload.seq_len else "other-sources"
    return Chart(name, "Your result beside the median and range of each published recipe", figure)
