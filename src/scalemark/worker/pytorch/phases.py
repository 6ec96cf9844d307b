"""The base of every PyTorch workload, and the phases that do not train: input, infer and eval."""

from __future__ import annotations

import abc
import datetime
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from scalemark.protocol.machine import Gpu, Versions
from scalemark.protocol.ranks import Accuracy, Outcome
from scalemark.worker.pytorch import models, zoo
from scalemark.worker.pytorch.classification import Classification
from scalemark.worker.pytorch.compiler import Compiler
from scalemark.worker.pytorch.device import Batch, open_device, software
from scalemark.worker.pytorch.language import Language
from scalemark.worker.pytorch.precision import Precision
from scalemark.worker.pytorch.task import Task
from scalemark.worker.workload import Job, Timeline


class TorchWorkload(abc.ABC):
    """A rank's device, process group, loader and compiler. Each phase adds what it does with a batch."""

    def __init__(self, job: Job) -> None:
        spec = job.spec
        torch.set_num_threads(spec.threads)
        torch.backends.cudnn.benchmark = spec.tuning.autotune
        self.job = job
        self.seed()
        self.device = open_device(job)
        if gpu := self.device.gpu():
            job.claim_gpu(gpu["uuid"])  # before NCCL, whose duplicate-GPU error names neither host nor UUID
        # Longer than the driver's timeout, so that a hang is reported as one and not as a lost peer.
        options: dict[str, Any] = {"timeout": datetime.timedelta(seconds=job.timeout + 60)}
        if job.connect:
            options |= {"store": job.connect(), "rank": job.rank, "world_size": spec.gpus}
        dist.init_process_group(self.device.collectives, **options)
        self.device.limit_memory(job)
        self.compiler = Compiler(
            spec.tuning, split_for_ddp=spec.gpus > 1 and not (spec.is_language_model or spec.sharded)
        )
        self.task = self.new_task()

    def new_task(self) -> Task:
        return (Language if self.job.spec.is_language_model else Classification)(self.job, self.device)

    def seed(self) -> None:
        torch.manual_seed(self.job.spec.seed + self.job.rank)

    def prepare(self) -> None: ...  # noqa: B027 (most phases have nothing to prepare)

    def start_loader(self) -> None:
        self._batches = self.task.batches()
        if self.job.decoder_reserve:
            # Decode one batch first, so that the reserve is on top of the decoder's initial buffers.
            self._batches = itertools.chain([next(self._batches)], self._batches)
            self.device.reserve_for_decoder(self.job)

    def next_batch(self) -> Batch:
        return next(self._batches)

    def step(self, batch: Batch) -> None:
        self.compiler.begin_step()
        with self.compiler.explaining_errors():
            self.process(batch)

    @abc.abstractmethod
    def process(self, batch: Batch) -> None: ...

    def barrier(self) -> None:
        self.device.barrier()

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.job.spec.gpus
        dist.all_gather_object(values, value)
        return values

    def open_window(self, marks: int) -> Timeline:
        self.compiler.open_window()
        self.device.reset_peak_memory()
        return self.device.timeline(marks)

    def outcome(self) -> Outcome:
        allocated, reserved = self.device.peak_memory()
        if self.job.spec.tuning.cuda_graphs:  # a replay bypasses the allocator, which would count no activations
            allocated = None
        outcome = Outcome(losses=[], skipped_steps=None, peak_memory=allocated, peak_reserved=reserved)
        if stats := self.compiler.stats():
            outcome["compiler"] = stats
        return outcome

    def profile(self, step: Callable[[], None], steps: int, folder: Path) -> None:
        from scalemark.worker.pytorch import profiling

        profiling.record(step, steps, folder, self.device)

    def gpu(self) -> Gpu | None:
        return self.device.gpu()

    def software(self) -> Versions:
        return software(on_gpu=not self.job.spec.on_cpu) | self.task.software()

    def close(self) -> None:
        dist.destroy_process_group()


class Input(TorchWorkload):
    def process(self, batch: Batch) -> None:
        """phase=input times the loader alone: batches reach the device and are dropped."""


class Inference(TorchWorkload):
    """phase=infer. As in a server, the weights are stored in the run's precision and not cast at each step."""

    task: Classification

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.dtype = Precision(job.spec, self.device.torch).dtype

    def prepare(self) -> None:
        spec = self.job.spec
        network = models.for_inference(spec.model, spec.image_size, self.device.torch, spec.model_arguments)
        self._model = self.task.to_device(network).to(self.dtype)
        self.compiler.apply(self._model)

    def infer(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = models.logits(self._model(images.to(self.dtype)))
        return logits

    @torch.no_grad()
    def process(self, batch: Batch) -> None:
        self._logits = self.infer(self.task.normalise(batch[0]))
        self.device.synchronize_stream()

    def outcome(self) -> Outcome:
        return {**super().outcome(), "not_finite": not self._logits.isfinite().all()}


class Evaluation(TorchWorkload):
    """phase=eval. A loader cycles through its shard in a fixed order, so any len(shard) consecutive images hold each
    one once. We score the window's first len(shard); the images that pad the last batches are only timed."""

    task: Classification

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        network = zoo.build(job.spec.model, job.spec.image_size, job.spec.model_arguments)
        assert job.weights is not None
        models.load_weights(network, job.spec, job.weights)
        self._model = self.task.to_device(network).eval()
        self.compiler.apply(self._model)
        self._precision = Precision(job.spec, self.device.torch)
        self._counts = torch.zeros(4, dtype=torch.int64, device=self.device.torch)  # as in Accuracy
        self._remaining = 0

    @torch.no_grad()
    def process(self, batch: Batch) -> None:
        images, labels = batch
        with self._precision.autocast():
            logits = models.logits(self._model(self.task.normalise(images)))[: self._remaining]
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[: self._remaining, None]
        self._counts[:3] += torch.stack([hits[:, 0].sum(), hits.sum(), (~logits.isfinite().all(1)).sum()])
        self._counts[3] += len(logits)
        self._remaining -= len(logits)

    def open_window(self, marks: int) -> Timeline:
        assert self.job.shard is not None
        self._remaining = len(self.job.shard)
        return super().open_window(marks)

    def outcome(self) -> Outcome:
        top1, top5, not_finite, images = self._counts.tolist()
        return {**super().outcome(), "accuracy": Accuracy(top1=top1, top5=top5, not_finite=not_finite, images=images)}
