"""One card's speed at each GPU count that was measured, and at those that the scaling model reaches beyond them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from scalemark.analysis import grouping, projection, scaling
from scalemark.analysis.plan.data import StandIns
from scalemark.analysis.scaling import Mode, Point
from scalemark.analysis.statistics import Estimate
from scalemark.protocol.result import Result


@dataclass(frozen=True, eq=False)
class Speed:
    gpus: int
    per_node: int  # the GPUs that work together in one machine
    rate: Estimate  # in images or tokens a second
    global_batch: int | None
    point: Point  # whose settings give this speed
    runs: list[Result]  # every run behind this speed
    measured: bool = True  # False for a projection

    @property
    def nodes(self) -> int:
        return math.ceil(self.gpus / self.per_node)


def of_card(runs: Sequence[Result], stand_ins: StandIns, below: float) -> list[Speed]:
    """In order of GPU count, each with the fastest settings. Only counts under below are projected."""

    def held(speed: Speed) -> Speed:
        """Its range reaches down by what the same machine lost on data that is more like the job's."""
        share, (low, high) = stand_ins.share.get(speed.point.first.id, 1), ends(speed.rate)
        return replace(speed, rate=Estimate(speed.rate.value, low * share, high)) if share < 1 else speed

    curves = scaling.curves(runs)
    points = scaling.measurements(curves)
    points = [point for point in points if point.first.id not in stand_ins.replaced] or points
    by_count = grouping.grouped(points, lambda point: point.gpus)
    measured = sorted((speed for points in by_count for speed in _measured(points)), key=lambda speed: speed.gpus)
    projected = (
        speed
        for curve in curves
        for line in curve.lines()
        for speed in _projected(line, curve.mode)
        if measured[-1].gpus < speed.gpus < below and speed.point.first.id not in stand_ins.replaced
    )
    beyond = (_across_machines(_fastest_of_each(each)) for each in grouping.grouped(projected, lambda s: s.gpus))
    return list(map(held, measured + sorted(beyond, key=lambda speed: speed.gpus)))


def _measured(points: list[Point]) -> list[Speed]:
    """One count's speed on its fewest nodes, and on more wherever that was faster."""
    speeds = [
        Speed(point.gpus, _per_node(point), _with_runs(point), point.first.spec.get("global_batch"), point, point.runs)
        for point in points
    ]
    kept: list[Speed] = []
    for alike in grouping.grouped(sorted(speeds, key=lambda speed: speed.nodes), lambda speed: speed.nodes):
        speed = _across_machines(_fastest_of_each(alike))
        if not kept or speed.rate.value > kept[-1].rate.value:
            kept.append(speed)
    return kept


def _with_runs(point: Point) -> Estimate:
    """The 95% interval of the mean, widened to hold every run: the job is one launch, and not the mean of many."""
    bounds = [*ends(point.speed), *(run.speed for run in point.runs)]
    return Estimate(point.speed.value, min(bounds), max(bounds)) if len(point.runs) > 1 else point.speed


def _per_node(point: Point) -> int:
    nodes = point.first.spec.get("nodes")
    return math.ceil(point.gpus / nodes) if nodes else min(point.gpus, scaling.GPUS_PER_NODE)


def _fastest_of_each(speeds: Sequence[Speed]) -> list[Speed]:
    """The fastest speed of each machine."""

    def machine(speed: Speed) -> tuple[object, ...]:
        run = speed.point.first
        return grouping.hosts(run) or run.origin, grouping.devices(run)

    return [max(own, key=lambda speed: speed.rate.value) for own in grouping.grouped(speeds, machine)]


def _across_machines(speeds: Sequence[Speed]) -> Speed:
    """The median machine, with a range that holds them all."""
    ordered = sorted(speeds, key=lambda speed: speed.rate.value)
    middle = ordered[(len(ordered) - 1) // 2]
    if len(ordered) == 1:
        return middle
    lows, highs = zip(*(ends(speed.rate) for speed in ordered), strict=True)
    rate = Estimate(median(speed.rate.value for speed in ordered), min(lows), max(highs))
    return replace(middle, rate=rate, runs=[run for speed in ordered for run in speed.runs])


def _projected(line: Sequence[Point], mode: Mode) -> list[Speed]:
    """The range spans the scaling models that fit, widened by the best fit's error and the last point's range."""
    if not (forecast := projection.project(line, mode)):
        return []
    last = line[-1]
    slowest, fastest = (end / last.speed.value for end in ends(_with_runs(last)))
    error = 1 + forecast.fits[0].error / 100
    runs = [run for point in forecast.points for run in point.runs]
    speeds = []
    for gpus in forecast.counts:
        rate = forecast.at(gpus).map(last.unit.from_samples)
        low, high = ends(rate)
        rate = Estimate(rate.value, low * slowest / error, high * fastest * error)
        batch = last.first.spec.get("global_batch")
        if batch and mode == "weak":
            batch = batch // last.gpus * gpus
        elif batch and batch % (gpus * (last.conditions.get("accumulate") or 1)):
            continue  # it cannot be split over so many ranks
        per_node = _per_node(last) if (last.first.spec.get("nodes") or 1) > 1 else gpus
        speeds.append(Speed(gpus, per_node, rate, batch, last, runs, measured=False))
    return speeds


def ends(estimate: Estimate) -> tuple[float, float]:
    """The low and high ends of its range. An end that is missing or not positive is replaced by the value."""
    positive = estimate.map(float)
    return positive.low or estimate.value, positive.high or estimate.value
