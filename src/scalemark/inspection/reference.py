"""A figure against its peers, a minimum or a baseline, in any unit."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from scalemark.analysis.formats import formatted, share
from scalemark.analysis.statistics import Estimate, Noise
from scalemark.analysis.targets import Target
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, Check
from scalemark.protocol.result import Result
from scalemark.protocol.verdicts import Verdict

_OUTLIER = 5  # standard deviations. About one healthy fleet of 2,048 in a thousand has a member beyond it.


@dataclass(frozen=True)
class BestGroup:
    anchor: float
    members: list[float]  # the fastest first

    @property
    def typical(self) -> float:
        """The median member, or the faster of two."""
        return statistics.median_high(self.members)


def best_group(figures: Iterable[float], within: float = 0, lucky: int | None = None) -> BestGroup:
    """The figures that are at most this fraction below the anchor.

    Faults only ever slow hardware, so the fastest are the healthy ones even if they are a minority. The very fastest
    are partly luck, so the anchor comes after the `lucky` ones. By default it is the upper quartile."""
    ranked = sorted(figures, reverse=True)
    anchor = ranked[(len(ranked) - 1) // 4 if lucky is None else lucky]
    return BestGroup(anchor, [figure for figure in ranked if figure >= anchor * (1 - within)])


@dataclass(frozen=True)
class Comparison:
    """What one target gave, and what it is compared with."""

    test: str
    target: Target
    name: str
    unit: str
    figures: list[float]  # one for each launch
    reference: list[float]
    against: str  # the reference, in words
    exact: bool = False  # the reference is one stated figure, which has no noise
    required: float = 1  # the share of the reference that it must reach, before the tolerance
    runs: list[Result] = field(default_factory=list)  # its records, including those that failed
    peers: list[Result] = field(default_factory=list)  # in a fleet, the runs that the reference comes from
    covers: tuple[Target, ...] = ()  # the GPUs that a node's or a group's figure speaks for
    of_idle_node: bool = False  # the reference is for one GPU whose neighbours are idle
    scatter: float | None = None  # in a fleet, the relative standard deviation between healthy members
    fault: str | None = None  # a reason to fail it at any speed
    doubt: str | None = None  # a reason that its speed proves nothing, either way
    unfinished: str | None = None  # a reason that it cannot pass, though it may fail
    no_figure: str = "It has no result."
    if_passing: str = ""  # sentences to add
    if_slow: str = ""
    unlike: str = ""  # how it differs from its reference, which may explain any verdict but a pass


@dataclass(frozen=True, kw_only=True)
class Outcome(Check):
    comparison: Comparison
    reason: str
    limit: float  # the least share that passes
    ratio: Estimate | None
    outlier: bool = False

    @property
    def name(self) -> str:
        return f"{self.comparison.name} against {self.comparison.against}"

    @property
    def noteworthy(self) -> bool:
        return bool(self.reason)

    def sentence(self) -> str:
        return f"{self.comparison.name}: {self.verdict}. {self.message}"


def decide(comparisons: Sequence[Comparison], tolerance: float) -> list[Outcome]:
    """One passes if its whole interval is within tolerance percent of what is required, and fails if none of it is.

    The noise between launches is pooled over all of them."""
    samples = {tuple(each.figures) for each in comparisons}
    samples |= {tuple(each.reference) for each in comparisons if not each.peers}  # peers are already counted
    noise = Noise(list(samples))
    return [_outcome(each, noise, each.required * (1 - tolerance / 100)) for each in comparisons]


def held_to_peers(alike: Sequence[Outcome], least: float) -> list[Outcome]:
    """A low minimum can hide a slow target. So one does not pass if it is clearly under this share of the fastest."""
    measured = [each.comparison for each in alike if each.verdict == PASS]
    noise = Noise([each.figures for each in measured])
    best = max(measured, key=lambda each: noise.mean(each.figures).low or 0, default=None)

    def held(outcome: Outcome) -> Outcome:
        if outcome.verdict != PASS or best is None:
            return outcome
        ratio = noise.ratio(outcome.comparison.figures, best.figures)
        if (ratio.high or ratio.value) >= least:
            return outcome
        reason = f"It gives only {share(ratio.value)} of {best.name}. If they differ by design, check them apart."
        message = f"{outcome.message} {reason}"
        return replace(outcome, verdict=INCONCLUSIVE, message=message, reason=f"{outcome.reason} {reason}".lstrip())

    return list(map(held, alike))


def _outcome(comparison: Comparison, noise: Noise, limit: float) -> Outcome:
    ratio = None
    if comparison.figures and comparison.reference and not (comparison.fault or comparison.doubt):
        ratio = noise.ratio(comparison.figures, comparison.reference, exact=comparison.exact)
        ratio = ratio if len(comparison.figures) > 1 else replace(ratio, low=None, high=None)
    verdict, reason = _verdict(comparison, ratio, limit)
    outlier = _outlier(ratio, comparison.scatter)
    reason = " ".join(filter(None, [reason, outlier, comparison.unlike if ratio and verdict != PASS else ""]))
    figure = f"It gives {formatted(ratio, share)} of {comparison.against}." if ratio else ""
    return Outcome(
        comparison.test,
        comparison.target,
        verdict,
        f"{figure} {reason}".strip(),
        share=ratio.value if ratio else None,
        seconds=sum(run.metrics.get("seconds") or 0 for run in comparison.runs),
        covers=comparison.covers,
        comparison=comparison,
        reason=reason,
        limit=limit,
        ratio=ratio,
        outlier=bool(outlier),
    )


def _verdict(comparison: Comparison, ratio: Estimate | None, limit: float) -> tuple[Verdict, str]:
    if comparison.fault:
        return FAIL, comparison.fault
    if comparison.doubt:
        return INCONCLUSIVE, comparison.doubt
    if ratio is None:
        return INCONCLUSIVE, comparison.no_figure if comparison.reference else "Its baseline has no result."
    if comparison.unfinished and (ratio.high is None or ratio.high >= limit):
        return INCONCLUSIVE, comparison.unfinished
    if ratio.low is None or ratio.high is None:
        return INCONCLUSIVE, "A single run has no interval: repeat it."
    if comparison.scatter and ratio.value * limit > 1:
        return INCONCLUSIVE, "It is so much faster than its peers that they may all be slow."
    if ratio.low >= limit:
        return PASS, comparison.if_passing
    if ratio.high >= limit:
        return INCONCLUSIVE, f"Its interval spans the limit of {100 * limit:g}%."
    return FAIL, f"It is below the limit of {100 * limit:g}%. {comparison.if_slow}".rstrip()


def _outlier(ratio: Estimate | None, scatter: float | None) -> str:
    """Describes a target that is many standard deviations from its peers. The verdict is not affected."""
    if not ratio or not scatter or ratio.low is None or ratio.covers(1):
        return ""
    if abs(math.log(ratio.value)) <= _OUTLIER * scatter:
        return ""
    direction = "slower" if ratio.value < 1 else "faster"
    return f"It is an outlier: {share(abs(1 - ratio.value))} {direction}, where its peers scatter by {share(scatter)}."
