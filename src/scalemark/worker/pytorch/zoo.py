"""Builds a model by name: from torchvision, from timm, or with a custom package.module:function."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from typing import Any

import torch
import torchvision

from scalemark.errors import ScalemarkError, one_line, suggest
from scalemark.protocol.machine import Versions
from scalemark.protocol.model_args import Arguments
from scalemark.protocol.spec import CLASSES

TIMM = "timm/"


def torchvision_names() -> list[str]:
    return list(torchvision.models.list_models(module=torchvision.models))


def is_custom(name: str) -> bool:
    return ":" in name


def resolved(name: str) -> str:
    """The canonical name. A timm model keeps its prefix only where torchvision has a model of that name."""
    bare = name.removeprefix(TIMM)
    builtin = torchvision_names()
    if is_custom(name) or name in builtin:
        return name
    if importlib.util.find_spec("timm") is None:
        advice = "For timm's models, run `pip install timm`."
        suggestion = suggest(name, builtin) if bare == name else ""
        raise ScalemarkError(f"model={name} is not a torchvision classifier. {suggestion} {advice}".replace("  ", " "))
    import timm

    architecture = bare.partition(".")[0]  # the rest names weights, which we do not load
    if not timm.is_model(architecture):
        advice = suggest(bare, [*builtin, *timm.list_models()], "For your own, write model=package.module:function.")
        raise ScalemarkError(f"model={name} is not a classifier of torchvision or timm. {advice}")
    return TIMM + architecture if architecture in builtin else architecture


def software(name: str) -> Versions:
    from_timm = not is_custom(name) and name not in torchvision_names()
    return {"timm": importlib.import_module("timm").__version__} if from_timm else {}


def native_size(name: str) -> int:
    if is_custom(name):
        return 224
    if name not in torchvision_names():
        return int(_timm_config(name).input_size[-1])
    weights = getattr(torchvision.models.get_model_weights(name), "IMAGENET1K_V1", None)
    return int(weights.transforms().crop_size[0]) if weights else 224


def weight_urls(name: str) -> dict[str, str]:
    """The URLs of torchvision's weights, by name, with the default first."""
    weights: Any = torchvision.models.get_model_weights(name) if name in torchvision_names() else []
    return {each.name: each.url for each in sorted(weights, key=lambda each: each != weights.DEFAULT)}


def build(
    name: str, image_size: int, arguments: Arguments | None = None, zero_init_residual: bool = False
) -> torch.nn.Module:
    """Random weights, and no auxiliary heads. zero_init_residual is for ResNets; timm's always have it."""
    given = {"num_classes": CLASSES, **(arguments or {})}
    if is_custom(name):
        return _custom(name, image_size, given)
    try:
        if name in torchvision_names():
            return _from_torchvision(name, image_size, given, zero_init_residual)
        return _from_timm(name, image_size, given)
    except Exception as error:
        if not given.keys() - {"num_classes"}:
            raise
        raise _cannot_build(name, error, "Check model_args") from None


def _from_torchvision(name: str, image_size: int, given: Arguments, zero_init_residual: bool) -> torch.nn.Module:
    options: Arguments = {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    elif "resne" in name:
        options = {"zero_init_residual": zero_init_residual}
    elif name.startswith("vit_"):
        options = {"image_size": image_size}
    elif name.startswith("maxvit_"):
        options = {"input_size": (image_size, image_size)}
    model: torch.nn.Module = torchvision.models.get_model(name, weights=None, **options | given)
    return model


def _from_timm(name: str, image_size: int, given: Arguments) -> torch.nn.Module:
    import timm

    resized = _timm_config(name).fixed_input_size and image_size != native_size(name)
    options: Arguments = {"img_size": image_size} if resized else {}
    model: torch.nn.Module = timm.create_model(name.removeprefix(TIMM), pretrained=False, **options | given)
    return model


def _timm_config(name: str) -> Any:
    import timm.models

    return timm.models.get_pretrained_cfg(name.removeprefix(TIMM)) or timm.models.PretrainedCfg()


def _custom(name: str, image_size: int, given: Arguments) -> torch.nn.Module:
    module, _, attribute = name.partition(":")
    try:
        function = getattr(importlib.import_module(module), attribute)
        unwanted = {"num_classes", "image_size"} - inspect.signature(function).parameters.keys()
        arguments = {"image_size": image_size, **given}
        model = function(**{key: value for key, value in arguments.items() if key not in unwanted})
    except (Exception, SystemExit) as error:
        advice = "Fix it"
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            advice = "Start in the folder that holds it, or put that on PYTHONPATH"
        elif isinstance(error, TypeError):
            advice = "Fix it, or check its arguments: each is given as model_args.NAME=VALUE"
        elif isinstance(error, FileNotFoundError):
            advice = "Open it by an absolute path that every node has, and in a container add it to runtime.mounts"
        raise _cannot_build(name, error, advice) from None
    if not isinstance(model, torch.nn.Module):
        raise ScalemarkError(f"model={name} gave a {type(model).__name__}. It must return a torch.nn.Module.")
    return model


def _cannot_build(name: str, error: BaseException, advice: str) -> ScalemarkError:
    return ScalemarkError(f"model={name} cannot be built ({type(error).__name__}: {one_line(error, 200)}). {advice}.")
