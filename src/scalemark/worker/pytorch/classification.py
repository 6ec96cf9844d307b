"""Image classification: the batches, loss and optimizer of every image model."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any

import torch

from scalemark.protocol.machine import Versions
from scalemark.protocol.spec import CLASSES, MOMENTUM, WEIGHT_DECAY
from scalemark.worker.pytorch import models, zoo
from scalemark.worker.pytorch.device import Batch, Device
from scalemark.worker.workload import Job


class Classification:
    """A Task. Inference and evaluation also use normalise and to_device."""

    def __init__(self, job: Job, device: Device) -> None:
        self.job, self.device = job, device
        self._layout = torch.channels_last if job.spec.tuning.channels_last else torch.contiguous_format
        self.normalise = models.Normalise(device.torch, self._layout)

    def batches(self) -> Iterator[Batch]:
        batches: Iterator[Batch] = self._loader().batches(self.job, self.device)
        return batches

    def software(self) -> Versions:
        data = self.job.spec.data
        return {"decoder": self._loader().decoder(data)} if data.name == "imagenet" else {}

    def with_loss(self) -> torch.nn.Module:
        spec = self.job.spec
        network = self.to_device(zoo.build(spec.model, spec.image_size, spec.model_arguments))
        return WithLoss(self.normalise, network, spec.accumulate, spec.classes)

    def parts_to_compile(self, module: torch.nn.Module) -> list[torch.nn.Module]:
        return [module]

    def parts_to_shard(self, module: torch.nn.Module) -> list[torch.nn.Module]:
        return []

    def materialise(self, module: torch.nn.Module) -> None: ...

    def optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        spec = self.job.spec
        fused: dict[str, Any] = {"fused": True} if spec.tuning.fused_optimizer else {}
        optimizer = torch.optim.SGD(model.parameters(), spec.lr, MOMENTUM, weight_decay=WEIGHT_DECAY, **fused)
        # Fused SGD leaves its momentum uninitialised if the loss scaler skips the first step, as it often does.
        # Starting from zero is the same arithmetic.
        for parameter in model.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

    def to_device(self, network: torch.nn.Module) -> torch.nn.Module:
        if self.job.spec.tuning.pad_channels:
            models.pad_channels(network)
        layout = torch.contiguous_format if self.job.spec.sharded else self._layout  # FSDP takes no other weights
        network.to(self.device.torch, memory_format=layout)  # type: ignore[call-overload]
        return network

    def _loader(self) -> Any:
        return importlib.import_module(f"{__package__}.data_{self.job.spec.data.name}")


class WithLoss(torch.nn.Module):
    """One module, so that the compiler sees normalisation, the model and its loss together."""

    def __init__(
        self, normalise: models.Normalise, network: torch.nn.Module, accumulate: int, classes: int = CLASSES
    ) -> None:
        super().__init__()
        self.normalise, self.network, self.accumulate, self.classes = normalise, network, accumulate, classes

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = models.logits(self.network(self.normalise(images)))
        classes = logits.shape[1]  # a custom model may have fewer
        loss = torch.nn.functional.cross_entropy(logits, labels % classes if classes < self.classes else labels)
        return loss if self.accumulate == 1 else loss / self.accumulate
