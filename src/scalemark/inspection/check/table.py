"""A check's outcomes as rows, for the terminal and the page."""

import statistics
from collections.abc import Sequence

from scalemark.analysis.formats import DASH, formatted, share, small
from scalemark.inspection.check.judge import Acceptance
from scalemark.inspection.judgement import PASS
from scalemark.inspection.reference import Outcome
from scalemark.terminal import rate


def exceptions(judgement: Acceptance) -> list[Outcome]:
    """Those that did not pass and the outliers, the worst first."""
    outcomes = (check for check in judgement.exceptions if isinstance(check, Outcome))
    return [outcome for outcome in outcomes if outcome.verdict != PASS or outcome.outlier]


def header(outcomes: Sequence[Outcome]) -> list[str]:
    units = " or ".join(dict.fromkeys(outcome.comparison.unit for outcome in outcomes))
    return ["Target", "Runs", units, "Against", "Reference", "Share of it", "Limit", "Verdict"]


def row(outcome: Outcome) -> list[str]:
    each = outcome.comparison
    own, reference = _mean(each.figures), _mean(each.reference)
    shares = [formatted(outcome.ratio, share), f"{100 * outcome.limit:g}%"]
    return [each.name, str(len(each.figures)), own, each.against, reference, *shares, outcome.verdict]


def _mean(figures: Sequence[float]) -> str:
    if not figures:
        return DASH
    mean = statistics.fmean(figures)
    return rate(mean) if mean >= 1 else small(mean)
