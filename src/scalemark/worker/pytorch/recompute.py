"""activation_checkpointing: a layer keeps less for the backward pass, and computes the rest again."""

from __future__ import annotations

import functools
from typing import Any

from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

# Linear layers, and fused attention. Not bmm, since unfused attention's scores are too large to keep, nor the experts'
# grouped product, whose output some models change in place.
_COSTLY = ("mm", "addmm", "_scaled_mm", "_scaled_dot_product_")


def recompute(layer: nn.Module, *, selective: bool) -> None:
    """The layer keeps only its inputs, or if selective, the outputs of its costly operations too."""
    forward = layer.forward
    options: dict[str, Any] = {"use_reentrant": False}
    if selective:
        options["context_fn"] = functools.partial(create_selective_checkpoint_contexts, _policy)

    def recomputed(*arguments: Any, **keywords: Any) -> Any:
        return checkpoint(forward, *arguments, **options, **keywords)

    layer.forward = recomputed


def _policy(context: Any, operation: Any, *_: Any, **__: Any) -> CheckpointPolicy:
    costly = operation.__name__.startswith(_COSTLY)
    return CheckpointPolicy.MUST_SAVE if costly else CheckpointPolicy.PREFER_RECOMPUTE
