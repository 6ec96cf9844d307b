"""Ranks cards on one workload at one server size, by cost if there are prices and otherwise by speed."""

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from scalemark import names
from scalemark.analysis import contrasts, grouping, labels, selection
from scalemark.analysis.compare import costs
from scalemark.analysis.compare.prices import Prices
from scalemark.analysis.scaling import Point, rates
from scalemark.analysis.statistics import ratio
from scalemark.errors import BadInput, one_line
from scalemark.protocol.units import Unit

_CLEAR_GAP = 1.03
_WIDEST_TIE = 1.1  # leaders that are further apart tie only because their runs are noisy
_LARGEST_SERVER = 16  # GPUs, for results that do not say how many nodes they used


@dataclass(frozen=True, eq=False)
class Card:
    """One card's results on one workload and GPU count."""

    points: list[Point]
    hourly: float | None  # the price of one GPU
    rank: int | None = None  # None if the ranking is by cost and this card has no price

    @property
    def device(self) -> str:
        return contrasts.device(self.points[0])

    @property
    def rates(self) -> list[float]:
        return [run.ips for point in self.points for run in point.runs]

    @property
    def independent_rates(self) -> list[float]:
        """Where there are several machines, each counts once however often it ran."""
        by_machine = len(self.points) > 1 and all(point.first.system.get("hosts") for point in self.points)
        return [median(rates(point.runs)) for point in self.points] if by_machine else self.rates

    @property
    def total_ips(self) -> float:
        return median(self.independent_rates)

    @property
    def unit(self) -> Unit:
        return self.points[0].unit

    @property
    def speed(self) -> float:
        """total_ips in the display unit: images/s or tokens/s."""
        return self.unit.from_samples(self.total_ips)

    @property
    def speeds(self) -> list[float]:
        return list(map(self.unit.from_samples, self.rates))

    @property
    def cost_per_million(self) -> float | None:
        """The cost of a million images or sequences."""
        return self.hourly and costs.per_million(self.total_ips, self.points[0].gpus, self.hourly)

    @property
    def cost(self) -> float | None:
        """The cost of a million images, or of a billion tokens."""
        return self.cost_per_million and self.unit.per_cost_basis(self.cost_per_million)

    @property
    def efficiency(self) -> float | None:
        """In percent, against one GPU of the same machine."""
        scaled = [p for p in self.points if p.gpus > p.base_gpus == 1 and not p.base_elsewhere]
        return median(100 * median(rates(p.runs)) / median(rates(p.base)) / p.gpus for p in scaled) if scaled else None

    @property
    def watt_hours(self) -> float | None:
        """Per million images or sequences."""
        per_joule = [value.value for point in self.points if (value := point.metric("images_per_joule"))]
        return 1e6 / median(per_joule) / 3600 if per_joule and all(per_joule) else None


@dataclass(frozen=True, eq=False)
class Ranking:
    workload: str
    gpus: int
    cards: list[Card]  # best first
    by_cost: bool

    @property
    def points(self) -> list[Point]:
        return [point for card in self.cards for point in card.points]

    @property
    def unit(self) -> Unit:
        return self.cards[0].unit

    @property
    def ranked(self) -> list[Card]:
        return [card for card in self.cards if card.rank]

    def is_ahead(self, a: Card, b: Card) -> bool:
        """Whether a ranks above b, and by more than noise."""
        return 0 < (a.rank or 0) < (b.rank or 0) and beats(a, b, in_cost=self.by_cost)

    @functools.cached_property
    def leaders(self) -> list[Card]:
        """The winner, or all that tie for first: the cards that no other is clearly ahead of."""
        return [card for card in self.ranked if not any(self.is_ahead(other, card) for other in self.ranked)]

    @property
    def is_too_noisy(self) -> bool:
        scores = [(card.cost if self.by_cost else None) or card.total_ips for card in self.leaders]
        return bool(scores) and max(scores) > _WIDEST_TIE * min(scores)

    @functools.cached_property
    def choices(self) -> list[Card]:
        """The cards to choose from. Speed breaks a tie in cost, since the same work for the same money ends sooner."""
        if self.is_too_noisy:
            return self.leaders
        return [card for card in self.leaders if not any(is_faster(other, card) for other in self.leaders)]

    def card(self, device: str) -> Card | None:
        return next((card for card in self.cards if card.device == device), None)


