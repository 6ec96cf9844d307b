"""data=imagenet: PyTorch's DataLoader. Its workers decode, or with data.decode=gpu only read, and nvJPEG decodes."""

from __future__ import annotations

import itertools
import multiprocessing.queues
import os
import random
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from scalemark.protocol.spec import Data
from scalemark.system.lifetime import die_with_parent
from scalemark.worker.pytorch import decode, nvjpeg
from scalemark.worker.pytorch.device import Batch, Device
from scalemark.worker.workload import Job

warnings.filterwarnings("ignore", "The given buffer is not writable")  # we never write to it


class Batches(Dataset[Any]):
    """Item N is the Nth full batch. The shard wraps around, so there are no epochs and workers never restart."""

    def __init__(self, job: Job) -> None:
        assert job.shard is not None
        self._shard, self._spec = job.shard, job.spec

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        spec, training = self._spec, self._spec.phase != "eval"
        items, labels = [], []
        for index in range(number * spec.batch, (number + 1) * spec.batch):
            try:
                encoded, label = self._shard.read(index)
                if spec.data.decode == "gpu":
                    items.append(torch.frombuffer(decode.without_exif(encoded), dtype=torch.uint8))
                else:
                    crop = decode.resized(decode.pixels(encoded, crop=training), spec.image_size, training=training)
                    items.append(crop.permute(1, 2, 0))
            except decode.UNREADABLE as error:
                raise decode.unreadable(self._shard, index, error) from None
            labels.append(label)
        if spec.data.decode == "gpu":  # concatenate: every tensor sent costs a shared-memory file
            return torch.cat(items), torch.tensor(list(map(len, items))), torch.tensor(labels)
        return torch.utils.data.default_collate(items), torch.tensor(labels)  # stacks straight into shared memory


def batches(job: Job, device: Device) -> Iterator[Batch]:
    spec = job.spec
    assert job.shard is not None and spec.data.workers is not None
    random.seed(spec.seed + job.rank)  # DataLoader seeds its workers
    loader = DataLoader(
        Batches(job),
        batch_size=None,
        sampler=itertools.count(),
        num_workers=spec.data.workers,
        prefetch_factor=spec.data.prefetch if spec.data.workers else None,
        pin_memory=not spec.on_cpu and spec.data.decode != "gpu",
        worker_init_fn=_start_worker,
        multiprocessing_context="fork" if spec.data.workers else None,
    )
    _shorten_socket_paths()
    host_batches = iter(loader)
    if spec.data.decode == "gpu":
        return device.on_loader_stream(nvjpeg.decoded(host_batches, job, device))
    channels_last = ((images.permute(0, 3, 1, 2), labels) for images, labels in host_batches)
    return device.from_host(channels_last, spec.tuning.overlap_copies)


def decoder(data: Data) -> str:
    """The library that decodes, with its version."""
    return nvjpeg.library().name if data.decode == "gpu" else decode.library()


def _shorten_socket_paths() -> None:
    """Workers hand batches over through Unix sockets in TMPDIR. Socket paths are limited to 107 bytes, so refer
    to TMPDIR as /proc/self/fd/N. Forked workers inherit the descriptor."""
    folder = os.open(tempfile.gettempdir(), os.O_RDONLY)
    multiprocessing.current_process()._config["tempdir"] = f"/proc/self/fd/{folder}"  # type: ignore[attr-defined]


def _start_worker(_: int) -> None:
    die_with_parent(signal.SIGKILL)
    # By default a queue drops the batch that it cannot send, and the rank waits for it for ever.
    multiprocessing.queues.Queue._on_queue_feeder_error = staticmethod(_exit_on_send_error)  # type: ignore[attr-defined]


def _exit_on_send_error(error: Exception, _: Any) -> None:
    message = f"A loader worker cannot hand over a batch ({error}). Check that /dev/shm has room."
    print(message, file=sys.stderr, flush=True)
    os._exit(1)
