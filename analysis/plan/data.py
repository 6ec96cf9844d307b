"""Holds speeds on stand-in data to what the same machine did on data that is more like the job's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from scalemark.analysis import faults, grouping, scaling
from scalemark.analysis.scaling import Point
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result

_KEEPS_UP = 0.9  # of the speed on the stand-in
_SAME_SIZE = 0.05  # a dataset's size is often typed rounded


class Data(IntEnum):
    """The least like the job's first."""

    SYNTHETIC = 0
    GENERATED = 1
    CACHED = 2
    REAL = 3
    THE_JOBS = 4

    @property
    def words(self) -> str:
        return ("synthetic data", "generated images", "cached images", "real images", "the job's dataset")[self]


@dataclass(frozen=True)
class Starved:
    point: Point  # slowed by reading its data
    stand_ins: list[Result]  # the runs that it rules out


@dataclass
class StandIns:
    """What becomes of the runs on stand-in data. Runs are given by id."""

    starved: list[Starved] = field(default_factory=list)
    replaced: set[str] = field(default_factory=set)  # measured again on better data, so only good for a scaling fit
    share: dict[str, float] = field(default_factory=dict)  # the least of this speed that better data kept


def of(run: Result, size: float) -> Data:
    """size is the images in the job's epoch."""
    dataset = run.dataset or {}
    if run.spec.get("data") == "synthetic":
        return Data.SYNTHETIC
    if dataset.get("kind") == "generated":
        return Data.GENERATED
    if math.isclose(dataset.get("count") or 0, size, rel_tol=_SAME_SIZE):
        return Data.THE_JOBS
    return Data.CACHED if faults.found([run], Code.CACHED) else Data.REAL


def weigh(machines: Sequence[Sequence[Result]], size: float) -> StandIns:
    """Stand-ins fill the counts that better data did not run, unless the better data slowed that machine."""
    found = StandIns()
    for runs in machines:
        kinds = sorted(grouping.grouped(runs, lambda run: of(run, size)), key=lambda own: of(own[0], size))
        while len(kinds) > 1:
            better = scaling.measurements(scaling.curves(kinds.pop()))
            stand_ins = [run for own in kinds for run in own]
            if starved := _starved(better, stand_ins, found):
                found.starved.append(Starved(starved, stand_ins))
                break
    return found


def _starved(better: Sequence[Point], stand_ins: list[Result], found: StandIns) -> Point | None:
    """The largest count at which even the fastest settings did not keep up. Notes in found what the others show."""
    points = scaling.measurements(scaling.curves(stand_ins))
    for alike in sorted(grouping.grouped(better, lambda point: point.gpus), key=lambda own: -own[0].gpus):
        best = max(alike, key=lambda point: point.speed.value)
        twins = [point for point in points if point.gpus <= best.gpus and _settings(point) == _settings(best)]
        share = min((best.speed.value / twin.speed.value for twin in twins), default=1)
        same_count = {run.id for twin in twins if twin.gpus == best.gpus for run in twin.runs}
        if share < _KEEPS_UP or (not same_count and faults.found(best.runs, Code.DATA_WAIT)):
            return best
        found.replaced |= same_count
        found.share |= {run.id: min(share, found.share.get(run.id, 1)) for run in stand_ins}
    return None


def _settings(point: Point) -> list[object]:
    """Those that would explain a gap in speed as well as the data does."""
    return [point.first.spec.get(key) for key in ("precision", "tuning", "batch", "accumulate")]
