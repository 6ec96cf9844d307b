"""A fleet as its own baseline: each device or node against the best consistent group of its peers."""

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from scalemark.analysis import faults, grouping
from scalemark.analysis.formats import share
from scalemark.analysis.scaling import rates
from scalemark.analysis.statistics import Noise
from scalemark.inspection.check import training
from scalemark.inspection.reference import Comparison, best_group
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result

_HEALTHY_SCATTER = 0.002  # between healthy cards of one model, in public logs
_MAD_TO_SD = 1.4826
_USUAL_TOLERANCE = 0.05
_NOTABLE_CROWDING = 0.9
SHARED = "So suspect what the node's GPUs share: power, cooling or CPU."
_NETWORK = (
    "If each node passes alone, suspect the network: `scalemark fabric` tests it. "
    "If it is this slow by design, lower thresholds.efficiency."
)


@dataclass(frozen=True, eq=False)
class _Member:
    """A device or a node."""

    runs: list[Result]

    @functools.cached_property
    def sound(self) -> list[Result]:
        return faults.sound(self.runs)

    @functools.cached_property
    def cached(self) -> frozenset[bool]:
        """Whether the page cache served its runs. It may have served only some."""
        return frozenset(bool(faults.found([run], Code.CACHED)) for run in self.sound)

    @property
    def is_complete(self) -> bool:
        return bool(self.sound) and not training.broken(self.runs)

    @property
    def speed(self) -> float:
        return _speed(self.sound)

    @property
    def card(self) -> str | None:
        return (self.sound or self.runs)[0].system.get("device")


def comparisons(results: Sequence[Result], efficiency: float, tolerance: float) -> list[Comparison]:
    """Each device against its peers, each node likewise, and each multi-GPU run against linear scaling.

    efficiency: the percentage of linear scaling that a multi-GPU run must reach. A node scales from its fewest
    GPUs with the rest idle, and several nodes from one whole node."""
    by_shape, crowding = defaultdict(list), ""
    for run in filterfalse(is_alone, results):
        by_shape[run.spec.get("nodes") or 1, run.spec["gpus"]].append(run)
    found: list[Comparison] = []
    smallest: list[Result] | None = None  # this and the next are the runs of a typical member
    whole_node: list[Result] | None = None
    for (nodes, gpus), runs in sorted(by_shape.items()):
        peers = _Peers(_members(runs), tolerance / 100)
        part = whole_node if nodes > 1 and whole_node is not None else smallest
        for member in peers.members:
            if len(peers.members) > 1:
                found.append(peers.comparison(member, "device" if gpus == 1 else "node"))
            elif part is None and not member.is_complete:
                found.append(training.of_runs(member.runs, [], "its peers"))
            if part is not None:
                # CPU ranks on one machine all-reduce on their own cores, with no interconnect, so half is enough.
                minimum = efficiency / 2 if member.runs[0].spec.get("gpu") == "cpu" and nodes == 1 else efficiency
                scaled = [run.ips * gpus / run.spec["gpus"] for run in part]
                comparison = training.of_runs(member.runs, scaled, "linear scaling")
                if member.sound and part and member.card != part[0].system.get("device"):
                    comparison = replace(comparison, doubt=f"It is {member.card}, which has no one figure to scale.")
                cause = _NETWORK if nodes > 1 else crowding
                comparison = replace(comparison, if_slow=f"{comparison.if_slow} {cause}".strip())
                found.append(replace(comparison, test="scaling", required=minimum / 100, peers=part))
        if smallest is None:
            smallest = unloaded(loaded := peers.reference(), results)
            if smallest and (kept := _speed(loaded) / _speed(smallest)) < _NOTABLE_CROWDING:
                crowding = f"Beside its neighbours, a typical GPU keeps {share(kept)} of its speed alone. {SHARED}"
        whole_node = peers.reference() if nodes == 1 else whole_node
    return found


def typical(runs: Sequence[Result]) -> list[Result]:
    """Of one point's runs on several devices or nodes, those of the best group's median member."""
    runs = list(filterfalse(is_alone, runs)) or runs
    return _Peers(_members(runs), _USUAL_TOLERANCE).reference()


def is_alone(run: Result) -> bool:
    """Whether this run timed one GPU again while the node's other GPUs were idle."""
    return bool(run.system.get("retested_alone"))


