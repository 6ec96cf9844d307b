"""The sections of a check's page."""

from matplotlib.text import Annotation

from scalemark.analysis.report import appendix, charts
from scalemark.analysis.report.document import Chart, Section, Study, Table
from scalemark.inspection.check import table
from scalemark.inspection.check.judge import CheckJudgement
from scalemark.inspection.probe.tables import SPREAD, spread
from scalemark.inspection.reference import Outcome

METHOD = (
    "Each run is a fresh set of processes. On synthetic data, a node's GPUs are timed at once, each by itself, and "
    "a slow one is retested alone. A training run's figure is images or tokens over wall time, for a fixed "
    "number of steps after a warm-up. A target passes when the whole 95% interval of its share of the reference is at "
    "or above the limit, fails when all of it is below, and is otherwise inconclusive. A run that gives no figure is a "
    "failure. In a fleet, the reference is the fastest group of peers that agree, since faults only ever slow a card."
)


def sections(judgement: CheckJudgement) -> list[Section]:
    results, probes = figures(judgement)
    if checks := [[check.name, check.verdict, check.message] for check in judgement.probed.checks]:
        probes.blocks.append(Table("Each GPU and node", ["Check", "Verdict", "Evidence"], checks, folded=True))
    if not judgement.runs:
        return [results, probes, Section("Method", [METHOD] if judgement.outcomes else [])]
    study = Study(judgement.runs)
    return [results, probes, appendix.flagged(study), appendix.machines(study), Section("Method", [METHOD])]


def figures(judgement: CheckJudgement) -> list[Section]:
    results = Section("Results", [*_chart(judgement)])
    for caption, group in [("Exceptions", table.exceptions(judgement)), ("Passed", table.passes(judgement))]:
        if group:
            results.blocks.append(Table(caption, table.header(group), table.rows(group, judgement)))
    rows = spread(judgement.probed.readings, judgement)
    return [results, Section("Probes", [Table("Probes, before any retest", SPREAD, rows)] if rows else [])]


def _chart(judgement: CheckJudgement) -> list[Chart]:
    outcomes = judgement.outcomes
    verdicts = {id(o): row[-1] for o, row in zip(outcomes, table.rows(outcomes, judgement), strict=True)}
    rated = sorted(((o, o.ratio) for o in outcomes if o.ratio), key=lambda pair: pair[1].value / pair[0].limit)
    if not rated:
        return []
    bars = [
        charts.Bar(_label(o), ratio.map(lambda x: 100 * x), f"{100 * ratio.value:.1f}%  {verdicts[id(o)]}")
        for o, ratio in rated
    ]
    figure = charts.bars("percent of its reference", [("The worst first. The orange mark is the limit.", bars)])
    axes, limits = figure.axes[0], [100 * outcome.limit for outcome, _ in rated[: charts.MAX_BARS]]
    axes.plot(limits, range(len(limits)), "|", color="#d55e00", markersize=16, markeredgewidth=2, scaley=False)
    for text, limit in zip(axes.texts, limits, strict=True):  # each bar's figure must clear its mark
        if isinstance(text, Annotation):
            text.xy = max(text.xy[0], limit), text.xy[1]
    axes.set_xlim(0, max(axes.get_xlim()[1], 1.25 * max(limits)))
    return [Chart("check", "Each target against its reference", figure)]


def _label(outcome: Outcome) -> str:
    return outcome.name if outcome.test == "scaling" else outcome.comparison.name
