"""Means and their 95% intervals. The unit of replication is the launch."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None  # None where there are too few runs to tell
    high: float | None = None


def mean(values: Sequence[float]) -> Estimate:
    centre = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(centre)
    margin = _t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(centre, centre - margin, centre + margin)


def _t(freedom: float) -> float:
    from scipy.special import stdtrit  # here, so that a dry run does not pay for the import

    return float(stdtrit(freedom, 0.975))
