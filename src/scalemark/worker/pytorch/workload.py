"""One rank's training: forward, loss, backward with gradient all-reduce, and an SGD update."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from scalemark.errors import ScalemarkError
from scalemark.spec import MOMENTUM, WEIGHT_DECAY, Spec
from scalemark.worker.pytorch import models
from scalemark.worker.pytorch.device import Batch, open_device, software
from scalemark.worker.pytorch.precision import Precision
from scalemark.worker.workload import Job, Timeline

_MEAN = (0.485, 0.456, 0.406)
_DEVIATION = (0.229, 0.224, 0.225)


class Training:
    def __init__(self, job: Job) -> None:
        spec, tuning = job.spec, job.spec.tuning
        torch.set_num_threads(spec.threads)
        torch.backends.cudnn.benchmark = tuning.autotune
        torch.manual_seed(spec.seed + job.rank)  # DDP hands rank 0's weights to all
        self.device = open_device(job)
        self.device.join(job)
        here = self.device.torch

        self._layout = torch.channels_last if tuning.channels_last else torch.contiguous_format
        network = models.build(spec.model, spec.image_size)
        self.model = DistributedDataParallel(
            network.to(here, memory_format=self._layout),  # type: ignore[call-overload]
            device_ids=None if spec.on_cpu else [here],
            gradient_as_bucket_view=tuning.bucket_views,
            static_graph=tuning.static_graph,
        )
        self._optimizer = _sgd(self.model, spec)
        self._precision = Precision(spec, here)
        mean, deviation = (torch.tensor(x, device=here).view(1, 3, 1, 1) for x in (_MEAN, _DEVIATION))
        self._gain, self._offset = 1 / (255 * deviation), -mean / deviation

        # One buffer: a tensor kept from every step would fragment the heap.
        self._losses = torch.zeros(max(spec.warmup, spec.steps), device=here)
        self._steps_done = 0
        source = importlib.import_module(f"{__package__}.data_{spec.data.name}")
        self._batches: Iterator[Batch] = source.batches(job, self.device)

    def next_batch(self) -> Batch:
        return next(self._batches)

    def step(self, batch: Batch) -> None:
        images, labels = batch
        if images.dtype == torch.uint8:
            images = torch.addcmul(self._offset, images, self._gain)
        images = images.contiguous(memory_format=self._layout)
        self._optimizer.zero_grad(set_to_none=True)
        with self._precision.autocast():
            loss = torch.nn.functional.cross_entropy(self.model(images), labels)
        self._precision.update(loss, self._optimizer)
        self._losses[self._steps_done] = loss.detach()
        self._steps_done += 1

    def barrier(self) -> None:
        self.device.barrier()

    def open_window(self, marks: int) -> Timeline:
        self._steps_done = 0
        self._precision.reset_count()
        self.device.reset_peak_memory()
        return self.device.timeline(marks)

    def outcome(self) -> dict[str, Any]:
        losses = self._losses[: self._steps_done].tolist()
        return {
            "losses": [loss if math.isfinite(loss) else None for loss in losses],
            "skipped_steps": self._precision.skipped_steps(),
            **self.device.peak_memory(),
        }

    def describe(self) -> dict[str, Any]:
        return {"gpu": self.device.describe(), "software": software(on_gpu=self.device.index is not None)}

    def close(self) -> None:
        self.barrier()  # no rank leaves before all have written their figures
        dist.destroy_process_group()


def build(job: Job) -> Training:
    return Training(job)


def _sgd(model: torch.nn.Module, spec: Spec) -> torch.optim.Optimizer:
    if spec.tuning.fused_optimizer and torch.__version__ < "2.4":
        raise ScalemarkError(f"torch {torch.__version__} is too old for fused SGD. Use tuning.fused_optimizer=false.")
    fused: dict[str, Any] = {"fused": True} if spec.tuning.fused_optimizer else {}
    optimizer = torch.optim.SGD(model.parameters(), spec.lr, MOMENTUM, weight_decay=WEIGHT_DECAY, **fused)
    # Fused SGD leaves its momentum uninitialised if the loss scaler skips the first step, as it often does.
    # Starting from zero is the same arithmetic.
    for parameter in model.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
