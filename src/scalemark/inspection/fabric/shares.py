"""Each timing of a collective as a share of the best consistent group of timings like it."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scalemark.inspection.fabric import capacity
from scalemark.inspection.reference import best_group
from scalemark.protocol.fabric import Measurement
from scalemark.terminal import some

Hosts = tuple[str, ...]
LIMIT = 0.85  # healthy pairs in public logs fall to 89% of the best, by their path through the switches
_LONE_LIMIT = 0.75  # against a single fast figure, which may be luck
_LOWEST_LIMIT = 0.5
LARGE_BYTES = 2**26  # a log that stops below this size shows latency, not bandwidth
_MIN_SHARED_BYTES = 2**20
_QUARTILE_TO_SD = 2.22  # Rousseeuw and Croux's Qn


@dataclass(frozen=True)
class FleetRate:
    gb_s: float
    noise_limit: float  # a share below this is beyond the fleet's scatter
    in_all: tuple[str, ...]  # hosts that are in all of its runs, and so are compared only with themselves


@dataclass(frozen=True, eq=False)
class Rated:
    measurement: Measurement
    gb_s: float | None  # at the largest sizes
    reference: FleetRate | None  # None if nothing like it ran elsewhere
    crowded: bool = False  # it is low, but a crossing showed that other pairs were the cause
    by_pcie: bool = False  # PCIe may limit it. That varies tenfold by host, so use the floor and not peers.

    @property
    def share(self) -> float | None:
        return self.gb_s / self.reference.gb_s if self.gb_s is not None and self.reference else None

    @property
    def slow(self) -> bool:
        return self.share is not None and self.share < LIMIT and not (self.crowded or self.by_pcie)

    @property
    def clearly_slow(self) -> bool:
        return self.slow and self.reference is not None and (self.share or 0) < self.reference.noise_limit

    @property
    def wrong(self) -> bool:
        return self.measurement.wrong > 0 or not all(size["correct"] for size in self.measurement.sizes)

    @property
    def finished(self) -> bool:
        return self.measurement.outcome == "ok"

    def __str__(self) -> str:
        run = self.measurement
        name: str = "the test" if run.collective == "unknown" else run.collective
        if run.stage == "cross":
            name = "their exchange"
        if self.wrong:
            return f"{name} delivered wrong values"
        if self.share is not None and self.reference and (self.finished or self.slow):
            return f"{name} gave {self.gb_s:.3g} GB/s, {self.share:.0%} of the fleet's {self.reference.gb_s:.3g}"
        ending = {"ok": "finished", "incomplete": "stopped early"}.get(run.outcome, run.outcome)
        ending += f" on {some(run.failed_on)}" if run.failed_on else ""
        return f"{name} {ending}" + (f" ({run.reason.rstrip('.')})" if run.reason else "")


def place(run: Measurement) -> tuple[str, ...]:
    """The hosts, sorted. Empty if they are not named: many machines call themselves localhost."""
    return () if run.hosts == ("localhost",) or run.doubt else tuple(sorted(set(run.hosts)))


def has_shape(run: Measurement) -> bool:
    """Whether its nodes and GPUs are known. Without that, no figure can be called slow."""
    return bool(run.gpus) and not run.doubt


def source(run: Measurement) -> str:
    """Where to find it, for a message."""
    return f"cycle {run.round + 1} of {run.origin}" if run.stage == "log" and run.round else run.origin


def in_all(runs: Sequence[Measurement]) -> tuple[str, ...]:
    return tuple(sorted(set(place(runs[0])).intersection(*map(place, runs))))


def figure(run: Measurement, up_to: int) -> float:
    """The best bus bandwidth from half that size up to it."""
    return max(size["bus_gb_s"] for size in run.sizes if up_to / 2 <= size["bytes"] <= up_to)


def rate(measurements: Sequence[Measurement]) -> list[Rated]:
    """A run is compared with others of the same collective, shape and build, at the largest shared size."""
    timed = [run for run in measurements if _has_figure(run)]
    kinds = {id(run): _kind(run) for run in timed}
    wanted = {(kinds[id(run)], run.largest_bytes) for run in timed}
    peers = defaultdict(list)
    for run in timed:
        # Retests have the network to themselves, so they would raise the bar for pairs that shared it.
        if run.stage != "retest" and run.collective != "unknown" and has_shape(run):
            for size in {size["bytes"] for size in run.sizes}:
                if (kinds[id(run)], size) in wanted:
                    peers[kinds[id(run)], size].append(run)
    noise = _retest_scatter(timed)
    references = {
        key: fleet_rate([figure(run, key[1]) for run in runs], noise.get(key, 0), in_all(runs))
        for key, runs in peers.items()
        if len({place(run) or run.origin for run in runs}) > 1
    }

    def rated(run: Measurement) -> Rated:
        if not _has_figure(run):
            return Rated(run, None, None)
        kind, own = kinds[id(run)], run.largest_bytes
        sizes = [size["bytes"] for size in run.sizes if size["bytes"] >= min(own, _MIN_SHARED_BYTES)]
        by_size = {size: reference for size in sizes if (reference := references.get((kind, size)))}
        independent = [size for size, reference in by_size.items() if not reference.in_all]
        shared = max(independent or by_size, default=own)
        return Rated(run, figure(run, shared), by_size.get(shared))

    return _mark_pcie(list(map(rated, measurements)))


def _mark_pcie(rated: list[Rated]) -> list[Rated]:
    """Only the network explains a run that is under the floor although its nodes clear it by themselves."""
    low = {
        run: not capacity.clears_pcie_floor(run.measurement, run.gb_s)
        for run in rated
        if run.gb_s is not None and capacity.through_pcie(run.measurement)
    }
    alone = {run.measurement.hosts[0] for run in low if low[run] and len(run.measurement.hosts) == 1}
    by_pcie = {run for run in low if not low[run] or alone.intersection(run.measurement.hosts)}
    return [replace(run, by_pcie=True) if run in by_pcie else run for run in rated]


def build(run: Measurement) -> tuple[str, bool, float]:
    """What sets a sound run's speed. Only runs that share it are peers."""
    return run.device or "", capacity.through_pcie(run), capacity.least_fitted(run)


