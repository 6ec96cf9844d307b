"""torchvision's classifiers, and what a training image costs in each."""

from __future__ import annotations

from typing import Any

import torch
import torchvision
from torch.utils.flop_counter import FlopCounterMode


def names() -> list[str]:
    return list(torchvision.models.list_models(module=torchvision.models))


def own_size(name: str) -> int:
    weights = getattr(torchvision.models.get_model_weights(name), "IMAGENET1K_V1", None)
    return int(weights.transforms().crop_size[0]) if weights else 224


def build(name: str, image_size: int) -> torch.nn.Module:
    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options = {"image_size": image_size}
    elif name.startswith("maxvit_"):
        options = {"input_size": (image_size, image_size)}
    model: torch.nn.Module = torchvision.models.get_model(name, weights=None, **options)
    return model


def cost(name: str, image_size: int) -> dict[str, int]:
    """Parameters, and for one image: a training step's FLOPs and the fp32 bytes kept for the backward pass."""
    model = build(name, image_size).to("meta")
    batch = 2  # batch norm refuses one value a channel
    saved: dict[int, torch.Tensor] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, torch.nn.Parameter):
            saved[id(base)] = base
        return tensor

    images = torch.empty(batch, 3, image_size, image_size, device="meta")
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(images)
    corrections = {torch.ops.aten.convolution_backward: _convolution_backward_flops}
    with FlopCounterMode(display=False, custom_mapping=corrections) as counter:
        model(images).sum().backward()
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "flops": counter.get_total_flops() // batch,
        "activations": sum(tensor.numel() * tensor.element_size() for tensor in saved.values()) // batch,
    }


def _convolution_backward_flops(output: torch.Size, _: Any, weight: torch.Size, *rest: Any, **__: Any) -> int:
    """Each gradient costs what the forward pass does. torch's own formula overcounts grouped convolutions."""
    input_gradient, weight_gradient, _bias = rest[-1]
    return 2 * output.numel() * weight[1:].numel() * (int(input_gradient) + int(weight_gradient))
