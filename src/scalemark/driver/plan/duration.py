"""How long runs will take, estimated from earlier runs or else from the card's published rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scalemark.analysis import identity
from scalemark.config.schema import Settings
from scalemark.driver.plan import rates
from scalemark.driver.plan.points import Planned
from scalemark.protocol.result import Result
from scalemark.terminal import count, some

START_SECONDS, BATCH_TRIALS = 30, 5
_CPU_START_SECONDS, _COMPILE_SECONDS = 8, 300
_CACHED_COMPILE_SECONDS = 45  # a repeat traces the model again, and loads the kernels that the first run compiled
# A run's rate per rank stands for a point's if these agree. The two that are left out change it little.
_SAME_WORK = [key for key in (*identity.MAIN_KEYS, "gpu") if key not in ("accumulate", "exchange")]


@dataclass(frozen=True)
class Duration:
    seconds: float
    assumptions: list[str]
    exact: float = 0  # the part of `seconds` that is known exactly, such as a soak's length

    def plus(self, seconds: float, assumption: str) -> "Duration":
        return Duration(self.seconds + seconds, [*self.assumptions, assumption], self.exact)

    def with_trials(self, points: Sequence[Planned]) -> "Duration":
        """Adds the time of the batch=max trials. Each costs about one start-up."""
        if trials := BATCH_TRIALS * sum(point.seeks_batch for point in points):
            each = launch_seconds(all(point.spec.on_cpu for point in points))
            return self.plus(trials * each, f"{trials} trials of {each} s for batch=max")
        return self


@dataclass(frozen=True)
class Launches:
    """One point, launched several times in a row."""

    settings: Settings
    gpus: int
    times: int
    planned: Planned | None = None

    @classmethod
    def of(cls, point: Planned, times: int) -> "Launches":
        return cls(point.settings, point.spec.gpus, times, point)


def of_points(points: Sequence[tuple[Planned, int]], earlier: Sequence[Result]) -> Duration:
    """Each point comes with the number of times that it runs."""
    return of_launches([Launches.of(p, n) for p, n in points if n and not p.skip], earlier)


def of_launches(points: Sequence[Launches], earlier: Sequence[Result]) -> Duration:
    usable = [run for run in earlier if run.source == "measured" and run.valid and run.started and run.ended]
    usable = [run for run in usable if not run.spec.get("preset")]  # an external tool's step count is unknown
    known, guessed, total = 0, list[Launches](), 0.0
    for point in points:
        if nearest := _nearest(point, usable):
            known += point.times
            first = repeat = _seconds_from_run(nearest, point)
        else:
            guessed.append(point)
            first = repeat = _guessed_seconds(point)
            repeat -= 0 if point.settings.tuning.compile == "none" else _COMPILE_SECONDS - _CACHED_COMPILE_SECONDS
        limit = point.settings.timeout
        total += min(1, point.times) * min(limit, first) + max(0, point.times - 1) * min(limit, repeat)
    assumptions = []
    if known:
        assumptions.append(f"{count(known, 'run')} timed from like runs in the store, at their rate per rank")
    if guessed:
        ranks = list(map(_rank, guessed))
        runs, start = sum(point.times for point in guessed), max(launch_seconds(not rank.card) for rank in ranks)
        compiles = any(point.settings.tuning.compile != "none" for point in guessed)
        unseen = any(
            rank.card and not (p.planned and p.planned.placement.cards) for p, rank in zip(guessed, ranks, strict=True)
        )
        assumptions.append(
            f"{count(runs, 'run')} with no like run in the store, taken as {start} s to start, "
            + (f"{_COMPILE_SECONDS} s to compile ({_CACHED_COMPILE_SECONDS} s for a repeat), " if compiles else "")
            + f"and the rates of {some(sorted({rank.name for rank in ranks}))}"
            + (" (with no card to probe, the slowest variant of any memory size)" if unseen else "")
        )
    return Duration(total, assumptions)


def clock(seconds: float) -> str:
    whole = round(seconds)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"


def _nearest(point: Launches, earlier: list[Result]) -> Result | None:
    """The earlier run of the same workload with the closest rank count. Ties go to the latest."""
    requested, spec = point.settings.flat(), point.planned and point.planned.spec
    if spec:  # check and diagnose record the precision that auto became
        earlier = [run for run in earlier if run.spec.get("precision") == spec.precision]
        earlier = [run for run in earlier if (run.spec.get("gpu") == "cpu") == spec.on_cpu]
    keys = [key for key in _SAME_WORK if not (spec and key == "precision")]
    alike = [run for run in earlier if all(run.requested.get(key, requested[key]) == requested[key] for key in keys)]
    return min(reversed(alike), key=lambda run: abs(math.log(run.spec["gpus"] / point.gpus)), default=None)


def _seconds_from_run(run: Result, point: Launches) -> float:
    assert run.started_at and run.ended_at
    spec = run.spec
    step = (run.metrics["step_ms"] or 0) / 1000
    overhead = (run.ended_at - run.started_at).total_seconds() - step * (spec["warmup"] + spec["steps"])
    steps, images = _work_per_rank(point, spec["warmup"], spec["steps"], spec["batch"])
    return float(max(0, overhead) + steps * images / (run.ips / spec["gpus"]))


def _guessed_seconds(point: Launches) -> float:
    settings, rank = point.settings, _rank(point)
    if settings.is_language_model:
        warmup, steps, batch = (10, 50, 4) if rank.card else (3, 10, 4)
    elif rank.card:  # PyTorch's loader has a long queue, and so a long window
        warmup, steps, batch = 50, 600 if settings.data.name == "imagenet" else 200, 256
    else:
        warmup, steps, batch = 3, 10 if settings.data.name == "synthetic" else 80, 4
    steps, images = _work_per_rank(point, warmup, steps, batch)
    step = rates.step_seconds(settings, rank, images, point.planned.cost if point.planned else None)
    return start_seconds(settings, on_cpu=not rank.card) + steps * step


def step_seconds(point: Planned) -> float:
    """An estimate from the card's published rates."""
    return rates.step_seconds(point.settings, _rank(Launches.of(point, 1)), point.spec.step_images, point.cost)


