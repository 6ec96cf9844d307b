"""Speedup and efficiency: pure arithmetic on results."""

import functools
import json
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

from scalemark.analysis import grouping, identity
from scalemark.analysis.statistics import Estimate, mean, ratio
from scalemark.protocol.metrics import Metric
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.protocol.units import Unit

Mode = Literal["weak", "strong"]
GPUS_PER_NODE = 8  # assumed for a figure that does not say how many nodes it used
_CONSTANT_BATCH_KEY: dict[Mode, str] = {"weak": "batch", "strong": "global_batch"}


@dataclass(frozen=True, eq=False)
class Point:
    """The repeats of one measurement."""

    conditions: Flat  # shared by its scaling group
    runs: list[Result]
    base: list[Result]  # the runs that its speedup is measured from

    @property
    def first(self) -> Result:
        return self.runs[0]

    @property
    def measured(self) -> bool:
        """False for an imported or published figure."""
        return self.first.source == "measured"

    @property
    def on_cpu(self) -> bool:
        return self.conditions.get("gpu") == "cpu"

    @property
    def short(self) -> bool:
        """Whether its warm-up or window is too short to trust."""
        return "window" in self.conditions

    @property
    def gpus(self) -> int:
        return int(self.first.spec["gpus"])

    @property
    def batch(self) -> int:
        """Per GPU. 0 if it is unknown, or if the point is in a strong-scaling group."""
        return self.conditions.get("batch") or 0

    @property
    def base_gpus(self) -> int:
        return int(self.base[0].spec["gpus"])

    @functools.cached_property
    def total_ips(self) -> Estimate:
        return mean(rates(self.runs))

    @property
    def unit(self) -> Unit:
        return self.first.unit

    @property
    def speed(self) -> Estimate:
        """total_ips in its unit, as people are shown it."""
        return self.total_ips.map(self.unit.from_samples)

    @functools.cached_property
    def speedup(self) -> Estimate:
        return Estimate(1.0) if self.runs is self.base else ratio(rates(self.runs), rates(self.base))

    @property
    def efficiency(self) -> Estimate:
        """Scaling efficiency in percent. It can exceed 100."""
        return self.speedup.map(lambda speedup: 100 * speedup / (self.gpus / self.base_gpus))

    @property
    def step_ms(self) -> Estimate | None:
        global_batch = self.first.spec.get("global_batch")
        return self.total_ips.map(lambda speed: 1000 * global_batch / speed) if global_batch else None

    def metric(self, name: Metric) -> Estimate | None:
        values = [value for run in self.runs if isinstance(value := run.metrics.get(name), int | float)]
        return mean(values) if values else None

    @property
    def base_elsewhere(self) -> bool:
        """Whether its speedup is measured from another machine."""
        return not _same_machines(self.base[0], self.first)

    @property
    def own_warnings(self) -> set[str]:
        return warning_codes(self.runs) | ({"base-elsewhere"} if self.base_elsewhere else set())

    @property
    def warnings(self) -> list[str]:
        """This point's warning codes, then its base's as base:CODE, since those affect its speedup."""
        inherited = warning_codes(self.base) - self.own_warnings
        return [*sorted(self.own_warnings), *(f"base:{code}" for code in sorted(inherited))]


@dataclass(frozen=True)
class Curve:
    """A scaling group: points that differ only in their GPU count and in where they ran."""

    mode: Mode
    conditions: Flat  # with its batch or global_batch
    points: list[Point]

    @functools.cached_property
    def counts(self) -> list[int]:
        return sorted({point.gpus for point in self.points})

    def lines(self) -> list[list[Point]]:
        """Splits the points into plot lines, each from a base upwards. A count that ran in two places gives two."""
        by_base: dict[int, list[Point]] = defaultdict(list)
        for point in self.points:
            by_base[id(point.base)].append(point)
        return [line for base, *others in by_base.values() for line in _lines_from(base, others)]


