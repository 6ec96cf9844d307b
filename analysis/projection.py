"""A scaling model fitted to measured points, and what it says of more GPUs.

The GPU-seconds that an image costs, N / total_ips(N), are modelled as a + b * overhead(N), with b at least 0.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy

from scalemark.analysis import grouping
from scalemark.analysis.scaling import Point
from scalemark.analysis.statistics import Estimate

OVERHEADS: dict[str, Callable[[int], float]] = {
    "(N-1)/N": lambda n: (n - 1) / n,  # a ring all-reduce that is limited by bandwidth
    "log2(N)": math.log2,  # a tree, or waiting for the slowest rank
    "N-1": lambda n: n - 1,  # something shared, as in Amdahl's law
}
WORST_FIT = 10  # percent of error, above which a form is not used to project
_USUAL_NODE = 8


@dataclass(frozen=True)
class Fit:
    overhead: str
    a: float
    b: float
    error: float  # the largest on the measured points, in percent

    def total_ips(self, gpus: int) -> float:
        return gpus / (self.a + self.b * OVERHEADS[self.overhead](gpus))


@dataclass(frozen=True)
class Projection:
    points: list[Point]  # those that were fitted
    fits: list[Fit]  # the best first
    counts: list[int]  # beyond the measured ones
    limit: str  # why it goes no further

    def at(self, gpus: int) -> Estimate:
        """The best fit, within the range of the forms that fit about as well: few points cannot tell them apart."""
        last = self.points[-1]
        # Beyond the measurements, never more for each GPU than the last of them gave.
        most = last.total_ips.value * gpus / last.gpus if gpus > last.gpus else math.inf
        speeds = [
            min(most, fit.total_ips(gpus)) for fit in self.fits if fit.error <= max(WORST_FIT, self.fits[0].error)
        ]
        return Estimate(speeds[0], min(speeds), max(speeds))


def fit(measured: Sequence[tuple[int, float]]) -> list[Fit]:
    """From (gpus, total_ips), at two counts or more. The best first."""
    costs = [gpus / speed for gpus, speed in measured]
    fits = []
    for name, overhead in OVERHEADS.items():
        # Weighted, so that it is the relative errors that are made small.
        b, a = map(
            float, numpy.polyfit([overhead(gpus) for gpus, _ in measured], costs, 1, w=[1 / cost for cost in costs])
        )
        if b < 0:  # better than ideal scaling is never projected
            a, b = statistics.fmean(costs), 0.0
        if all(a + b * overhead(gpus) > 0 for gpus, _ in measured):
            trial = Fit(name, a, b, 0)
            fits.append(Fit(name, a, b, max(100 * abs(trial.total_ips(n) / speed - 1) for n, speed in measured)))
    return sorted(fits, key=lambda found: found.error)


def project(line: Sequence[Point], mode: str) -> Projection | None:
    """None with under three counts, through which two parameters would pass with no error to show."""
    if len({point.gpus for point in line}) < 3:
        return None
    points, last = list(line), line[-1]
    spanning = [point for point in line if (point.first.spec.get("nodes") or 1) > 1]
    if spanning:
        # The network is another regime than the links inside a node: fit it alone if there is enough of it.
        across = [*[point for point in line if point not in spanning][-1:], *spanning]
        points = across if len({point.gpus for point in across}) >= 3 else points
        most, limit = 4 * last.gpus, "Runs that span machines are projected to four times their count."
    elif last.conditions.get("gpu") == "cpu":
        most = (grouping.cores(last.first) or 0) // (last.conditions.get("threads") or 1)
        limit = "CPU ranks are projected only as far as the machine has cores."
    else:
        cards = [len(node.get("gpus") or []) for node in last.first.system.get("nodes") or []]
        most, limit = max([_USUAL_NODE, *cards]), "Runs not known to span machines are projected within one only."
    if mode == "strong":
        most = min(most, last.conditions["global_batch"])
    counts = [n for n in sorted({2**power for power in range(most.bit_length())} | {most}) if n > last.gpus]
    fits = fit([(point.gpus, point.total_ips.value) for point in points])
    if fits and fits[0].error > WORST_FIT:
        counts, limit = [], f"A fit that is more than {WORST_FIT}% out is not projected."
    return Projection(points, fits, counts, limit) if fits else None