@dataclass(frozen=True)
class Reversal:
    ranking: Ranking
    ahead: str  # the card that is ahead there
    behind: str


@dataclass(frozen=True)
class Decision:
    chosen: Ranking
    others: list[Ranking]  # each other workload, at one size
    sizes: list[Ranking]  # the chosen workload at every GPU count

    @property
    def in_other_unit(self) -> Ranking | None:
        """With both image and language models, the first ranking of the kind that was not chosen."""
        source = self.chosen.points[0].first.source
        others = [r for r in self.others if r.unit.noun != self.chosen.unit.noun]
        return next((r for r in others if r.points[0].first.source in (source, "measured")), None)

    @property
    def reversal(self) -> Reversal | None:
        """The highest-ranked pair of cards whose order clearly flips on a workload or size that is not shown."""
        shown = (self.chosen, self.in_other_unit)
        rivals = [r for r in (*self.others, *self.sizes) if r.by_cost == self.chosen.by_cost and _is_training(r)]
        rivals = sorted((r for r in rivals if r not in shown), key=lambda ranking: ranking.gpus != self.chosen.gpus)
        places = [(ranking, {card.device: card for card in ranking.ranked}) for ranking in rivals]
        for first, second in itertools.combinations(self.chosen.ranked, 2):
            for ranking, cards in places if first.rank != second.rank else []:
                ahead, behind = cards.get(second.device), cards.get(first.device)
                if ahead and behind and ranking.is_ahead(ahead, behind):
                    return Reversal(ranking, second.device, first.device)
        return None


def decide(
    points: Sequence[Point], prices: Prices | None = None, *, workload: str | None = None, gpus: int | None = None
) -> Decision | None:
    """None if there is nothing to rank. Raises BadInput if no result has the workload or GPU count."""
    rankings = _rankings(points, prices)
    candidates = _matching(rankings, workload) if workload else rankings
    if gpus and gpus not in (counts := sorted({ranking.gpus for ranking in candidates})):
        present = f"Choose from {', '.join(map(str, counts))}." if counts else "There are no results to rank."
        raise BadInput(f"No card ran {'that workload ' if workload else ''}with --gpus {gpus}. {present}")
    if not candidates:
        return None
    chosen = max((ranking for ranking in candidates if gpus in (None, ranking.gpus)), key=_preference)

    def like_chosen(ranking: Ranking) -> tuple[object, ...]:
        return gpus == ranking.gpus, len(ranking.cards), ranking.gpus == chosen.gpus, _preference(ranking)

    by_workload = {ranking.workload: ranking for ranking in sorted(rankings, key=like_chosen)}  # the last one wins
    del by_workload[chosen.workload]
    sizes = sorted((r for r in rankings if r.workload == chosen.workload), key=lambda ranking: ranking.gpus)
    return Decision(chosen, sorted(by_workload.values(), key=_preference, reverse=True), sizes)


def beats(a: Card, b: Card, *, in_cost: bool) -> bool:
    """Whether a's range is over 3% better than b's, or the 95% interval of their ratio is all in a's favour."""
    tie = (a.hourly or 1) / (b.hourly or 1) if in_cost else 1  # the ratio of speeds at which they are level
    if min(a.rates) / max(b.rates) > tie * _CLEAR_GAP:
        return True
    low = ratio(a.independent_rates, b.independent_rates).low
    return low is not None and low > tie


def is_faster(a: Card, b: Card) -> bool:
    return a.total_ips > b.total_ips and beats(a, b, in_cost=False)


def _preference(ranking: Ranking) -> tuple[object, ...]:
    """The user's own comparison of GPUs comes first, then the most cards, then the largest single server."""
    point = ranking.points[0]
    nodes = {point.first.spec.get("nodes") or (1 if point.gpus <= _LARGEST_SERVER else 2) for point in ranking.points}
    return (
        point.first.source != "published",
        not point.on_cpu,
        point.measured and len(ranking.cards) > 1,
        len(ranking.cards),
        not any(point.short for point in ranking.points),
        point.measured,
        _is_training(ranking),
        point.conditions.get("model") == "resnet50",
        point.unit.priority,
        point.conditions.get("model") != "llama_tiny",
        ranking.gpus if nodes == {1} else -ranking.gpus,
        min(card.speed for card in ranking.cards),
    )


