"""Each way to run a job, with its time and cost, and the one to choose."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from scalemark.analysis import contrasts, currencies, grouping, scaling
from scalemark.analysis.compare import accounting, costs
from scalemark.analysis.compare.prices import Offer, Prices
from scalemark.analysis.plan import runs, speeds
from scalemark.analysis.plan.job import Job
from scalemark.analysis.plan.speeds import Speed, ends
from scalemark.analysis.scaling import Point
from scalemark.analysis.statistics import Estimate
from scalemark.errors import BadInput
from scalemark.protocol.result import Result

# maybe: the estimate is within the limit, and part of its range is not. unknown: it has no price to hold to a budget.
Meets = Literal["yes", "maybe", "unknown", "no"]
_WORST_FIRST: list[Meets] = ["no", "unknown", "maybe", "yes"]
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Option:
    job: Job
    speed: Speed
    offer: Offer | None = None
    paid_gpus: int | None = None  # includes the idle GPUs of a partly used server
    hourly: float | None = None  # the price of all the paid GPUs
    outlay: float = 0  # the purchase, or the rent for the term or whole periods. The job's cost may be a share of it.

    @property
    def device(self) -> str:
        return contrasts.device(self.speed.point)

    @property
    def gpus(self) -> int:
        return self.speed.gpus

    @property
    def idle_gpus(self) -> int:
        return (self.paid_gpus or self.gpus) - self.gpus

    @functools.cached_property
    def hours(self) -> Estimate:
        return self.speed.rate.map(self.job.hours)

    @functools.cached_property
    def cost(self) -> Estimate | None:
        if not (offer := self.offer) or not (hourly := self.hourly):
            return None
        return self.hours.map(lambda hours: offer.charged_hours(hours) * hourly)

    @property
    def spent(self) -> Estimate | None:
        """What the budget must cover."""
        if not (offer := self.offer) or not (hourly := self.hourly):
            return None
        return self.hours.map(lambda hours: max(hourly * max(hours, offer.billed_hours(hours)), self.outlay))

    @property
    def is_share(self) -> bool:
        return bool(self.cost and self.cost.value * (1 + _ROUNDING) < self.outlay)

    @property
    def gpu_hours(self) -> Estimate:
        return self.hours.map(lambda hours: hours * self.gpus)

    @property
    def cost_or_gpu_hours(self) -> Estimate:
        return self.cost or self.gpu_hours

    @property
    def in_time(self) -> Meets:
        return _within(self.hours, self.job.deadline_hours)

    @property
    def in_budget(self) -> Meets:
        return _within(self.spent, self.job.budget)

    @property
    def meets(self) -> Meets:
        return min(self.in_time, self.in_budget, key=_WORST_FIRST.index)

    @property
    def overrun(self) -> float:
        """The largest ratio of an estimate to its limit."""
        limits = (self.hours, self.job.deadline_hours), (self.spent, self.job.budget)
        return max(((figure.value if figure else math.inf) / limit for figure, limit in limits if limit), default=0)


@dataclass(frozen=True)
class Plan:
    job: Job
    basis: runs.Basis
    prices: Prices | None
    options: list[Option]  # by card, quote and GPU count
    left_out: list[accounting.LeftOut]  # the price list's rows that give no option

    @functools.cached_property
    def useful(self) -> list[Option]:
        """Leaves out an option with idle GPUs if using more of the same servers is faster and no dearer."""
        servers = grouping.grouped(self.options, lambda option: (option.device, option.offer, option.paid_gpus))
        wasteful = {
            option
            for alike in servers
            for option in alike
            if any(other.gpus > option.gpus and other.speed.measured and _is_better(other, option) for other in alike)
        }
        return [each for each in self.options if each not in wasteful or each in (self.recommended, self.nearest)]

    @property
    def best_first(self) -> list[Option]:
        """The useful options: those within the limits first, and then by cost."""

        def place(option: Option) -> tuple[object, ...]:
            is_named = option in (self.recommended, self.nearest)
            amount = option.cost_or_gpu_hours.value
            return not is_named, -_WORST_FIRST.index(option.meets), not option.cost, amount

        return sorted(self.useful, key=place)

    @property
    def owned_already(self) -> Option | None:
        """The cheapest if purchases and commitments are paid for, so that only the job's share counts."""
        timely = (option for option in self.options if option.in_time == "yes")
        return cheapest(option for option in timely if _within(option.cost, self.job.budget) == "yes")

    @property
    def suitable(self) -> list[Option]:
        """The options whose whole range is within the limits."""
        return [option for option in self.options if option.meets == "yes"]

    @functools.cached_property
    def recommended(self) -> Option | None:
        return cheapest(self.suitable)

    @functools.cached_property
    def nearest(self) -> Option | None:
        """If none is recommended, the one that comes closest."""
        if self.recommended:
            return None
        least = min(option.overrun for option in self.options)
        return cheapest(option for option in self.options if option.overrun <= least * (1 + _ROUNDING))

    @property
    def on_cpu(self) -> bool:
        return self.options[0].speed.point.on_cpu

    @property
    def device_hours(self) -> str:
        """The name of what stands in for cost where there is no price."""
        return "rank-hours" if self.on_cpu else "GPU-hours"

    @property
    def currency(self) -> str:
        return self.prices.currency if self.prices else ""


