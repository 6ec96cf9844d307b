"""What a GPU costs an hour, rented or bought."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from scalemark import names
from scalemark.errors import BadInput

HOURS_A_YEAR = 8760
HOURS = {"second": 1 / 3600, "minute": 1 / 60, "hour": 1, "day": 24, "week": 168, "month": 730, "year": HOURS_A_YEAR}
_with_memory = functools.lru_cache(256)(names.with_memory)


@dataclass(frozen=True)
class Ownership:
    """What turns a purchase price into an hourly cost."""

    years: float
    utilisation: float = 1  # the share of its life in which it trains
    per_kwh: float = 0
    watts: float | None = None  # of one GPU. None: use the measured power.


@dataclass(frozen=True)
class Offer:
    """One row of a price list."""

    device: str  # as the user typed it
    price: float  # as quoted: for its period, or to buy if there is an ownership
    gpus: int = 1  # how many the price covers
    ownership: Ownership | None = None
    unused: tuple[str, ...] = ()  # the headings of the row's cells that play no part in the cost
    quote: str | None = None  # the row's name: its vendor, its quote, or both
    server_gpus: int | None = None  # the row's GPU count, even if its price is for each. None if it gives none.
    host: str | None = None  # the machine whose runs give its speed. None: every machine with that card.
    variant: frozenset[str] = frozenset()  # what its other cells add to its card's name, such as pcie or 40gb
    committed_hours: float = 0  # the minimum rental term
    notes: tuple[tuple[str, str], ...] = ()  # the heading and text of each cell that is not a price, a card or a name
    period: str = "hour"  # that a rent pays for, from HOURS
    billed_by: str | None = None  # the period that is paid for at once, if it is a day or longer

    @property
    def terms(self) -> str:
        return "bought" if self.ownership else "rented"

    @property
    def billing(self) -> str:
        return f"rented by the {self.billed_by}" if self.billed_by else self.terms

    @property
    def per_gpu(self) -> float:
        """To buy, or for an hour."""
        return self.price / HOURS[self.period] / self.gpus

    @property
    def division(self) -> str:
        """Such as "24 / 8" or "2,400 / 730 h". Empty if the price is already that of one GPU."""
        hours = HOURS[self.period]
        to_hour = f" / {hours:,} h" if hours > 1 else f" x {1 / hours:,.0f}" if hours < 1 else ""
        steps = to_hour + (f" / {self.gpus}" if self.gpus > 1 else "")
        return steps and f"{self.price:,.10g}{steps}"

    def billed_hours(self, hours: float) -> float:
        """A rent by the day or longer is paid for whole periods."""
        period = HOURS[self.billed_by or "hour"]
        return max(self.committed_hours, period * math.ceil(hours / period) if self.billed_by else 0)

    def charged_hours(self, hours: float) -> float:
        """A job bears whole days or months of rent, but only its share of a longer term or of a purchase."""
        return self.billed_hours(hours) if self.billed_by and self.committed_hours <= HOURS["month"] else hours

    def fits(self, device: str) -> bool:
        """Whether its card may be this device, and nothing else in its row says otherwise."""
        return _names(self.device, device) and (not self.variant or names.is_variant(device, self.variant))

    def per_gpu_hour(self, measured_watts: float | None) -> float | None:
        """None if it pays for electricity and its power is unknown."""
        if not (owned := self.ownership):
            return self.per_gpu
        watts = owned.watts or measured_watts or 0
        if owned.per_kwh and not watts:
            return None
        return self.per_gpu / (owned.years * HOURS_A_YEAR * owned.utilisation) + watts / 1000 * owned.per_kwh

    def agrees_with(self, other: "Offer") -> bool:
        """Whether one GPU costs the same in both."""
        return self.ownership == other.ownership and abs(self.per_gpu - other.per_gpu) <= 1e-9 * self.per_gpu


@dataclass(frozen=True)
class Skipped:
    """A row of a price list that gives no offer."""

    device: str
    quote: str | None
    why: str  # a clause, with the next move


@dataclass(frozen=True)
class Prices:
    offers: list[Offer]
    currency: str
    skipped: list[Skipped] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)  # its titles and footnotes

    @functools.cached_property
    def has_quotes(self) -> bool:
        """Whether its rows compete: they have names, or a card has several. Otherwise it gives each card one price."""
        return any(offer.quote for offer in self.offers) or len({o.device for o in self.offers}) < len(self.offers)

    @functools.cached_property
    def _mixes_terms(self) -> bool:
        return len({offer.billing for offer in self.offers}) > 1

    def offers_for(self, device: str, among: Collection[str] = ()) -> list[Offer]:
        """Every row that prices this device. Of one vendor's rows for the same server, the most exact name wins.

        among: the devices that are being compared. A quote that may be for several of them prices none,
        unless it names a host."""
        alike = defaultdict(list)
        for offer in self.offers:
            if offer.fits(device):
                alike[(offer.quote, offer.server_gpus, offer.billing) if self.has_quotes else None].append(offer)
        offers = [_most_exact(rows, device) for rows in alike.values()]
        unclear = {name for name in {offer.device for offer in offers} if variants(name, {device, *among}) != [device]}
        return [
            offer
            for offer in offers
            if offer.host or offer.device not in unclear or not (offer.quote or self.is_server(offer))
        ]

    def is_server(self, offer: Offer) -> bool:
        """Whether it is ranked at its own GPU count."""
        return self.has_quotes and offer.server_gpus is not None

    def label(self, offer: Offer, card: str | None = None) -> str:
        """Such as "Acme (8 x H100, rented)". card replaces the card's name as the row gives it."""
        hardware = f"{offer.server_gpus} x " * bool(offer.server_gpus) + names.without_brand(card or offer.device)
        terms = [offer.billing] if self._mixes_terms else []
        subject, *details = [offer.quote, hardware, *terms] if offer.quote else [hardware, *terms]
        return f"{subject} ({', '.join(details)})" if details else subject


def variants(listed: str, devices: Collection[str]) -> list[str]:
    """Those of the devices that a row's card may be."""
    matching = sorted(device for device in devices if _names(listed, device))
    return [device for device in matching if names.same_name(listed, device)] or matching


def _names(listed: str, device: str) -> bool:
    return names.names_card(listed, device) or names.names_card(listed, _with_memory(device))


def _most_exact(offers: list[Offer], device: str) -> Offer:
    if len(offers) == 1:
        return offers[0]
    listed = {offer.device: offer for offer in offers}
    best = names.most_specific(listed, device) or names.most_specific(listed, _with_memory(device))
    if not all(listed[name].agrees_with(listed[best[0]]) for name in best):
        raise BadInput(f"The prices for {' and '.join(best)} both match {device}. Add a row with that exact name.")
    return listed[best[0]]
