"""What differs between training an image classifier and a language model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import nn

from scalemark.protocol.machine import Versions
from scalemark.worker.pytorch.device import Batch


class Task(Protocol):
    def batches(self) -> Iterator[Batch]: ...

    def software(self) -> Versions: ...

    def with_loss(self) -> nn.Module:
        """A new module that takes a batch's tensors and returns the loss. Its `network` gives the logits."""

    def parts_to_compile(self, module: nn.Module) -> list[nn.Module]: ...

    def parts_to_shard(self, module: nn.Module) -> list[nn.Module]:
        """The units that FSDP gathers one at a time. Weights outside them stay gathered for the whole step."""

    def materialise(self, module: nn.Module) -> None:
        """Gives the module its weights on the device, if it has none yet. Called after any sharding."""

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer: ...
