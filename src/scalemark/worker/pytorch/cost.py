"""A model's FLOPs and activation memory, and the other facts that planning needs."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from scalemark.errors import ScalemarkError
from scalemark.files import digest
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.model_args import Arguments
from scalemark.worker.pytorch import models, zoo

_BATCH = 2  # batch norm needs more than one value per channel


def of(name: str, image_size: int, arguments: Arguments | None = None) -> ModelCost:
    standard = not zoo.is_custom(name) and not arguments
    try:
        with torch.device("meta"):
            model = zoo.build(name, image_size, arguments)
        return _count(name, model.to("meta"), image_size, "meta", standard)
    except Exception:  # data-dependent control flow cannot run on the meta device
        flash_was_enabled = torch.backends.cuda.flash_sdp_enabled()
        torch.backends.cuda.enable_flash_sdp(False)  # the FLOP counter cannot see into its CPU kernel
        try:
            return _count(name, zoo.build(name, image_size, arguments), image_size, "cpu", standard)
        finally:
            torch.backends.cuda.enable_flash_sdp(flash_was_enabled)


def _count(name: str, model: torch.nn.Module, image_size: int, device: str, standard: bool) -> ModelCost:
    saved: dict[int, torch.Tensor] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, torch.nn.Parameter):
            saved[id(base)] = base
        return tensor

    images = torch.zeros(_BATCH, 3, image_size, image_size, device=device)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        logits = models.logits(model(images))
    if not isinstance(logits, torch.Tensor) or logits.dim() != 2 or len(logits) != _BATCH or not logits.requires_grad:
        raise ScalemarkError(
            f"model={name} is not a classifier that can be trained. It needs parameters, and must give a row of "
            "logits for each image."
        )
    corrections = {torch.ops.aten.convolution_backward: _convolution_backward_flops}
    with FlopCounterMode(display=False, custom_mapping=corrections) as counter:
        loss = models.logits(model(images)).sum()
        forward = counter.get_total_flops()
        loss.backward()
    layers = [type(layer).__name__ for layer in model.modules()]
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "flops": counter.get_total_flops() // _BATCH,
        "forward_flops": forward // _BATCH,
        "activations": sum(tensor.numel() * tensor.element_size() for tensor in saved.values()) // _BATCH,
        "unused": any(parameter.requires_grad and parameter.grad is None for parameter in model.parameters()),
        "plain_stem": models.plain_stem(model) is not None and not zoo.is_custom(name),
        "id": None if standard else digest([shapes, forward, layers]),  # changes if the user edits the model
    }


def _convolution_backward_flops(output: torch.Size, image: torch.Size, weight: torch.Size, *rest: Any, **_: Any) -> int:
    """Each gradient costs what the forward pass does. torch's own formula overcounts grouped convolutions."""
    transposed, output_mask = rest[4], rest[-1]
    gradients = int(sum(output_mask[:2]))  # of the input and of the weight, where needed
    return 2 * (image if transposed else output).numel() * weight[1:].numel() * gradients
