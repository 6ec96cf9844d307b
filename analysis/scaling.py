"""Speedup and efficiency: pure arithmetic on results."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from scalemark.analysis import grouping
from scalemark.analysis.statistics import Estimate, mean
from scalemark.result import Result


@dataclass(frozen=True)
class Point:
    runs: list[Result]
    base: list[Result]  # the runs that its speedup is measured from

    @property
    def gpus(self) -> int:
        return int(self.runs[0].spec["gpus"])

    @property
    def base_gpus(self) -> int:
        return int(self.base[0].spec["gpus"])

    @property
    def total_ips(self) -> Estimate:
        return mean(_rates(self.runs))

    @property
    def speedup(self) -> float:
        return self.total_ips.value / mean(_rates(self.base)).value

    @property
    def efficiency(self) -> float:
        """In percent, and never clamped."""
        return 100 * self.speedup / (self.gpus / self.base_gpus)

    @property
    def warnings(self) -> list[str]:
        """Its base's too, since they bear on its speedup."""
        own, base = (
            {f["code"] for run in runs for f in run.findings if f["severity"] == "warning"}
            for runs in (self.runs, self.base)
        )
        return [*sorted(own), *(f"base:{code}" for code in sorted(base - own))]


@dataclass(frozen=True)
class Curve:
    """A scaling group."""

    mode: str  # weak or strong
    conditions: dict[str, Any]  # with its batch or global_batch
    points: list[Point]

    @property
    def counts(self) -> list[int]:
        return sorted({point.gpus for point in self.points})


def curves(results: Iterable[Result]) -> list[Curve]:
    groups: dict[str, tuple[str, dict[str, Any], list[Result]]] = {}
    for result in results:
        if result.valid and result.spec.get("gpus"):
            shared = grouping.conditions(result)
            for mode, key in [("weak", "batch"), ("strong", "global_batch")]:
                if mode == "weak" or result.spec.get(key):
                    conditions = {**shared, key: result.spec.get(key)}
                    identity = json.dumps([mode, conditions], sort_keys=True)
                    groups.setdefault(identity, (mode, conditions, []))[2].append(result)
    found = [Curve(mode, conditions, _points(runs)) for mode, conditions, runs in groups.values()]
    return [curve for curve in found if curve.mode == "weak" or len(curve.counts) > 1]


def worth_showing(found: list[Curve]) -> list[Curve]:
    """Without the one-count groups whose runs all stand in a longer curve."""
    drawn = {run.id for curve in found if len(curve.counts) > 1 for point in curve.points for run in point.runs}
    return [
        curve
        for curve in found
        if len(curve.counts) > 1 or any(run.id not in drawn for point in curve.points for run in point.runs)
    ]


def _points(runs: list[Result]) -> list[Point]:
    pools: dict[tuple[Any, ...], list[Result]] = defaultdict(list)
    for run in runs:
        pools[grouping.placement(run)].append(run)
    ordered = sorted(pools.values(), key=lambda pool: pool[0].spec["gpus"])
    bases = [pool for pool in ordered if pool[0].spec["gpus"] == ordered[0][0].spec["gpus"]]
    return [Point(pool, pool if index < len(bases) else _base_of(pool[0], bases)) for index, pool in enumerate(ordered)]


def _base_of(run: Result, bases: list[list[Result]]) -> list[Result]:
    """Where the smallest count ran in several places: the one most like this run's, and then the newest."""

    def closeness(base: list[Result]) -> tuple[Any, ...]:
        return (
            set(grouping.hosts(base[0])) <= set(grouping.hosts(run)),
            base[0].origin == run.origin,
            grouping.cores(base[0]) == grouping.cores(run),
            set(grouping.devices(base[0])) <= set(grouping.devices(run)),
            any(other.sweep == run.sweep for other in base),
            base[-1].started or "",
        )

    return max(bases, key=closeness)


def _rates(runs: list[Result]) -> list[float]:
    return [run.metrics["total_ips"] for run in runs]