def _is_training(ranking: Ranking) -> bool:
    return ranking.points[0].conditions.get("phase") != "infer"


def _rankings(points: Sequence[Point], prices: Prices | None) -> list[Ranking]:
    """One for each workload and GPU count."""
    usable = [point for point in points if point.conditions.get("phase") in ("train", "infer", None)]
    by_workload = defaultdict(list)
    for family in contrasts.workloads(usable, any_batch=True):
        by_workload[json.dumps([contrasts.workload(family[0]), family[0].on_cpu], sort_keys=True)].append(family)
    first_points = [families[0][0] for families in by_workload.values()]
    return [
        _rank(name, family, prices)
        for name, families in zip(_workload_names(first_points), by_workload.values(), strict=True)
        for family in families
    ]


def _workload_names(points: Sequence[Point]) -> list[str]:
    """Each workload's main settings, and others only where two would have the same name."""
    namesakes = defaultdict(list)
    for point in points:
        settings = contrasts.workload(point)
        main, _ = labels.distinguish([settings], with_device=False)
        name = labels.joined([main, settings.get("table.recipe", ""), "CPU" if point.on_cpu else ""])
        namesakes[name or "unknown workload"].append(point)
    named = {}
    for name, group in namesakes.items():
        _, details = labels.distinguish(list(map(contrasts.workload, group)), with_device=False)
        for number, (point, detail) in enumerate(zip(group, details, strict=True), 1):
            named[point] = labels.joined([name, detail if details.count(detail) == 1 else f"variant {number}"])
    return [named[point] for point in points]


def _rank(workload: str, family: list[Point], prices: Prices | None) -> Ranking:
    cards = []
    for points in contrasts.by_card(family):
        points = _at_their_best(points)
        hourly = [price for point in points if (price := costs.hourly_price(point, prices))]
        cards.append(Card(points, median(hourly) if hourly else None))
    by_cost = sum(card.hourly is not None for card in cards) >= min(2, len(cards))
    scores = {card: card.cost if by_cost else -card.total_ips for card in cards}
    known = sorted(score for score in scores.values() if score)
    cards = [replace(card, rank=known.index(score) + 1 if score else None) for card, score in scores.items()]
    cards.sort(key=lambda card: (card.rank is None, card.rank, -card.total_ips))
    return Ranking(workload, family[0].gpus, cards, by_cost)


def _at_their_best(points: list[Point]) -> list[Point]:
    """Each machine's fastest point, whatever batch, workers or software gave it. One node is preferred to several.

    Rows that name no machine may come from several, so all stay but those with a much smaller batch."""
    machines = defaultdict(list)
    points = [point for point in points if not point.short] or points
    for point in [point for point in points if (point.first.spec.get("nodes") or 1) == 1] or points:
        machines[grouping.hosts(point.first), grouping.devices(point.first)].append(point)
    kept = []
    for (hosts, _), own in machines.items():
        best = max(own, key=contrasts.speed)
        kept += [best] if hosts else [point for point in own if not point.batch or 2 * point.batch > best.batch]
    return kept


def _matching(rankings: Sequence[Ranking], typed: str) -> list[Ranking]:
    """typed: a workload's whole name, or words of it, or KEY=VALUE settings."""

    def words(text: str) -> set[str]:
        return {names.model(word) for word in re.split(r"[\s,()=]+", text) if word}

    def matches(ranking: Ranking, term: str) -> bool:
        if words(term) <= words(ranking.workload):
            return True
        try:
            return "=" in term and bool(selection.select([ranking.points[0].first], selection.parse([term])))
        except BadInput:
            return False

    terms = typed.replace(",", " ").split()
    matching = [ranking for ranking in rankings if words(typed) == words(ranking.workload)]
    matching = matching or [ranking for ranking in rankings if all(matches(ranking, term) for term in terms)]
    if not matching:
        present = list(dict.fromkeys(ranking.workload for ranking in sorted(rankings, key=_preference, reverse=True)))
        advice = "Give some words of one of these:" if present else "There are no results to rank."
        raise BadInput("\n  ".join([f"No workload matches {one_line(typed, 80)!r}. {advice}", *present[:20]]))
    return matching