def plan(results: Sequence[Result], job: Job, prices: Prices | None = None) -> Plan:
    """Raises BadInput if the runs or the prices cannot answer the question."""
    if job.budget and not prices:
        raise BadInput("A budget needs prices. Add --prices FILE, a table with the columns device and price_per_hour.")
    if len(stated := currencies.distinct([job.budget_currency, prices.currency if prices else None])) > 1:
        raise BadInput(f"The budget and the prices are in {' and '.join(stated)}. Convert one of them.")
    basis = runs.choose(results, job, {offer.host for offer in prices.offers if offer.host} if prices else ())
    job = replace(job, size=basis.size)
    cards = contrasts.by_card(scaling.measurements(scaling.curves(basis.runs)))
    cards.sort(key=lambda points: contrasts.device(points[0]))
    devices = [contrasts.device(points[0]) for points in cards]
    options = [option for points in cards for option in _of_card(job, basis, points, prices, devices)]
    comparison = accounting.Comparison([point for points in cards for point in points], {o.offer for o in options})
    left_out = accounting.left_out(prices, [comparison]) if prices else []
    if job.budget and not any(option.cost for option in options):
        problem = f"The price list has no usable price for {'; '.join(devices)}. Add one, or leave out --budget."
        raise BadInput(" ".join([problem, *accounting.in_words(left_out)]))
    return Plan(job, basis, prices, options, left_out)


def cheapest(options: Iterable[Option]) -> Option | None:
    """By cost, or by GPU-hours if none has a price. A tie goes to a measured count, and then to the faster."""
    options = list(options)
    options = [option for option in options if option.cost] or options
    amounts = {option: option.cost_or_gpu_hours.value for option in options}
    least = min(amounts.values(), default=0)
    level = (option for option in options if amounts[option] <= least * (1 + _ROUNDING))
    return min(level, key=lambda option: (not option.speed.measured, option.hours.value), default=None)


def _is_better(option: Option, than: Option) -> bool:
    if not option.cost or not than.cost or _WORST_FIRST.index(option.meets) < _WORST_FIRST.index(than.meets):
        return False
    return option.hours.value < than.hours.value and option.cost.value <= than.cost.value * (1 + _ROUNDING)


def _within(figure: Estimate | None, limit: float | None) -> Meets:
    if limit is None:
        return "yes"
    if figure is None:
        return "unknown"
    limit *= 1 + _ROUNDING
    return "yes" if ends(figure)[1] <= limit else "maybe" if figure.value <= limit else "no"


def _of_card(
    job: Job, basis: runs.Basis, points: list[Point], prices: Prices | None, devices: Sequence[str]
) -> list[Option]:
    """Each of the card's offers at each count that it can supply, and then the counts that none can."""

    @functools.cache
    def speeds_of(own: tuple[Point, ...], host: str | None = None) -> list[Speed]:
        used = [run for point in own for run in point.runs]
        tried = (run.spec["gpus"] for run in runs.setbacks_beyond(basis, used, host))
        return speeds.of_card(used, basis.stand_ins, below=min(tried, default=math.inf))

    priced = [
        option
        for offer, own in costs.by_offer(points, prices, devices).items()
        for speed in speeds_of(tuple(own), offer.host)
        if prices and (option := _priced(job, speed, offer, prices))
    ]
    shapes = {(option.gpus, option.speed.nodes) for option in priced}
    return priced + [
        Option(job, speed) for speed in speeds_of(tuple(points)) if (speed.gpus, speed.nodes) not in shapes
    ]


def _priced(job: Job, speed: Speed, offer: Offer, prices: Prices) -> Option | None:
    """Servers are paid for whole. None for a server smaller than the measured node, as the job would need a network."""
    size = offer.server_gpus or 1
    working = offer.per_gpu_hour(costs.watts(speed.point))
    if not working or (prices.is_server(offer) and size < speed.per_node):
        return None
    unpowered = replace(offer, ownership=offer.ownership and replace(offer.ownership, per_kwh=0))
    paid = size * math.ceil(speed.gpus / size)
    if speed.per_node < size <= scaling.GPUS_PER_NODE:  # each node is a server. A larger quote may be for several.
        paid = size * speed.nodes
    idle = (paid - speed.gpus) * (unpowered.per_gpu_hour(None) or 0)
    outlay = paid * offer.per_gpu * (1 if offer.ownership else offer.billed_hours(job.hours(speed.rate.value)))
    return Option(job, speed, offer, paid, working * speed.gpus + idle, outlay)
