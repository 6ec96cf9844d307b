"""What a check is judged against: a baseline, and the limits."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, Self

from scalemark import names
from scalemark.analysis import differences, identity, labels
from scalemark.errors import BadInput
from scalemark.files import digest
from scalemark.inspection.check.bandwidth import Minimum
from scalemark.inspection.order import Order
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat

Rate = Literal["matrix", "memory", "host-copy"]
Levels = dict[str, dict[str, float]]  # such as the PCIe generation, by a card's UUID or model and then by kind
FLEET_SIZE = "fleet_size"  # in an attempt's options, if a sweep has larger points: the arguments of Baseline.within


@dataclass(frozen=True)
class RateMinimum:
    """What a probe must give on each GPU."""

    test: Rate
    figure: float
    card: str | None = None

    @property
    def unit(self) -> str:
        return "TFLOP/s" if self.test == "matrix" else "GB/s"

    @property
    def name(self) -> str:
        return f"the {self.test} rate of {self.card or 'any card'}"

    def is_for(self, device: str | None) -> bool:
        return names.is_for(self.card, device)


@dataclass(frozen=True)
class BaselinePoint:
    """The baseline's runs of one point."""

    runs: list[Result]
    exact: bool  # a stated minimum

    @property
    def name(self) -> str:
        known = labels.settings(self.runs[0])
        return labels.summarise({**known, "device": known.get("device") or "any card", "source": "measured"})

    @property
    def noun(self) -> str:
        return "the minimum" if self.exact else "the baseline"

    @property
    def rates(self) -> list[float]:
        return [run.ips for run in self.runs]

    @property
    def card(self) -> str | None:
        return self.runs[0].system.get("device")

    @property
    def nodes(self) -> int | None:
        return self.runs[0].spec.get("nodes")

    def is_for(self, device: str | None) -> bool:
        return names.is_for(self.card, device)

    def settings(self) -> dict[str, str]:
        """The overrides that run the same workload."""
        return identity.overrides(self.runs[0])

    def mismatches(self, run: Result) -> list[str]:
        """Why the run is not comparable with this point. A setting that a table omits matches any value."""
        return list(map(str, differences.from_baseline(self.runs[0], run)))


@dataclass(frozen=True)
class Baseline:
    name: str
    source: str  # as --baseline would give the same one again
    points: list[BaselinePoint]  # none for a fleet, or for a file that requires only probes
    bandwidths: list[Minimum]
    sweep: str | None = None  # the one that was taken, if the source is a store
    rates: list[RateMinimum] = field(default_factory=list)
    gpus_by_host: dict[str, int] = field(default_factory=dict)  # how many that sweep tested
    levels: Levels = field(default_factory=dict)  # that sweep's
    left_out: list[str] = field(default_factory=list)  # what it holds and no check can test, as Judgement.not_checked
    order: Order = field(default_factory=Order)

    @property
    def exact(self) -> bool:
        return bool(self.bandwidths or self.rates) or any(point.exact for point in self.points[:1])

    @property
    def tolerance(self) -> float:
        """The default, in percent."""
        return 0 if self.exact else 5

    @property
    def is_fleet(self) -> bool:
        return not (self.points or self.bandwidths or self.rates)

    @property
    def needs_training(self) -> bool:
        return bool(self.points) or self.is_fleet

    @property
    def digest(self) -> str:
        """Of its figures alone, so that a later release gives the same."""
        stated = [*(row.busbw for row in self.bandwidths), *(row.figure for row in self.rates)]
        return digest(
            [sorted(point.rates for point in self.points), sorted(stated), *[asdict(self.order)] * bool(self.order)]
        )

    def within(self, nodes: int, per_node: int | None) -> Self:
        """Without a sweep's points that need more nodes, or more GPUs in each. A stated minimum always binds."""

        def fits(point: BaselinePoint) -> bool:
            own, gpus = point.nodes or 1, point.runs[0].spec["gpus"]
            return point.exact or (own <= nodes and gpus <= own * (per_node or gpus))

        if not (points := list(filter(fits, self.points))):
            return self
        larger = [f"{point.name}, which needs more than this check has." for point in self.points if not fits(point)]
        return replace(self, points=points, left_out=[*self.left_out, *larger])

    def described(self) -> Flat:
        """With its figures, since the file or sweep may not last as long as the verdict."""
        figures = [
            {"point": point.name, "unit": point.runs[0].unit.rate, "values": [run.speed for run in point.runs]}
            for point in self.points
        ]
        figures += [{"point": row.name, "unit": "GB/s", "values": [row.busbw]} for row in self.bandwidths]
        figures += [{"point": row.name, "unit": row.unit, "values": [row.figure]} for row in self.rates]
        return {"baseline": self.name, "figures": figures}


@dataclass(frozen=True)
class Terms:
    baseline: Baseline
    tolerance: float  # percent
    efficiency: float  # in a fleet, the percentage of linear scaling that a multi-GPU run must reach


def match(points: Sequence[BaselinePoint], run: Result) -> BaselinePoint:
    mismatches = [point.mismatches(run) for point in points]
    if all(mismatches):
        raise BadInput(
            f"The baseline is not comparable with {run.name}: its closest point differs in "
            f"{labels.and_list(min(mismatches, key=len))}. Give the same settings, or another baseline."
        )
    comparable = [point for point, reasons in zip(points, mismatches, strict=True) if not reasons]
    return max(comparable, key=lambda point: point.runs[0].ips)  # the strictest
