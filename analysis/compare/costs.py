"""Cost and training time from throughput."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from scalemark.analysis.compare.prices import Offer, Prices
from scalemark.analysis.scaling import Point

EPOCHS = 90


def per_million(total_ips: float, gpus: int, hourly: float) -> float:
    return 1e6 / total_ips / 3600 * gpus * hourly


def watts(point: Point) -> float | None:
    """What one of its GPUs drew."""
    efficiency = point.metric("images_per_joule")
    return point.total_ips.value / efficiency.value / point.gpus if efficiency and efficiency.value else None


def offers(point: Point, prices: Prices | None, among: Collection[str] = ()) -> list[Offer]:
    """The rows that price the point's card, less those for another machine. among is as in Prices.offers_for."""
    if not prices or not (device := point.conditions.get("device")):
        return []
    hosts = {name.casefold() for host in point.first.system.get("hosts") or [] for name in (host, host.split(".")[0])}
    return [offer for offer in prices.offers_for(device, among) if not offer.host or offer.host.casefold() in hosts]


def by_offer(points: Iterable[Point], prices: Prices | None, among: Collection[str]) -> dict[Offer, list[Point]]:
    """The points that each row prices. A quote that names a host prices only that machine's."""
    priced = defaultdict(list)
    for point in points:
        for offer in offers(point, prices, among):
            priced[offer].append(point)
    return dict(priced)


def hourly_price(point: Point, prices: Prices | None) -> float | None:
    """The lowest hourly price of one of the point's GPUs, with electricity at the power that it drew."""
    return min(filter(None, (offer.per_gpu_hour(watts(point)) for offer in offers(point, prices))), default=None)
