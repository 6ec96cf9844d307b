"""Cards or quotes in order on one workload, and which of them are clearly ahead."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from scalemark.analysis import contrasts
from scalemark.analysis.compare import costs
from scalemark.analysis.compare.prices import Offer
from scalemark.analysis.scaling import Point, rates
from scalemark.analysis.statistics import ratio
from scalemark.protocol.units import Unit

_CLEAR_GAP = 1.03
_WIDEST_TIE = 1.1  # leaders that are further apart tie only because their runs are noisy


@dataclass(frozen=True, eq=False)
class Card:
    """One card's results on one workload and GPU count. With quotes, a card appears once for each."""

    points: list[Point]
    hourly: float | None  # the price of one GPU
    rank: int | None = None  # None if the ranking is by cost and this card has no price
    offer: Offer | None = None  # the quote, if the price list's rows compete
    label: str | None = None  # of the quote

    @property
    def key(self) -> tuple[str, Offer | None]:
        """Finds the same card or quote in another ranking."""
        return self.device, self.offer

    @property
    def gpus(self) -> int:
        return self.points[0].gpus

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

    @functools.cached_property
    def machine_spread(self) -> float:
        return costs.machine_spread(self.points)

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
        return self.hourly and costs.per_million(self.total_ips, self.gpus, self.hourly)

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
    gpus: int  # with as_quoted, the count for the cards that have no server size of their own
    cards: list[Card]  # best first
    by_cost: bool
    at_any_size: Sequence[Point]  # all results of the workload
    as_quoted: bool = False  # each server is at its own GPU count

    @property
    def points(self) -> list[Point]:
        return list(dict.fromkeys(point for card in self.cards for point in card.points))

    @property
    def sizes(self) -> list[int]:
        return sorted({card.gpus for card in self.cards})

    @property
    def has_quotes(self) -> bool:
        return any(card.offer for card in self.cards)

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

    def card(self, like: Card) -> Card | None:
        return next((card for card in self.cards if card.key == like.key), None)


def beats(a: Card, b: Card, *, in_cost: bool) -> bool:
    """Whether a's range is over 3% better than b's, or the 95% interval of their ratio is all in a's favour."""
    # The ratio of speeds at which they are level.
    tie = (a.hourly or 1) * a.gpus / ((b.hourly or 1) * b.gpus) if in_cost else 1
    if a.points == b.points:  # two quotes share their runs' noise, but either vendor may have the slower machine
        is_one_vendor = a.offer and b.offer and a.offer.quote == b.offer.quote
        return tie * (1 if is_one_vendor else a.machine_spread) < 1 - 1e-9
    if min(a.rates) / max(b.rates) > tie * _CLEAR_GAP:
        return True
    low = ratio(a.independent_rates, b.independent_rates).low
    return low is not None and low > tie


def is_faster(a: Card, b: Card) -> bool:
    return a.total_ips > b.total_ips and beats(a, b, in_cost=False)
