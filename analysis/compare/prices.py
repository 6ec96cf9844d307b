"""What a GPU costs an hour, rented or bought."""

from dataclasses import dataclass

from scalemark import names
from scalemark.errors import BadInput

HOURS_A_YEAR = 8760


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
    price: float  # as quoted: for an hour, or to buy if there is an ownership
    gpus: int = 1  # how many the price covers
    ownership: Ownership | None = None
    unused: tuple[str, ...] = ()  # the headings of the row's cells that play no part in the cost

    @property
    def per_gpu(self) -> float:
        return self.price / self.gpus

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
class Prices:
    offers: list[Offer]
    currency: str

    def offer(self, device: str) -> Offer | None:
        """The row with the most specific name that matches this device."""
        listed = {offer.device: offer for offer in self.offers}
        best = names.most_specific(listed, device)
        if not all(listed[name].agrees_with(listed[best[0]]) for name in best):
            raise BadInput(f"The prices for {' and '.join(best)} both match {device}. Add a row with that exact name.")
        return listed[best[0]] if best else None

    def per_hour(self, device: str, measured_watts: float | None) -> float | None:
        """For one GPU. None if the device has no usable price."""
        return offer.per_gpu_hour(measured_watts) if (offer := self.offer(device)) else None
