"""A check's outcomes as rows, for the terminal and the page."""

import statistics
from collections.abc import Sequence

from scalemark.analysis.formats import DASH, formatted, share, small
from scalemark.analysis.targets import Target
from scalemark.inspection.check.judge import CheckJudgement
from scalemark.inspection.judgement import PASS, WORST_FIRST, Check
from scalemark.inspection.reference import Outcome
from scalemark.terminal import rate


def rows(outcomes: Sequence[Outcome], judgement: CheckJudgement) -> list[list[str]]:
    """A row whose speed passes shows the verdict of any other test that its GPU did not pass."""
    objections = _objections(judgement)
    return [row(outcome, _worst_objection(outcome, objections)) for outcome in outcomes]


def passes(judgement: CheckJudgement) -> list[Outcome]:
    """Those that are not exceptions."""
    objections = _objections(judgement)
    passed = (outcome for outcome in judgement.outcomes if outcome.verdict == PASS and not outcome.outlier)
    return [outcome for outcome in passed if not _worst_objection(outcome, objections)]


def _objections(judgement: CheckJudgement) -> dict[Target, Check]:
    """The worst check of each target, among those that have no row."""
    others = (check for check in judgement.exceptions if check.verdict != PASS and not isinstance(check, Outcome))
    return {check.target: check for check in reversed(list(others)) if check.target.hosts}


def _worst_objection(outcome: Outcome, objections: dict[Target, Check]) -> Check | None:
    own = [objections[target] for target in (outcome.target, *outcome.covers) if target in objections]
    worst = min([outcome, *own], key=lambda check: WORST_FIRST.index(check.verdict))
    return None if worst is outcome else worst


def exceptions(judgement: CheckJudgement) -> list[Outcome]:
    """Those that did not pass and the outliers, the worst first."""
    passed = set(map(id, passes(judgement)))
    rest = (outcome for outcome in judgement.outcomes if id(outcome) not in passed)
    return sorted(rest, key=lambda outcome: (WORST_FIRST.index(outcome.verdict), outcome.share or 0))


def header(outcomes: Sequence[Outcome]) -> list[str]:
    units = " or ".join(dict.fromkeys(outcome.comparison.unit for outcome in outcomes))
    return ["Target", "Runs", units, "Against", "Reference", "Share of it", "Limit", "Verdict"]


def row(outcome: Outcome, objection: Check | None = None) -> list[str]:
    each = outcome.comparison
    own, reference = _mean(each.figures), _mean(each.reference)
    shares = [formatted(outcome.ratio, share), f"{100 * outcome.limit:g}%"]
    verdict = f"{objection.verdict} ({objection.test})" if objection else outcome.verdict
    return [each.name, str(len(each.figures)), own, each.against, reference, *shares, verdict]


def _mean(figures: Sequence[float]) -> str:
    if not figures:
        return DASH
    mean = statistics.fmean(figures)
    return rate(mean) if mean >= 1 else small(mean)
