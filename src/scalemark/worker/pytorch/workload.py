"""One rank's training: forward, loss, backward with gradient all-reduce, and an SGD update."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from scalemark.errors import ScalemarkError
from scalemark.spec import MOMENTUM, WEIGHT_DECAY, Spec
from scalemark.worker.pytorch import models
from scalemark.worker.pytorch.device import Batch
from scalemark.worker.pytorch.phases import Evaluation, Input
from scalemark.worker.pytorch.precision import Precision
from scalemark.worker.workload import Job, Timeline


class Training(Input):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        spec, here = job.spec, self.device.torch
        network = models.build(spec.model, spec.image_size)
        self.model = DistributedDataParallel(  # which hands rank 0's weights to all
            network.to(here, memory_format=self.layout),  # type: ignore[call-overload]
            device_ids=None if spec.on_cpu else [here],
            gradient_as_bucket_view=spec.tuning.bucket_views,
            static_graph=spec.tuning.static_graph,
        )
        self._optimizer = _sgd(self.model, spec)
        self._precision = Precision(spec, here)
        # One buffer: a tensor kept from every step would fragment the heap.
        self._losses = torch.zeros(max(spec.warmup, spec.steps), device=here)
        self._steps_done = 0

    def step(self, batch: Batch) -> None:
        images, labels = batch
        self._optimizer.zero_grad(set_to_none=True)
        images = self.normalised(images)
        with self._precision.autocast():
            loss = torch.nn.functional.cross_entropy(self.model(images), labels)
        self._precision.update(loss, self._optimizer)
        self._losses[self._steps_done] = loss.detach()
        self._steps_done += 1

    def open_window(self, marks: int) -> Timeline:
        self._steps_done = 0
        self._precision.reset_count()
        return super().open_window(marks)

    def outcome(self) -> dict[str, Any]:
        losses = [loss if math.isfinite(loss) else None for loss in self._losses[: self._steps_done].tolist()]
        return {**super().outcome(), "losses": losses, "skipped_steps": self._precision.skipped_steps()}


def build(job: Job) -> Input:
    phases: dict[str, type[Input]] = {"train": Training, "eval": Evaluation, "input": Input}
    return phases[job.spec.phase](job)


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
