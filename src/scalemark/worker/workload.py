"""What a backend provides: a folder here with workload.build(job) and probe.probe(request)."""

from __future__ import annotations

import gc
import importlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from scalemark.errors import ScalemarkError
from scalemark.protocol.listing import Shard
from scalemark.protocol.machine import Architecture, Gpu, Versions
from scalemark.protocol.ranks import Outcome
from scalemark.protocol.spec import Spec
from scalemark.system import host


@dataclass(frozen=True)
class Job:
    """One rank's part in a run. RankInput explains the fields that come from it."""

    spec: Spec
    rank: int
    local_rank: int
    shard: Shard | None  # None for synthetic data
    timeout: float
    weights: Path | None = None
    memory_limit: int | None = None
    trial: bool = False
    unused_parameters: bool = False
    cache: Path | None = None
    decoder_reserve: int = 0
    scratch: Path | None = None  # a folder that all of the run's ranks share
    connect: Callable[[], Any] | None = None  # in a joint launch, gives its process group's store
    only_own_gpu: bool = False  # the node's other GPUs were hidden from this rank
    architecture: Architecture | None = None

    def device_index(self, visible: int) -> int:
        """This rank's index among the visible GPUs. A scheduler may show a task all GPUs, or only its own."""
        devices = self.spec.devices or ()
        if max(devices) < visible:
            return devices[self.local_rank]
        if visible == 1 and (len(devices) > 1 or self.only_own_gpu):
            return 0
        raise ScalemarkError(
            f"It needs GPU {max(devices)}, counting from 0, and sees only {visible}. "
            "Check the node's nvidia-smi, and what the job or container was given"
        )

    def claim_gpu(self, uuid: str | None) -> None:
        """Fails if another rank has this GPU. Exclusive creation is atomic, on NFS too."""
        if uuid is None or self.scratch is None:
            return
        path = self.scratch / f"owner-{uuid}"
        claimant = f"rank {self.rank} on {host.name()}"
        try:
            with path.open("x") as file:
                file.write(claimant)
        except FileExistsError:
            if not path.read_text():  # its owner is still writing it
                time.sleep(1)
            if (owner := path.read_text()) != claimant:
                raise ScalemarkError(
                    f"Its GPU, {uuid}, is also the GPU of {owner or 'another rank'}. Each rank needs its own: check "
                    "CUDA_VISIBLE_DEVICES, and how the job or container was given its GPUs"
                ) from None


class Timeline(Protocol):
    def mark(self) -> None:
        """Record when the device reaches this point in its work, without synchronising."""

    def intervals(self) -> list[float]:
        """Seconds from each mark to the next. Called once the device is idle."""


class Workload(Protocol):
    def prepare(self) -> None:
        """Slow setup after the ranks have connected, such as exporting the model and building an engine."""

    def start_loader(self) -> None:
        """Starts reading data. A loader cycles through its shard in order, in full batches."""

    def next_batch(self) -> Any: ...

    def step(self, batch: Any) -> None:
        """Under accumulate=N, every Nth call makes an update. In inference it waits for the logits."""

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order. It must be JSON-serialisable."""

    def barrier(self) -> None:
        """Return when every rank's device has finished all its work."""

    def open_window(self, marks: int) -> Timeline:
        """Reset counters after warm-up, and return a timeline with room for this many marks."""

    def outcome(self) -> Outcome: ...

    def gpu(self) -> Gpu | None: ...

    def software(self) -> Versions: ...

    def close(self) -> None:
        """Disconnect from the other ranks, which have all finished. The process then exits without destructors."""


class Profiled(Workload, Protocol):
    def profile(self, step: Callable[[], None], steps: int, folder: Path) -> None:
        """Calls step() once to warm up and then `steps` times. Writes trace.json.gz and kernels.csv to the folder."""


def finite_or_none(losses: Iterable[float]) -> list[float | None]:
    """JSON has no NaN or infinity."""
    return [loss if math.isfinite(loss) else None for loss in losses]


def backend_module(backend: str, name: str) -> Any:
    """Imports with the GC off. Collection takes a sixth of a framework's import time, and frees almost nothing."""
    gc.disable()
    try:
        return importlib.import_module(f"scalemark.worker.{backend}.{name}")
    finally:
        gc.freeze()  # otherwise the skipped collection could run later, in the timed window
        gc.enable()
