"""Groups measurements into families that differ in one thing: the card, framework, precision, batch or data source."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scalemark import names
from scalemark.analysis import grouping, identity
from scalemark.analysis.scaling import Point, rates
from scalemark.analysis.statistics import Estimate, ratio
from scalemark.protocol import hooks
from scalemark.protocol.result import Result
from scalemark.protocol.spec import FOR_TENSOR_CORES, SET_BY_PARALLEL, Flat

_LOADER_SOFTWARE = ("software.dali", "software.pillow", "software.decoder", "software.timed_code")
DATA_KEYS = ("data", "data.", "dataset", "dataset.", *_LOADER_SOFTWARE)
SOFTWARE_KEYS = ("runtime", "runtime.", "software.", "env.", "tuning.fused_optimizer")  # the last needs a recent torch
FRAMEWORK_KEYS = [*SOFTWARE_KEYS, "backend", "preset", "preset.", "tool", "method", "launcher"]
FRAMEWORK_KEYS += ["tuning.", "precision.", "data.prefetch"]
PARALLEL_KEYS = ["parallel", "tuning.fused_optimizer", *(f"tuning.{name}" for name in SET_BY_PARALLEL)]
_WIDEST_FIRST = ["fp32", "tf32", "bf16", "fp16", "fp8"]


@dataclass(frozen=True)
class Contrast:
    points: list[Point]
    base: Point

    def ratio(self, point: Point) -> Estimate:
        return Estimate(1.0) if point is self.base else ratio(rates(point.runs), rates(self.base.runs))


def speed(point: Point) -> float:
    return point.total_ips.value


def device(point: Point) -> str:
    return str(point.conditions.get("device"))


def framework(point: Point) -> str | None:
    return point.conditions.get("preset") or point.conditions.get("backend")


def is_card(typed: str | None, point: Point) -> bool:
    return typed is not None and names.names_card(typed, device(point))


def several_cards(points: Sequence[Point]) -> bool:
    return len(set(map(device, points))) > 1


def by_card(points: Sequence[Point]) -> list[list[Point]]:
    cards = defaultdict(list)
    for point in points:
        cards[device(point)].append(point)
    return list(cards.values())


def workload(point: Point) -> Flat:
    """The conditions that describe the work and not the machine, apart from the batch.

    A hook counts too, since it may leave one card with a cold cache and another with a warm one."""
    conditions = _without(_as_requested(point), ("batch",))
    return {key: value for key, value in conditions.items() if identity.is_work(key) or key == hooks.KEY}


def workloads(points: Sequence[Point], *, any_batch: bool = False) -> list[list[Point]]:
    """Families that ran the same work on known devices, fastest first. CPU ranks are never compared with GPUs."""
    with_device = [point for point in points if point.conditions.get("device")]
    families = _families(with_device, lambda p: [workload(p), any_batch or p.batch, p.gpus, p.on_cpu])
    return [sorted(family, key=speed, reverse=True) for family in families]


def hardware(points: Sequence[Point], baseline: str | None, *, best_batch: bool) -> list[Contrast]:
    families = workloads(points, any_batch=best_batch)
    if best_batch:
        families = list(map(_at_best_batch, families))
    return [Contrast(family, _baseline_point(family, baseline)) for family in families if several_cards(family)]


def _at_best_batch(family: list[Point]) -> list[Point]:
    """Each machine's fastest point, fastest first. Empty unless several batch sizes ran."""
    family = [point for point in family if point.batch]
    if len({point.batch for point in family}) < 2:
        return []
    return sorted((max(machine, key=speed) for machine in same_machine(family, ("batch",))), key=speed, reverse=True)


def _baseline_point(family: list[Point], baseline: str | None) -> Point:
    """Of the slowest card that matches the baseline (or of the slowest card), the most repeated point, then newest."""
    exact = [point for point in family if device(point).lower() == (baseline or "").lower()]
    matches = exact or [point for point in family if is_card(baseline, point)] or family[-1:]
    on_slowest_card = [point for point in matches if device(point) == device(matches[-1])]
    return max(on_slowest_card, key=lambda point: (len(point.runs), point.runs[-1].started or ""))


def default_baseline(points: Sequence[Point]) -> str | None:
    """The card in the most comparisons, counting those at the same batch if there are any. Ties go to the slowest."""
    families = [family for family in workloads(points) if several_cards(family)]
    families = families or [family for family in workloads(points, any_batch=True) if several_cards(family)]
    appearances = Counter(name for family in families for name in set(map(device, family)))
    last_places = Counter(device(family[-1]) for family in families)
    return max(sorted(appearances), key=lambda name: (appearances[name], last_places[name]), default=None)


def precision(points: Sequence[Point]) -> list[Contrast]:
    """Relative to the widest precision that ran."""

    def position(point: Point) -> int:
        name = point.conditions["precision"]
        return _WIDEST_FIRST.index(name) if name in _WIDEST_FIRST else len(_WIDEST_FIRST)

    keys = ("precision", "precision.", "software.torchao")
    families = _varying(points, lambda point: point.conditions.get("precision"), keys)
    return [Contrast(sorted(family, key=position), min(family, key=position)) for family in families]


