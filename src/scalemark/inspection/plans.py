"""What an inspection will launch. The same plan serves running, dry_run=true and `scalemark submit`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from scalemark import terminal
from scalemark.config.compose import Request
from scalemark.driver import summary
from scalemark.driver.launch import allocation
from scalemark.driver.plan import hardware
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned
from scalemark.driver.runner import Runner
from scalemark.protocol.result import Result
from scalemark.protocol.verdicts import Given


@dataclass(frozen=True)
class PlanRow:
    stage: str
    point: Planned  # one that shows its devices
    work: str
    launches: int  # one after another, if nothing needs a retest
    at_once: int = 1
    skip: str | None = None

    @classmethod
    def of_training(cls, stage: str, point: Planned, launches: int, at_once: int = 1) -> Self:
        spec = point.spec
        generated = " (generated images)" if point.dataset and point.dataset["kind"] == "generated" else ""
        batch = "max" if point.seeks_batch else spec.batch
        work = f"{spec.model} {spec.precision} batch={batch} {spec.data.name}{generated}, {spec.steps} steps"
        return cls(stage, point, work, launches, at_once, point.skip)


class Plan(ABC):
    request: Request  # its points size a batch job
    runner: Runner
    kept: Sequence[Result] = ()  # from the stopped attempt that it resumes
    deadline: float | None = None  # by time.monotonic(). No retest or extra round starts that would end after it.

    @abstractmethod
    def rows(self) -> list[PlanRow]: ...

    @abstractmethod
    def duration(self) -> Duration: ...

    @abstractmethod
    def run(self) -> None:
        """Only writes records, and prints progress."""


def given(plan: Plan, *, nodes: int | str, chose_gpus: bool) -> Given:
    """From the job and the user's own keys, so that a plan which leaves a node out cannot pass."""
    settings, points = plan.request.first, [row.point for row in plan.rows()]
    machine, hosts = points[0].machine, allocation.find(settings).hosts
    all_gpus = 0 if points[0].spec.on_cpu else len(machine.gpus)
    gpus = min(all_gpus, hardware.capacity(settings, machine))
    chosen = hosts[:nodes] if isinstance(nodes, int) else hosts
    if chose_gpus:
        largest = max((point.spec for point in points), key=lambda spec: spec.gpus)
        chosen, gpus = chosen[: largest.nodes], min(gpus, largest.per_node)
    chose_cards = (chose_gpus and settings.gpus != "fit") or bool(settings.devices)
    stated = settings.site.gpus_per_node or 0
    is_short = all_gpus and not chose_cards and max(all_gpus, machine.cards) < stated
    return Given(
        hosts=list(chosen),
        gpus=gpus,
        all_nodes=len(hosts),
        all_gpus=all_gpus,
        chose_cards=chose_cards,
        has_nvml=bool(machine.indices),
        stated_gpus=stated if is_short else 0,
    )


def preview(plan: Plan) -> dict[str, object]:
    """Prints the plan, and returns it for --json."""
    rows, duration = plan.rows(), plan.duration()
    terminal.say(terminal.table(["stage", "device", "gpus", "work", "at once", "launches"], list(map(_cells, rows))))
    summary.estimate(duration)
    launches = sum(row.launches for row in rows if not row.skip)
    terminal.say(f"Dry run: {launches:,} {'launch' if launches == 1 else 'launches'} in turn. Nothing was stored.")
    return {"launches": launches, "seconds": duration.seconds}


def _cells(row: PlanRow) -> list[str]:
    point, spec = row.point, row.point.spec
    device = point.placement.device or (f"{spec.gpu or 'GPU'} (assumed)" if point.machine.assumed else "-")
    gpus = f"{spec.gpus} on {spec.nodes} nodes" if spec.nodes > 1 else str(spec.gpus)
    if row.skip:
        return [row.stage, device, gpus, f"skipped: {row.skip}", "-", "-"]
    return [row.stage, device, gpus, row.work, f"{row.at_once:,}", f"{row.launches:,}"]
