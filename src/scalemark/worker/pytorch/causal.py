"""What a language model gives to `Language`, which adds the loss, recomputation, fp8, compiling and sharding."""

from __future__ import annotations

import abc
from collections.abc import Iterator

import torch
from torch import Tensor, nn


class CausalModel(nn.Module, abc.ABC):
    """It is built on the meta device, with fp32 weights, and runs under autocast."""

    vocabulary: int

    @abc.abstractmethod
    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """The hidden states that the head takes, and any term to add to the loss, such as a router's."""

    @abc.abstractmethod
    def layers(self) -> list[nn.Module]:
        """The repeated blocks, in order."""

    @abc.abstractmethod
    def ends(self) -> tuple[nn.Embedding, nn.Linear | None]:
        """The embedding and the head. A model whose head is its embedding's matrix has no second module."""

    def adjust(self, logits: Tensor) -> Tensor:
        """Scales or caps the head's output, element by element."""
        return logits

    @abc.abstractmethod
    def first_values(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter and buffer, with a whole initial value for it, drawn from torch's global generator.

        The parameters may be sharded, so the caller copies the values. Draw few at a time, to save memory."""
