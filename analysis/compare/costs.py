"""Cost and training time from throughput."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from scalemark.analysis import contrasts, grouping
from scalemark.analysis.compare.prices import Offer, Prices
from scalemark.analysis.scaling import Point, rates
from scalemark.protocol.result import Result

EPOCHS = 90
_UNEQUAL = 1.1  # machines whose speeds are further apart cannot stand for each other
_NOTICEABLE = 1.05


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
    rows = prices.offers_for(device, among)
    return [offer for offer in rows if not offer.host or any(ran_on(run, offer.host) for run in point.runs)]


def ran_on(run: Result, host: str) -> bool:
    """host is a quote's: a machine's name, or where machines share a name, the id of a sweep."""
    names = (each.casefold() for name in grouping.hosts(run) for each in (name, name.split(".")[0]))
    return host == run.sweep or host.casefold() in names


def by_offer(points: Iterable[Point], prices: Prices | None, among: Collection[str]) -> dict[Offer, list[Point]]:
    """The measured points that each row of the price list applies to. A quote with a host gets only that host's.

    A named quote is left out if its machines differ in speed by over 10%, since it could be for any of them."""
    priced = defaultdict(list)
    for point in points:
        for offer in offers(point, prices, among):
            priced[offer].append(point)
    return {offer: own for offer, own in priced.items() if not (offer.quote and unequal_machines(own))}


def machine_spread(points: Iterable[Point]) -> float:
    """A fast machine's speed over a slow one's, or 1 if they hardly differ."""
    pair = unequal_machines(points, _NOTICEABLE)
    return contrasts.speed(pair[0]) / contrasts.speed(pair[1]) if pair else 1


def unequal_machines(points: Iterable[Point], apart: float = _UNEQUAL) -> tuple[Point, Point] | None:
    """The best points of a fast machine and a clearly slower one, at the largest GPU count that shows such a gap.

    The fastest and slowest tenths of a fleet do not count."""

    def work(point: Point) -> str:
        shape = [contrasts.device(point), point.gpus, point.first.spec.get("nodes"), point.short]
        return json.dumps([contrasts.workload(point), shape], sort_keys=True)

    placed = sorted((p for p in points if grouping.hosts(p.first)), key=lambda p: (-p.gpus, -contrasts.speed(p)))
    for alike in grouping.grouped(placed, work):
        best: list[Point] = []
        for point in alike:
            if all(_are_different_machines(point.first, other.first) for other in best):
                best.append(point)
        fast, slow = best[len(best) // 10], best[-1 - len(best) // 10]
        if min(rates(fast.runs)) > apart * max(rates(slow.runs)):
            return fast, slow
    return None


def _are_different_machines(a: Result, b: Result) -> bool:
    return grouping.hosts(a) != grouping.hosts(b) or grouping.share_no_card(a, b)


def hourly_price(point: Point, prices: Prices | None) -> float | None:
    """The lowest hourly price of one of the point's GPUs, with electricity at the power that it drew."""
    return min(filter(None, (offer.per_gpu_hour(watts(point)) for offer in offers(point, prices))), default=None)
