"""The warnings and conditions that accompany a figure."""

from collections.abc import Sequence

from scalemark.analysis import differences, labels
from scalemark.analysis.formats import brief, times
from scalemark.analysis.report.charts import Bar
from scalemark.analysis.scaling import Point, warning_codes
from scalemark.analysis.statistics import Estimate
from scalemark.names import without_brand
from scalemark.protocol.findings import wording
from scalemark.terminal import rate, some


def cell(*points: Point) -> str:
    """For a table's Remarks column: the points' warning codes."""
    return labels.joined(_codes(points), "; ")


def unstated(points: Sequence[Point], *, advice: bool = True) -> list[str]:
    """What the points' sources leave out. It is said once for them all, and not beside each figure."""
    return labels.unstated((point.first for point in points), advice=advice)


def caveat(points: Sequence[Point], *more: str, with_bases: bool = False) -> str:
    """The same remarks in plain words, to append to a sentence. A speedup also rests on its base's runs."""
    if with_bases:
        points = [*points, *(Point(point.conditions, point.base, point.base) for point in points)]
    clauses = [*(wording(code) + _whose(code, points) for code in _codes(points)), *more]
    return f" Take care: {labels.joined(clauses, '; ')}." if any(clauses) else ""


def _whose(code: str, points: Sequence[Point]) -> str:
    """Names the cards that have the warning, if the sentence is about several."""
    cards = {point: without_brand(point.conditions.get("device") or "an unknown card") for point in points}
    warned = sorted({card for point, card in cards.items() if code in warning_codes(point.runs)})
    return f" ({some(warned)})" if len(set(cards.values())) > 1 else ""


def _codes(points: Sequence[Point]) -> list[str]:
    return sorted(warning_codes(run for point in points for run in point.runs))


def also_differ(a: Point, b: Point, varied: Sequence[str]) -> str:
    others = [labels.short(difference.key) for difference in differences.confounders(a.first, b.first, varied)]
    return f" The runs also differ in {labels.and_list(others)}." if others else ""


def scope(*conditions: str) -> str:
    """The conditions under which a sentence holds."""
    return f"[{labels.joined(conditions)}]"


def versus(name: str, base: str, ratio: Estimate) -> str:
    """A clause that claims a difference only if the ratio's interval excludes 1."""
    if ratio.covers(1):
        return (
            f"the runs are too noisy to compare {name} with {base}"
            if ratio.wide
            else f"{name} and {base} do not clearly differ"
        )
    return f"{name} gives {brief(ratio, times)} the throughput of {base}"


def with_range(middle: float, speeds: Sequence[float]) -> str:
    low, high = rate(min(speeds)), rate(max(speeds))
    return rate(middle) + (f" (range {low} to {high})" if low != high else "")


def runs_and_rate(point: Point) -> list[str]:
    return [str(len(point.runs)), brief(point.speed)]


def bar(point: Point, label: str, length: Estimate, text: str) -> Bar:
    return Bar(label, length, text, hatched=not point.measured)