def software(points: Sequence[Point]) -> list[Contrast]:
    """Container images or Python environments on one machine, relative to the one that ran first."""

    def stack(point: Point) -> str:
        return str([item for item in sorted(point.conditions.items()) if item[0].startswith(("runtime", "software."))])

    families = _varying([point for point in points if point.measured], stack, SOFTWARE_KEYS)
    ordered = [sorted(family, key=lambda point: point.first.started or "") for family in families]
    return [Contrast(family, family[0]) for family in ordered]


def frameworks(points: Sequence[Point]) -> list[Contrast]:
    """Relative to PyTorch, or else to the slowest."""
    families = [sorted(family, key=speed, reverse=True) for family in _varying(points, framework, FRAMEWORK_KEYS)]
    return [Contrast(family, next((p for p in family if framework(p) == "pytorch"), family[-1])) for family in families]


def parallel(points: Sequence[Point]) -> list[Contrast]:
    """Relative to DDP, or else to FSDP. Language models come first."""

    def name(point: Point) -> str:
        return str(point.conditions["parallel"])

    families = _varying([point for point in points if point.measured], name, PARALLEL_KEYS)
    ordered = [sorted(family, key=name) for family in families]
    ordered.sort(key=lambda family: (family[0].unit.priority, -family[0].gpus))
    return [Contrast(family, family[0]) for family in ordered]


def data_sources(points: Sequence[Point]) -> list[Contrast]:
    """Relative to synthetic data."""
    contrasts = []
    for family in _varying(points, lambda point: point.conditions.get("data"), DATA_KEYS):
        ordered = sorted(family, key=lambda point: (point.conditions["data"] != "synthetic", -speed(point)))
        if ordered[0].conditions["data"] == "synthetic":
            contrasts.append(Contrast(ordered, ordered[0]))
    return contrasts


def batches(points: Sequence[Point], results: Sequence[Result]) -> list[tuple[Contrast, list[int]]]:
    """Relative to the fastest batch, with the batches that ran out of memory."""
    too_large = defaultdict(set)
    for result in results:
        if result.status == "oom" and result.spec.get("batch"):
            too_large[_memory_key(result)].add(result.spec["batch"])
    contrasts = []
    for ordered in batch_series(points):
        failed = sorted(too_large[_memory_key(ordered[0].first)] - {point.batch for point in ordered})
        if len(ordered) > 1 or failed:
            contrasts.append((Contrast(ordered, max(ordered, key=speed)), failed))
    return contrasts


def batch_series(points: Sequence[Point]) -> list[list[Point]]:
    """Families that differ only in their batch, each in order of batch."""
    families = same_machine([point for point in points if point.batch], ("batch",))
    return [sorted(family, key=lambda point: point.batch) for family in families]


def _memory_key(result: Result) -> str:
    """Matches an out-of-memory run to its family. It omits the inventory, which a run that failed early lacks."""
    settings = _without(identity.conditions(result), ("cpu", "power_limit_w", "dataset.file_system", "software."))
    return json.dumps([settings, result.spec.get("gpus"), grouping.hosts(result)], sort_keys=True)


def _varying(points: Sequence[Point], value: Callable[[Point], object], ignored: Sequence[str]) -> list[list[Point]]:
    """Families on one machine that hold more than one value."""
    families = same_machine([point for point in points if value(point)], ignored)
    return [family for family in families if len(set(map(value, family))) > 1]


def same_machine(points: Sequence[Point], ignored: Sequence[str]) -> list[list[Point]]:
    """Families that ran on the same machine and devices, and differ only in the ignored keys."""

    def key(point: Point) -> object:
        run = point.first
        conditions = _as_requested(point) if "precision" in ignored else point.conditions
        place = grouping.hosts(run), grouping.devices(run), grouping.cores(run)
        return _without(conditions, ignored), point.gpus, place

    return _families(points, key)


def _as_requested(point: Point) -> Flat:
    """The conditions, with `auto` counted as on, so that each card and precision is compared in its own best layout."""
    keys = (f"tuning.{name}" for name in FOR_TENSOR_CORES)
    requested = point.first.requested
    return point.conditions | {key: True for key in keys if requested.get(key) == "auto" and key in point.conditions}


def _families(points: Sequence[Point], key: Callable[[Point], object]) -> list[list[Point]]:
    """Groups the points by key, largest group first."""
    families = defaultdict(list)
    for point in _without_smoke_tests(points):
        families[json.dumps(key(point), sort_keys=True)].append(point)
    return sorted(families.values(), key=lambda family: (-len(family), family[0].gpus))


def _without_smoke_tests(points: Sequence[Point]) -> list[Point]:
    """A short run is compared, with its warning, only if no sound run has the same settings."""
    settings = [json.dumps([_without(point.conditions, ()), point.gpus], sort_keys=True) for point in points]
    sound = {key for key, point in zip(settings, points, strict=True) if not point.short}
    return [point for key, point in zip(settings, points, strict=True) if not (point.short and key in sound)]


def _without(conditions: Flat, ignored: Sequence[str]) -> Flat:
    """A name that ends in a dot stands for every key under it. Whether a run was short is always ignored."""
    ignored = (*ignored, "window")
    prefixes = tuple(name for name in ignored if name.endswith("."))
    return {key: value for key, value in conditions.items() if key not in ignored and not key.startswith(prefixes)}
