"""A language model's loss. With a large vocabulary, fp32 copies of the logits would be half of its activations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Adjust = Callable[[Tensor], Tensor]


class NextTokenLoss(nn.Module):
    """The mean cross-entropy. It may overwrite the logits."""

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
        logits = logits.detach()
        chunks = zip(logits.split(rows), targets[:, None].split(rows))
        losses = torch.cat([_replace_with_gradient(chunk, wanted, adjust) for chunk, wanted in chunks])
        ctx.save_for_backward(logits)
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, of_loss: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient.mul_((of_loss / len(gradient)).to(gradient.dtype)), None, None, None


def _replace_with_gradient(logits: Tensor, targets: Tensor, adjust: Adjust) -> Tensor:
    """Returns each row's loss, and leaves its gradient in the logits' place. One softmax serves both."""
    with torch.enable_grad():
        adjusted = adjust(raw := logits.detach().requires_grad_())
    wide = _widened(adjusted.detach())
    shortfall = wide.amax(1, keepdim=True) - wide.gather(1, targets)
    error = wide.softmax(1)
    # The target's probability can underflow, but the largest cannot.
    losses = shortfall - error.amax(1, keepdim=True).log()
    error.scatter_(1, targets, error.gather(1, targets) - 1)
    logits.copy_(error if adjusted is raw else torch.autograd.grad(adjusted, raw, error)[0])
    return losses


def _widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
