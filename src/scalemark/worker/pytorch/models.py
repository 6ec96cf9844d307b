"""Model helpers: input normalisation, channel padding, checkpoint loading, and random weights for inference."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from scalemark.errors import ScalemarkError, one_line
from scalemark.protocol.model_args import Arguments
from scalemark.protocol.spec import MEAN, STD, Spec
from scalemark.worker.pytorch import zoo

_BN_CALIBRATION_IMAGES = 16


def logits(output: Any) -> Any:
    """The first output, if the model returns several."""
    first = next(iter(output.values()), None) if isinstance(output, dict) else output
    return first[0] if isinstance(first, (tuple, list)) and first else first


def for_inference(
    name: str, image_size: int, device: torch.device, arguments: Arguments | None = None
) -> torch.nn.Module:
    """Random weights, the same on every rank and in every run, calibrated to give activations of a realistic size.

    With default initialisation a deep ResNet overflows fp16, EfficientNet decays to denormals, and ViT gives zeros."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = zoo.build(name, image_size, arguments, zero_init_residual=True)
        for key, parameter in model.named_parameters():
            if key.endswith("weight") and not parameter.any():  # zero-initialised
                if parameter.dim() == 1:
                    parameter.fill_(0.1)
                else:
                    parameter.normal_(std=0.02)
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
        model.to(device).eval()
        for norm in norms:
            norm.train()
            norm.momentum = 1.0  # one batch sets the running statistics
        if norms:
            model(varied_images(_BN_CALIBRATION_IMAGES, image_size).to(device))
    return model.eval()


def varied_images(count: int, image_size: int) -> torch.Tensor:
    """Noise over patches of colour. Plain noise would look the same to a network in every image."""
    generator = torch.Generator().manual_seed(count)
    patches = torch.nn.functional.interpolate(torch.randn(count, 3, 2, 2, generator=generator), image_size)
    return 0.7 * (patches + torch.randn(patches.shape, generator=generator))


class Normalise(torch.nn.Module):
    """From a loader's uint8 pixels to the model's input, in the model's memory layout. Floats are left unscaled."""

    def __init__(self, device: torch.device, layout: torch.memory_format) -> None:
        super().__init__()
        mean, std = (torch.tensor(x, device=device).view(1, 3, 1, 1) for x in (MEAN, STD))
        self.scale, self.offset = 1 / (255 * std), -mean / std  # not buffers, which DDP would broadcast
        self.layout = layout

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.dtype == torch.uint8:
            images = torch.addcmul(self.offset, images, self.scale)
        return images.contiguous(memory_format=self.layout)


class PaddedStemConv(torch.nn.Conv2d):
    """A first convolution with a fourth input channel. That channel and its weights are zero and stay zero, so the
    arithmetic is the same; but cuDNN's tensor-core kernels need not pad three channels themselves."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(torch.nn.functional.pad(input, (0, 0, 0, 0, 0, 1)))


def plain_stem(model: torch.nn.Module) -> torch.nn.Conv2d | None:
    first = next((layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)), None)
    return first if type(first) is torch.nn.Conv2d and (first.in_channels, first.groups) == (3, 1) else None


def pad_channels(model: torch.nn.Module) -> None:
    first = plain_stem(model)
    assert first is not None
    first.weight = torch.nn.Parameter(torch.nn.functional.pad(first.weight.detach(), (0, 0, 0, 0, 0, 1)))
    first.in_channels, first.__class__ = 4, PaddedStemConv


def load_weights(model: torch.nn.Module, spec: Spec, file: Path) -> None:
    state: Any
    try:
        if file.suffix == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(file)
        else:
            state = torch.load(file, map_location="cpu", weights_only=True)  # never executes code from the file
        state = next((state[key] for key in ("state_dict", "model") if key in state), state)
        state = {key.removeprefix("module.").removeprefix("_orig_mod."): value for key, value in state.items()}
        expected = model.state_dict()
    except Exception as error:
        raise ScalemarkError(
            f"Cannot load the weights {spec.weights} ({one_line(error, 150)}). Give a state dict or a .safetensors file"
        ) from None
    # A partial match would give a meaningless accuracy. Only auxiliary heads may be left over.
    mismatched = [
        key
        for key, value in expected.items()
        if getattr(state.get(key), "shape", None) != value.shape and "num_batches" not in key
    ]
    mismatched += [key for key in state if key not in expected and not key.lower().startswith("aux")]
    if mismatched:
        raise ScalemarkError(
            f"The weights {spec.weights} do not match {spec.model} with num_classes={spec.classes}, first at "
            f"{mismatched[0]}. Give the model, num_classes and model_args that they were trained with"
        )
    model.load_state_dict(state, strict=False)
    if spec.weights in zoo.weight_urls(spec.model) and hasattr(model, "transform_input"):
        setattr(model, "transform_input", True)  # noqa: B010 (torchvision's GoogLeNet and Inception weights expect it)