def _lines_from(base: Point, points: list[Point]) -> list[list[Point]]:
    lines = [[base]]
    counts_are_unique = len({point.gpus for point in points}) == len(points)
    for point in points:
        for line in lines:
            if line[-1].gpus < point.gpus and (counts_are_unique or _same_machines(line[-1].first, point.first)):
                line.append(point)
                break
        else:
            lines.append([base, point])
    return [line for line in lines if len(line) > 1] or lines


def curves(results: Iterable[Result]) -> list[Curve]:
    groups: dict[str, tuple[Mode, Flat, list[Result]]] = {}
    for result in results:
        analysed_apart = not result.is_comparable
        if result.valid and result.spec.get("gpus") and not analysed_apart:
            shared = identity.conditions(result)
            for mode, key in _CONSTANT_BATCH_KEY.items():
                if mode == "weak" or result.spec.get(key):
                    conditions = {**shared, key: result.spec.get(key)}
                    group = json.dumps([mode, conditions], sort_keys=True)
                    _, _, runs = groups.setdefault(group, (mode, conditions, []))
                    runs.append(result)
    candidates = [Curve(mode, conditions, _points(conditions, runs)) for mode, conditions, runs in groups.values()]
    return [curve for curve in candidates if curve.mode == "weak" or len(curve.counts) > 1]


def measurements(groups: list[Curve]) -> list[Point]:
    """Every point once, since each run is in exactly one weak-scaling group."""
    return [point for curve in groups if curve.mode == "weak" for point in curve.points]


def without_redundant(groups: list[Curve]) -> list[Curve]:
    """Drops each group with a single GPU count whose runs all appear in a longer curve."""
    in_curves = {run.id for curve in groups if len(curve.counts) > 1 for point in curve.points for run in point.runs}
    return [
        curve
        for curve in groups
        if len(curve.counts) > 1 or any(run.id not in in_curves for point in curve.points for run in point.runs)
    ]


def _points(conditions: Flat, runs: list[Result]) -> list[Point]:
    pools: dict[Hashable, list[Result]] = defaultdict(list)
    for run in runs:
        pools[identity.placement(run)].append(run)
    ordered = sorted(pools.values(), key=lambda pool: pool[0].spec["gpus"])
    fewest_gpus = ordered[0][0].spec["gpus"]
    bases = [pool for pool in ordered if pool[0].spec["gpus"] == fewest_gpus]
    base_points = [Point(conditions, pool, pool) for pool in bases]
    return base_points + [Point(conditions, pool, _base_of(pool[0], bases)) for pool in ordered[len(bases) :]]


def _base_of(run: Result, bases: list[list[Result]]) -> list[Result]:
    """In order of preference: the same machines, cores, devices and sweep; the fastest, if elsewhere; the newest."""

    def closeness(base: list[Result]) -> tuple[bool, bool, bool, bool, float, str]:
        return (
            _same_machines(base[0], run),
            grouping.cores(base[0]) == grouping.cores(run),
            set(grouping.devices(base[0])) <= set(grouping.devices(run)),
            any(other.sweep == run.sweep for other in base),
            0 if _same_machines(base[0], run) else mean(rates(base)).value,
            base[-1].started or "",
        )

    return max(bases, key=closeness)


def _same_machines(smaller: Result, larger: Result) -> bool:
    """Whether the larger run used the smaller one's machines, as far as is known."""
    if grouping.hosts(smaller) and grouping.hosts(larger):
        return set(grouping.hosts(smaller)) <= set(grouping.hosts(larger))
    return smaller.origin == larger.origin or smaller.source == "published"


def rates(runs: list[Result]) -> list[float]:
    return [run.ips for run in runs]


def warning_codes(runs: Iterable[Result]) -> set[str]:
    codes = set()
    for run in runs:
        codes |= {finding["code"] for finding in run.findings if finding["severity"] == "warning"}
        codes |= identity.shortcomings(run)
    return codes
