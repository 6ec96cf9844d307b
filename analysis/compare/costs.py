"""Cost and training time from throughput."""

from scalemark.analysis.compare.prices import Prices
from scalemark.analysis.scaling import Point

EPOCHS = 90


def per_million(total_ips: float, gpus: int, hourly: float) -> float:
    return 1e6 / total_ips / 3600 * gpus * hourly


def hourly_price(point: Point, prices: Prices | None) -> float | None:
    """The hourly price of one of the point's GPUs, with electricity at the power that it drew."""
    efficiency = point.metric("images_per_joule")
    watts = point.total_ips.value / efficiency.value / point.gpus if efficiency and efficiency.value else None
    device = point.conditions.get("device")
    return prices.per_hour(device, watts) if prices and device else None
