"""A language model's loss. With a large vocabulary, fp32 copies of the logits would be half of its activations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Adjust = Callable[[Tensor], Tensor]


class NextTokenLoss(nn.Module):
    """The mean cross-entropy. Its backward pass may overwrite the logits."""

    def __init__(self, adjust: Adjust, chunk: int | None) -> None:
        """chunk is the number of logits to hold in fp32 at a time. Give None if the module will be compiled, since
        the fused kernel holds none."""
        super().__init__()
        self.adjust, self.chunk = adjust, chunk

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits, targets = logits.flatten(0, 1), targets.flatten()
        if self.chunk is None:
            return functional.cross_entropy(_widened(self.adjust(logits)), targets)
        loss: Tensor = _Chunked.apply(logits, targets, self.adjust, max(1, self.chunk // logits.shape[1]))
        return loss


class _Chunked(torch.autograd.Function):
    """Cross-entropy over a few rows at a time, whose gradient replaces the logits in place.

    The head stays an ordinary layer, with three whole matrix products. torch's linear_cross_entropy is not in 2.11,
    and has no place for a cap on the logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, adjust: Adjust, rows: int) -> Tensor:
        ctx.save_for_backward(logits, targets)
        ctx.adjust, ctx.rows = adjust, rows
        sums = [
            functional.cross_entropy(_widened(adjust(chunk)), wanted, reduction="sum")
            for chunk, wanted in zip(logits.split(rows), targets.split(rows))
        ]
        return torch.stack(sums).sum() / len(targets)

    @staticmethod
    def backward(ctx: Any, of_loss: Tensor) -> tuple[Tensor, None, None, None]:
        logits, targets = (saved.detach() for saved in ctx.saved_tensors)
        scale = of_loss / len(targets)  # with fp16's loss scale, which must come before rounding
        for chunk, wanted in zip(logits.split(ctx.rows), targets[:, None].split(ctx.rows)):
            with torch.enable_grad():
                adjusted = ctx.adjust(raw := chunk.detach().requires_grad_())
            error = _widened(adjusted.detach()).softmax(1)
            error.scatter_(1, wanted, error.gather(1, wanted) - 1)
            if adjusted is raw:
                torch.mul(error, scale, out=chunk)
            else:
                chunk.copy_(*torch.autograd.grad(adjusted, raw, error.mul_(scale)))
        return logits, None, None, None


def _widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