def unloaded(loaded: list[Result], family: Sequence[Result]) -> list[Result]:
    """A typical GPU's runs alone. Few GPUs have any, and those may be faulty, so its loaded runs count if faster."""
    if not loaded or not (alone := list(filter(is_alone, family))):
        return loaded
    best = typical(alone)
    is_unlike = best and best[0].system.get("device") != loaded[0].system.get("device")
    return loaded if best and (is_unlike or _speed(loaded) > _speed(best)) else best


def _speed(runs: list[Result]) -> float:
    return statistics.fmean(rates(runs))


def _members(runs: Sequence[Result]) -> list[_Member]:
    by_place = grouping.grouped(runs, lambda run: (grouping.hosts(run), tuple(run.spec.get("devices") or ())))
    return list(map(_Member, by_place))


class _Peers:
    def __init__(self, members: list[_Member], tolerance: float) -> None:
        self.members = members
        self._any_ran = any(run.valid for member in members for run in member.runs)
        ranked = sorted((member for member in members if member.sound), key=lambda member: -member.speed)
        cards = Counter(member.card for member in ranked)
        self._card = cards.most_common(1)[0][0] if cards else None
        self._tied = [str(card) for card, number in cards.items() if number == cards[self._card]]
        self._cached = statistics.mode(member.cached for member in ranked) if ranked else frozenset()
        self._ranked = [member for member in ranked if member.card == self._card and member.cached & self._cached]
        self._size, self._scatter = _agreeing(self._ranked, tolerance) if self._ranked else (0, 0.0)
        self._rank = {member: index for index, member in enumerate(self._ranked)}

    def reference(self, without: _Member | None = None) -> list[Result]:
        """The runs of the best group's median member (the faster of two), not counting `without`.

        If `without` is the whole group, the runs of the next fastest member."""
        rank = self._rank.get(without, len(self._ranked)) if without else len(self._ranked)
        middle = max(0, self._size - 1 - (rank < self._size)) // 2
        index = middle + (rank <= middle)
        return self._ranked[index].sound if index < len(self._ranked) else []

    def comparison(self, member: _Member, noun: str) -> Comparison:
        peers = self.reference(without=member)
        against = f"the median {noun}" if self._size == len(self._ranked) else f"the best group's median {noun}"
        fault = None
        if member.sound and member.card != self._card and len(self._tied) == 1:
            fault = f"It is {member.card}, but most are {self._card}. Check each model of card separately."
        # If the best group has only this member, skip its outlier test: it is not too fast, the others are slow.
        scatter = None if self._size == 1 and self._rank.get(member) == 0 else self._scatter
        comparison = training.of_runs(member.runs, rates(peers), against)
        if member.sound and member.cached.isdisjoint(self._cached):
            doubt = "Either it or its peers read from the page cache, and the other from storage. Add data.cache=cold."
            comparison = replace(comparison, doubt=doubt)
        if member.sound and len(self._tied) > 1:
            doubt = f"It is {member.card}, and no model is the majority. Check each separately, with devices or nodes."
            comparison = replace(comparison, doubt=doubt)
        if not self._any_ran:
            why = comparison.fault and f"{comparison.fault} No peer gave one either, so check the settings first."
            return replace(comparison, fault=None, doubt=why or comparison.doubt)
        unlike = training.unlike(member.sound, peers)
        return replace(comparison, peers=peers, scatter=scatter, fault=comparison.fault or fault, unlike=unlike)


def _agreeing(ranked: list[_Member], tolerance: float) -> tuple[int, float]:
    """The size of the best group, and the relative standard deviation between healthy members."""
    noise = Noise([rates(member.sound) for member in ranked])
    # Go by the lower bound, since nothing is clearly slower than an erratic card.
    fastest = rates(max(ranked, key=lambda member: noise.mean(rates(member.sound)).low or member.speed).sound)
    ratios = (noise.ratio(rates(member.sound), fastest) for member in ranked)
    contenders = [
        math.log(member.speed)
        for member, ratio in zip(ranked, ratios, strict=True)
        if (ratio.high or ratio.value) >= 1 - tolerance
    ]
    centre = statistics.median_high(contenders)
    spread = _MAD_TO_SD * statistics.median_low(abs(speed - centre) for speed in contenders)
    launch_error = math.sqrt(noise.variance / statistics.median_low(len(member.sound) for member in ranked))
    scatter = max(spread, math.hypot(launch_error, _HEALTHY_SCATTER))
    width = max(3 * math.sqrt(2) * launch_error, min(tolerance, 4 * scatter))
    return len(best_group(map(math.exp, contenders), within=1 - math.exp(-width)).members), scatter
