"""How long runs will take, estimated from earlier runs or else from a slow card's rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scalemark.analysis import identity
from scalemark.config.schema import Settings
from scalemark.driver.plan import models
from scalemark.driver.plan.points import Planned
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Spec
from scalemark.terminal import count

START_SECONDS, BATCH_TRIALS = 60, 5
_COMPILE_SECONDS = 300
_GPU_IPS, _CPU_IPS = 200, 2  # images/s per rank: ResNet-50 on a P100, and on one core
_GPU_FLOPS, _CPU_FLOPS = 50e12, 30e9  # FLOP/s of a language model: on a V100, and on one core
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
            return self.plus(trials * START_SECONDS, f"{trials} trials of {START_SECONDS} s for batch=max")
        return self


@dataclass(frozen=True)
class Launches:
    """One point, launched several times in a row."""

    settings: Settings
    gpus: int
    times: int
    spec: Spec | None = None  # if the point has been planned


def of_points(points: Sequence[tuple[Planned, int]], earlier: Sequence[Result]) -> Duration:
    """Each point comes with the number of times that it runs."""
    return of_launches([Launches(p.settings, p.spec.gpus, n, p.spec) for p, n in points if n and not p.skip], earlier)


def of_launches(points: Sequence[Launches], earlier: Sequence[Result]) -> Duration:
    usable = [run for run in earlier if run.source == "measured" and run.valid and run.started and run.ended]
    usable = [run for run in usable if not run.spec.get("preset")]  # an external tool's step count is unknown
    known, guessed, total = 0, 0, 0.0
    for point in points:
        if nearest := _nearest(point, usable):
            known += point.times
            seconds = _seconds_from_run(nearest, point)
        else:
            guessed += point.times
            seconds = _guessed_seconds(point)
        total += point.times * min(point.settings.timeout, seconds)
    assumptions = []
    if known:
        assumptions.append(f"{count(known, 'run')} timed from like runs in the store, at their rate per rank")
    if guessed:
        assumptions.append(
            f"{count(guessed, 'run')} with no like run in the store, taken as {START_SECONDS} s to start, "
            f"{_COMPILE_SECONDS} s for any compiling, and {_GPU_IPS} images/s per GPU ({_CPU_IPS} per CPU rank)"
        )
        if any(point.settings.is_language_model for point in points):
            assumptions.append(f"for a language model, {_GPU_FLOPS / 1e12:g} TFLOP/s per GPU instead")
    return Duration(total, assumptions)


def clock(seconds: float) -> str:
    whole = round(seconds)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"


def _nearest(point: Launches, earlier: list[Result]) -> Result | None:
    """The earlier run of the same workload with the closest rank count. Ties go to the latest."""
    requested, spec = point.settings.flat(), point.spec
    if spec:  # check and diagnose record the precision that auto became
        earlier = [run for run in earlier if run.spec.get("precision") == spec.precision]
        earlier = [run for run in earlier if (run.spec.get("gpu") == "cpu") == spec.on_cpu]
    keys = [key for key in _SAME_WORK if not (spec and key == "precision")]
    alike = [run for run in earlier if all(run.requested.get(key, requested[key]) == requested[key] for key in keys)]
    return min(reversed(alike), key=lambda run: abs(math.log(run.spec["gpus"] / point.gpus)), default=None)


def _seconds_from_run(run: Result, point: Launches) -> float:
    assert run.started_at and run.ended_at
    spec = run.spec
    step_seconds = (run.metrics["step_ms"] or 0) / 1000
    overhead = (run.ended_at - run.started_at).total_seconds() - step_seconds * (spec["warmup"] + spec["steps"])
    images = _images_per_rank(point, spec["warmup"], spec["steps"], spec["batch"])
    return float(max(0, overhead) + images / (run.ips / spec["gpus"]))


def _guessed_seconds(point: Launches) -> float:
    settings = point.settings
    on_cpu = point.spec.on_cpu if point.spec else settings.gpu.name == "cpu"
    if seq_len := models.seq_len(settings):
        sequences = _images_per_rank(point, 3, 10, 4) if on_cpu else _images_per_rank(point, 10, 50, 4)
        flops = sequences * seq_len * SHAPES[settings.model].flops_per_token(seq_len)
        timed = flops / (_CPU_FLOPS if on_cpu else _GPU_FLOPS)
    elif on_cpu:
        timed = _images_per_rank(point, 3, 10 if settings.data.name == "synthetic" else 80, 4) / _CPU_IPS
    else:  # PyTorch's loader has a long queue, and so a long window
        timed = _images_per_rank(point, 50, 600 if settings.data.name == "imagenet" else 200, 256) / _GPU_IPS
    return start_seconds(settings) + timed


def start_seconds(settings: Settings) -> int:
    return START_SECONDS + (0 if settings.tuning.compile == "none" else _COMPILE_SECONDS)


def _images_per_rank(point: Launches, warmup: int, steps: int, batch: int) -> float:
    """warmup, steps and batch are the fallbacks for settings that are still auto."""
    if point.spec:
        return (point.spec.warmup + point.spec.steps) * point.spec.step_images
    settings = point.settings
    warmup = settings.warmup if isinstance(settings.warmup, int) else warmup
    steps = settings.steps if isinstance(settings.steps, int) else steps
    batch = settings.batch if isinstance(settings.batch, int) else batch
    per_step = settings.global_batch / point.gpus if settings.global_batch else batch * settings.accumulate
    return (warmup + steps) * per_step
