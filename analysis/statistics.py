"""Means, ratios and their 95% intervals. The unit of replication is the launch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None  # None where there are too few runs to tell
    high: float | None = None

    def map(self, function: Callable[[float], float]) -> "Estimate":
        """The function must be monotonic over the positive numbers."""
        if self.low is None or self.high is None:
            return Estimate(function(self.value))
        ends = (self.low, self.high)
        if self.low <= 0:  # recompute the interval on the log scale, where it stays positive
            spread = math.exp(self.high / self.value - 1)
            ends = (self.value / spread, self.value * spread)
        return Estimate(function(self.value), *sorted(map(function, ends)))

    @property
    def wide(self) -> bool:
        """Whether the interval spans more than a factor of two, and so says little."""
        return self.low is not None and self.high is not None and self.high > 2 * self.low

    def covers(self, value: float) -> bool:
        return self.low is not None and self.high is not None and self.low <= value <= self.high


def mean(values: Sequence[float]) -> Estimate:
    centre = fmean(values)
    if len(values) < 2:
        return Estimate(centre)
    margin = _student_t(len(values) - 1) * math.sqrt(_variance_of_mean(values))
    return Estimate(centre, centre - margin, centre + margin)


def ratio(numerator: Sequence[float], denominator: Sequence[float]) -> Estimate:
    """The ratio of two independent means. The interval is Welch's, on the log scale, where relative errors add."""
    value = fmean(numerator) / fmean(denominator)
    if min(len(numerator), len(denominator)) < 2:
        return Estimate(value)
    a, b = (_variance_of_mean(side) / fmean(side) ** 2 for side in (numerator, denominator))  # relative variances
    if a + b < 1e-30:
        return Estimate(value, value, value)
    dof = (a + b) ** 2 / (a**2 / (len(numerator) - 1) + b**2 / (len(denominator) - 1))
    spread = math.exp(_student_t(dof) * math.sqrt(a + b))
    return Estimate(value, value / spread, value * spread)


class Noise:
    """The relative variance between launches, pooled over several sets of repeats on one machine.

    Two or three repeats alone give too wide an interval to decide anything. Pooling adds degrees of freedom."""

    def __init__(self, sets: Sequence[Sequence[float]]) -> None:
        self.dof = sum(len(values) - 1 for values in sets if values)
        squares = math.fsum(_relative_variance(values) * (len(values) - 1) for values in sets if values)
        self.variance = squares / self.dof if self.dof else 0.0

    def mean(self, values: Sequence[float]) -> Estimate:
        return self.ratio(values, [1.0], exact=True)

    def ratio(self, numerator: Sequence[float], denominator: Sequence[float], *, exact: bool = False) -> Estimate:
        """exact: the denominator has no error."""
        value = fmean(numerator) / fmean(denominator)
        if not self.dof:
            return Estimate(value)
        errors = [self._squared_error(values) for values in ([numerator] if exact else [numerator, denominator])]
        variance = sum(error for error, _ in errors)
        # Cochran and Cox: weight each side's t by its error. Welch's formula covers only 93% with three runs.
        t = sum(error * _student_t(dof) for error, dof in errors) / variance if variance else 0
        spread = math.exp(t * math.sqrt(variance))
        return Estimate(value, value / spread, value * spread)

    def _squared_error(self, values: Sequence[float]) -> tuple[float, int]:
        """Of the set's mean, with its degrees of freedom. A set that is noisier than the pool keeps its own.

        Two runs keep the pool's degrees of freedom: with their own, t is 12.7 and the interval says nothing."""
        own = _relative_variance(values)
        is_erratic = own > 1.01 * self.variance and len(values) > 2
        return max(own, self.variance) / len(values), len(values) - 1 if is_erratic else self.dof


def _relative_variance(values: Sequence[float]) -> float:
    return _variance_of_mean(list(map(math.log, values))) * len(values) if len(values) > 1 else 0.0


def _variance_of_mean(values: Sequence[float]) -> float:
    centre = fmean(values)
    return math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1) / len(values)


def _student_t(dof: float) -> float:
    from scipy.special import stdtrit  # here, so that a dry run does not pay for the import

    return float(stdtrit(dof, 0.975))
