"""The timing loop: the only one, for every backend and device."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from scalemark.worker.workload import Workload


@dataclass
class Progress:
    """Written by the loop, read by another thread."""

    stage: str = "starting"
    step: int = 0


@dataclass(frozen=True)
class Timings:
    warmup_seconds: float
    seconds: float  # the window: wall time between two barriers
    step_seconds: list[float]  # each timed step on the device's timeline, its wait included
    wait_seconds: list[float]  # how long the device stood without a batch before each step


def measure(
    workload: Workload,
    warmup: int,
    steps: int,
    progress: Progress,
    meters: Sequence[AbstractContextManager[Any]] = (),
) -> Timings:
    began = time.perf_counter()
    progress.stage = "warm-up"
    for step in range(warmup):
        progress.step = step
        workload.step(workload.next_batch())
    workload.barrier()
    warmup_seconds = time.perf_counter() - began

    timeline = workload.open_window(2 * steps + 1)
    progress.stage, progress.step = "timing", 0
    with contextlib.ExitStack() as window:
        for meter in meters:
            window.enter_context(meter)
        workload.barrier()
        opened = time.perf_counter()
        timeline.mark()
        for step in range(steps):
            progress.step = step
            batch = workload.next_batch()
            timeline.mark()
            workload.step(batch)
            timeline.mark()
        workload.barrier()
        seconds = time.perf_counter() - opened

    progress.stage = "finishing"
    intervals = timeline.intervals()
    waits, work = intervals[0::2], intervals[1::2]
    return Timings(warmup_seconds, seconds, [a + b for a, b in zip(waits, work)], waits)


class HostTimeline:
    """For a device that works while the host waits, as a CPU does."""

    def __init__(self) -> None:
        self._marks: list[float] = []

    def mark(self) -> None:
        self._marks.append(time.perf_counter())

    def intervals(self) -> list[float]:
        return [b - a for a, b in zip(self._marks, self._marks[1:])]
