"""One rank's soak loop. Each round replays the training steps alone, then with an all-reduce across ranks."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import NamedTuple, Protocol

from scalemark.files import digest, write_json
from scalemark.protocol import soak
from scalemark.protocol.soak import Period, SoakRequest, Trace
from scalemark.worker.loop import Progress
from scalemark.worker.monitor import Monitor
from scalemark.worker.workload import Job, Workload

_ROUND_SECONDS, _OPENING_SECONDS = 30, 10  # the first rounds are short, since a card heats within a minute
_MIN_ROUNDS = 30  # a short soak has short rounds
_ALLREDUCE_SHARE = 0.2  # of a round


class Replay(NamedTuple):
    trace: Trace
    losses_finite: bool
    wrong_sums: int
    short_of_memory: bool  # see Journal for this field and peak_memory
    peak_memory: int | None


class Replaying(Workload, Protocol):
    nondeterministic: str | None

    def replay(self, with_allreduce: bool) -> Replay:
        """Reruns the same steps from the initial state and waits for them, optionally with an all-reduce per step."""


def run(request: SoakRequest, job: Job, workload: Replaying, progress: Progress, folder: Path) -> None:
    gpu = workload.gpu()
    with Monitor(folder / soak.JOURNAL.format(job.rank), gpu["uuid"] if gpu else None, job.local_rank == 0) as monitor:
        _Soak(job, workload, progress, monitor, folder).run(request["seconds"])


class _Soak:
    def __init__(self, job: Job, workload: Replaying, progress: Progress, monitor: Monitor, folder: Path) -> None:
        self._workload, self._progress, self._monitor, self._folder = workload, progress, monitor, folder
        self._work = job.spec.steps * job.spec.step_images * job.spec.unit.per_sample  # of one replay
        self._runs_allreduce = job.spec.gpus > 1 and job.spec.exchange
        self._needs_retest = False  # set after the first mismatch, so that at least one more replay follows

    def run(self, seconds: float) -> None:
        self._replay(with_allreduce=False)  # untimed, as it includes framework set-up; its checksums still count
        self._barrier()
        journal = self._monitor.journal
        self._monitor.start_clock()
        while not journal.finished:
            usual = _OPENING_SECONDS if len(journal.opening) < soak.OPENING_ROUNDS else _ROUND_SECONDS
            self._monitor.add_round(self._round(min(usual, seconds / _MIN_ROUNDS, seconds - self._monitor.elapsed())))
            done = self._monitor.elapsed() >= seconds and journal.replays >= soak.MIN_REPLAYS
            self._progress.stage = soak.WAITING
            journal.finished = all(self._workload.gather(done and not self._needs_retest))

    def _round(self, seconds: float) -> Period:
        alone = [self._replay(with_allreduce=False)]
        while sum(alone) < seconds * (1 - _ALLREDUCE_SHARE if self._runs_allreduce else 1):
            alone.append(self._replay(with_allreduce=False))
        together = []
        if self._runs_allreduce:
            self._progress.stage = soak.WAITING
            wanted = max(1, round(_ALLREDUCE_SHARE * seconds / min(alone)))
            count = min(self._workload.gather(wanted))  # every rank must run the same number
            together = [self._replay(with_allreduce=True) for _ in range(count)]
        work = self._work
        return Period(self._monitor.elapsed(), work * len(alone), sum(alone), work * len(together), sum(together))

    def _replay(self, *, with_allreduce: bool) -> float:
        """Runs one replay and records it. Returns its duration in seconds, checksums included."""
        self._progress.stage = soak.ALLREDUCE if with_allreduce else soak.REPLAYING
        began = time.perf_counter()
        replay = self._workload.replay(with_allreduce)
        name = digest(replay.trace.steps)
        seconds = time.perf_counter() - began
        self._progress.step += 1
        with self._monitor.editing() as journal:
            journal.nondeterministic = self._workload.nondeterministic
            journal.short_of_memory, journal.peak_memory = replay.short_of_memory, replay.peak_memory
            journal.wrong_sums += replay.wrong_sums
            is_new = journal.add_replay(name, replay.losses_finite, time.time())
        self._needs_retest = is_new and len(journal.results) == 2
        if is_new and not (path := self._folder / soak.TRACE.format(name)).exists():
            write_json(path, dataclasses.asdict(replay.trace))
        if is_new or replay.wrong_sums or journal.replays <= soak.MIN_REPLAYS:
            self._monitor.save()
        return seconds

    def _barrier(self) -> None:
        self._progress.stage = soak.WAITING
        self._workload.barrier()