def _kind(run: Measurement) -> tuple[object, ...]:
    return run.collective, len(run.hosts), run.gpus, run.doubt, build(run)


def _has_figure(run: Measurement) -> bool:
    return run.gpus != 1 and run.largest_bytes >= (1 if run.outcome == "ok" else LARGE_BYTES)


def fleet_rate(figures: list[float], noise: float = 0, hosts_in_all: Hosts = ()) -> FleetRate | None:
    ranked = sorted((each for each in figures if each > 0), reverse=True)
    if not ranked:
        return None
    limit = max(_LOWEST_LIMIT, min(LIMIT, math.exp(-3 * max(noise, _scatter(ranked)))))
    group = best_group(ranked, within=1 - limit, lucky=len(ranked) // 20).members
    typical = statistics.median(group)
    # A figure just below healthy ones is no clear fault, even if the limit falls between them.
    lowest = min(each for each in ranked if each >= typical * LIMIT) / typical
    noise_limit = min(limit, 0.95 * lowest)
    return FleetRate(typical, noise_limit if len(group) > 1 else min(noise_limit, _LONE_LIMIT), hosts_in_all)


def _retest_scatter(timed: Sequence[Measurement]) -> dict[object, float]:
    """By kind and size, the relative standard deviation between retests of the same hosts."""
    repeats = defaultdict(list)
    for run in timed:
        if run.stage == "retest" and (gb_s := figure(run, run.largest_bytes)) > 0:
            repeats[(_kind(run), run.largest_bytes), place(run)].append(math.log(gb_s))
    variances = defaultdict(list)
    for (key, _), logs in repeats.items():
        if len(logs) > 1:
            variances[key].append(statistics.variance(logs))
    return {key: math.sqrt(statistics.fmean(each)) for key, each in variances.items()}


def _scatter(ranked: list[float]) -> float:
    """Relative standard deviation. It goes by the closest figures, so a second, slower group hardly raises it."""
    if len(ranked) < 5:
        return 0
    sample = ranked[:: 1 + len(ranked) // 64]
    gaps = sorted(math.log(high / low) for high, low in itertools.combinations(sample, 2))
    return _QUARTILE_TO_SD * gaps[len(gaps) // 4]
