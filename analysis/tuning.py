"""The speedup from each tuning level and each technique."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scalemark.analysis import contrasts, labels, levels
from scalemark.analysis.formats import formatted, times
from scalemark.analysis.scaling import Point, rates
from scalemark.analysis.statistics import Estimate, Noise
from scalemark.protocol.spec import Flat
from scalemark.terminal import table

# keep_heap sets the two MALLOC variables, and a release may change the timed code of compiled runs alone.
_TUNING = ("tuning", "tuning.", "software.timed_code", "env.MALLOC_MMAP_MAX_", "env.MALLOC_TRIM_THRESHOLD_")
_LEVELS = ["stock", "eager", "compiled"]


@dataclass(frozen=True)
class Gain:
    name: str  # a level, or a technique with its value
    against: str
    on: Point
    off: Point
    noise: Noise

    @property
    def ratio(self) -> Estimate:
        estimate = self.noise.ratio(rates(self.on.runs), rates(self.off.runs))
        return estimate if min(len(self.on.runs), len(self.off.runs)) > 1 else Estimate(estimate.value)

    @property
    def verdict(self) -> Literal["faster", "slower", "no clear difference", "too few runs to tell"]:
        estimate = self.ratio
        if estimate.low is None:
            return "too few runs to tell"
        return "no clear difference" if estimate.covers(1) else "faster" if estimate.value > 1 else "slower"


def gains(points: Sequence[Point]) -> list[tuple[str, list[Gain]]]:
    """For each workload and machine that ran with several tunings: its caption, and the comparisons."""
    comparisons = []
    for family in contrasts.same_machine([point for point in points if point.measured], _TUNING):
        by_level = defaultdict(list)
        for point in sorted(family, key=_level_position):
            by_level[point.conditions["tuning"]].append(point)
        plain = {level: min(members, key=_distance_from_level) for level, members in by_level.items()}
        noise = Noise([rates(point.runs) for point in family])
        level_gains = [Gain(_name(b), _name(a), b, a, noise) for a, b in itertools.pairwise(plain.values())]
        technique_gains = [
            _technique_gain(point, plain[level], noise)
            for level, members in by_level.items()
            for point in members
            if point is not plain[level]
        ]
        technique_gains.sort(key=lambda gain: -gain.ratio.value)
        if level_gains or technique_gains:
            shared = {key: value for key, value in family[0].conditions.items() if not key.startswith("tuning")}
            comparisons.append((labels.summarise({**shared, "gpus": family[0].gpus}), level_gains + technique_gains))
    return comparisons


def as_text(comparisons: Sequence[tuple[str, list[Gain]]]) -> str:
    header = ["tuning", "against", "throughput", ""]
    return "\n\n".join(
        f"{caption}\n" + table(header, [[g.name, g.against, formatted(g.ratio, times), g.verdict] for g in each])
        for caption, each in comparisons
    )


def _level_position(point: Point) -> int:
    level = point.conditions["tuning"]
    return _LEVELS.index(level) if level in _LEVELS else len(_LEVELS)


def _technique_gain(point: Point, plain: Point, noise: Noise) -> Gain:
    """A boolean technique is always reported as on against off, whichever of the two points has it on."""
    changed = {key: value for key, value in _techniques(point).items() if value != plain.conditions.get(key)}
    if len(changed) == 1:
        ((key, value),) = changed.items()
        if isinstance(value, bool):
            on, off = (point, plain) if value else (plain, point)
            return Gain(key.removeprefix("tuning."), f"{_name(plain)} without it", on, off, noise)
    return Gain(_as_overrides(changed) or "the same, with other MALLOC settings", _name(plain), point, plain, noise)


def _name(point: Point) -> str:
    overrides = _as_overrides(_overrides(point))
    return str(point.conditions["tuning"]) + (f" with {overrides}" if overrides else "")


def _overrides(point: Point) -> Flat:
    """Techniques that the user set differently from the level. Those that the device turned off do not count."""
    preset, requested = levels.preset(point.conditions["tuning"]), point.first.requested
    default = {key: True if value == "auto" else value for key, value in preset.items()}
    return {
        key: value
        for key, value in _techniques(point).items()
        if key in preset and value != default[key] and requested.get(key, value) != preset[key]
    }


def _distance_from_level(point: Point) -> tuple[int, int]:
    """Sort key for the run closest to its level: fewest overrides, then fewest `auto` keys overridden."""
    preset, requested = levels.preset(point.conditions["tuning"]), point.first.requested
    return len(_overrides(point)), sum(requested.get(key) != "auto" for key, value in preset.items() if value == "auto")


def _techniques(point: Point) -> Flat:
    return {key: value for key, value in point.conditions.items() if key.startswith("tuning.")}


def _as_overrides(techniques: Flat) -> str:
    return " ".join(f"{key.removeprefix('tuning.')}={labels.as_typed(value)}" for key, value in techniques.items())
