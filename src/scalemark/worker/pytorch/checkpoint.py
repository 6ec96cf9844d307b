"""phase=checkpoint: saves and restores the weights and optimizer state with torch.distributed.checkpoint."""

from __future__ import annotations

import datetime
import os
import shutil
import statistics
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.utils._pytree import tree_leaves

from scalemark.protocol.ranks import CheckpointTimings
from scalemark.worker import storage
from scalemark.worker.loop import Progress
from scalemark.worker.pytorch.workload import Training, own_part

_BASELINE_STEPS = 10


class AsyncTimes(NamedTuple):
    """Seconds, as in CheckpointTimings."""

    blocked: float
    stall: float
    total: float


def measure(training: Training, folder: Path, progress: Progress) -> CheckpointTimings:
    """Call after training, so that the optimizer has its state. Only one checkpoint is on disk at a time."""
    # Use a separate process group, since async_save runs its collectives from another thread.
    group: Any = dist.new_group(backend="gloo", timeout=datetime.timedelta(seconds=training.job.timeout + 60))
    for buffer in training.model.buffers():  # batch-norm statistics differ by rank, and only one copy is saved
        dist.broadcast(buffer, 0)
    state, saved = _state(training), folder / "saved"
    tensors = [own_part(leaf) for leaf in tree_leaves(state) if isinstance(leaf, torch.Tensor)]

    progress.stage = "saving a checkpoint"
    _save({"one": torch.ones(1)}, folder / "warm-up", group)
    _restore({"one": torch.ones(1)}, folder / "warm-up", group)
    save_seconds = _timed(training, lambda: _save(state, saved, group))
    files = sorted(saved.iterdir())
    size = sum(file.stat().st_size for file in files)

    progress.stage = "evicting the checkpoint from the page cache"
    written = list(map(_crc, tensors))
    with torch.no_grad():
        for tensor in tensors:
            tensor.zero_()  # so that a tensor which is not restored is noticed
    if training.job.local_rank == 0:
        storage.evict_files(files)

    progress.stage = "restoring the checkpoint"
    meter = storage.Meter(storage.counts_reads(saved))
    with meter:
        restore_seconds = _timed(training, lambda: _restore(state, saved, group))
    differing = sum(crc != _crc(tensor) for crc, tensor in zip(written, tensors))
    if training.job.rank == 0:
        shutil.rmtree(saved)

    progress.stage = "training during an asynchronous save"
    asynchronous = _save_while_training(training, folder / "asynchronous", group)
    return CheckpointTimings(
        bytes=size,
        save_seconds=save_seconds,
        restore_seconds=restore_seconds,
        fetched=meter.fetched,
        differing=differing,
        blocked_seconds=asynchronous.blocked,
        stall_seconds=asynchronous.stall,
        async_seconds=asynchronous.total,
    )


def _state(training: Training) -> dict[str, Any]:
    """The model and optimizer state. The tensors are not copies, so loading into them restores in place."""
    weights, optimizer = get_state_dict(training.model, training.optimizer)
    return {"model": weights, "optimizer": optimizer}


def _writer(folder: Path) -> Any:
    """Turns copy-ahead off: it pins a new host buffer for every tensor, which would be timed as storage."""
    return FileSystemWriter(folder, sync_files=True, per_thread_copy_ahead=0)


def _save(state: dict[str, Any], folder: Path, group: Any) -> None:
    save(state, storage_writer=_writer(folder), process_group=group)
    descriptor = os.open(folder, os.O_RDONLY)  # the writer fsyncs the files, but not the directory
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _restore(state: dict[str, Any], folder: Path, group: Any) -> None:
    load(state, storage_reader=FileSystemReader(folder), process_group=group)


def _timed(training: Training, action: Callable[[], object]) -> float:
    training.barrier()
    began = time.perf_counter()
    action()
    training.barrier()
    return time.perf_counter() - began


def _crc(tensor: torch.Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def _save_while_training(training: Training, folder: Path, group: Any) -> AsyncTimes:
    """Times an async_save while training continues."""
    finished_at: list[float] = []  # one item, once this rank's save has ended

    def train_step() -> tuple[float, bool]:
        """Returns the step's seconds, and whether every rank has saved, so that all ranks stop at the same step."""
        began = time.perf_counter()
        for _ in range(training.job.spec.accumulate):
            training.step(training.next_batch())
        training.device.synchronize()
        all_saved = all(training.gather(bool(finished_at)))
        return time.perf_counter() - began, all_saved

    training.barrier()
    baseline = statistics.median(train_step()[0] for _ in range(_BASELINE_STEPS))
    started_at = time.perf_counter()
    future: Any = async_save(_state(training), storage_writer=_writer(folder), process_group=group)
    blocked = time.perf_counter() - started_at
    future.add_done_callback(lambda _: finished_at.append(time.perf_counter()))
    excess, all_saved = 0.0, False
    while not all_saved:
        seconds, all_saved = train_step()
        excess += seconds - baseline
    future.result()  # raises if the save failed
    return AsyncTimes(blocked, blocked + max(0, excess), finished_at[0] - started_at)