def launch_seconds(on_cpu: bool) -> int:
    """What a launch takes beyond its steps: importing the framework and, on GPUs, starting CUDA, NCCL and cuDNN."""
    return _CPU_START_SECONDS if on_cpu else START_SECONDS


def start_seconds(settings: Settings, *, on_cpu: bool = False) -> int:
    compiling = 0 if settings.tuning.compile == "none" else _COMPILE_SECONDS
    return launch_seconds(on_cpu or settings.gpu.name == "cpu") + compiling


def _rank(point: Launches) -> rates.Rank:
    settings, planned = point.settings, point.planned
    if planned:
        spec, found = planned.spec, [card["name"] for card in planned.placement.cards]
        return rates.Rank(None if spec.on_cpu else rates.slowest_card(settings, found), spec.precision, spec.threads)
    precision = "fp16" if settings.precision.name == "auto" else settings.precision.name
    return rates.Rank(None if settings.gpu.name == "cpu" else rates.slowest_card(settings, []), precision)


def _work_per_rank(point: Launches, warmup: int, steps: int, batch: int) -> tuple[int, float]:
    """The steps, and the images in each. warmup, steps and batch are the fallbacks for settings that are still auto."""
    if point.planned:
        spec = point.planned.spec
        return spec.warmup + spec.steps, spec.step_images
    settings = point.settings
    warmup = settings.warmup if isinstance(settings.warmup, int) else warmup
    steps = settings.steps if isinstance(settings.steps, int) else steps
    batch = settings.batch if isinstance(settings.batch, int) else batch
    per_step = settings.global_batch / point.gpus if settings.global_batch else batch * settings.accumulate
    return warmup + steps, per_step
