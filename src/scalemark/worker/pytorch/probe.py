"""Tells the driver what this runtime has: devices, models and versions."""

from __future__ import annotations

import warnings

import torch

from scalemark.errors import ScalemarkError, one_line
from scalemark.protocol.llama import HUGGING_FACE
from scalemark.protocol.machine import Gpu, ModelCost, ProbeAnswer, ProbeRequest
from scalemark.protocol.model_args import split_call
from scalemark.worker.pytorch import cost, device, rocm, zoo


def probe(request: ProbeRequest) -> ProbeAnswer:
    gpus, problem = _gpus() if request["gpus"] else ([], None)
    return {
        "gpus": gpus,
        "gpu_problem": problem,
        "architectures": torch.cuda.get_arch_list() if gpus else [],
        "built_for_cuda": torch.version.cuda,
        "built_for_rocm": rocm.version(),
        "expandable_segments": device.required_segments(),
        "software": device.software(on_gpu=bool(gpus)),
        "models": {f"{name}@{size}": _model(name, size) for name, size in request["models"]},
    }


def _gpus() -> tuple[list[Gpu], str | None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.cuda.init()  # unlike is_available(), this says why not
            torch.backends.cudnn.version()  # raises if cuDNN no longer supports one of the visible cards
            return [device.describe_gpu(index) for index in range(torch.cuda.device_count())], None
        except Exception as error:
            return [], one_line(error, 200)


def _transformer(config: str) -> ModelCost:
    from scalemark.worker.pytorch import hugging_face_cost  # here, since an older torch lacks what it imports

    torch.set_num_threads(1)  # its many small operations are ten times slower when threads wait for busy cores
    try:
        return hugging_face_cost.of(config)
    except ScalemarkError as error:
        return {"problem": str(error)}
    except Exception as error:
        return {"problem": f"transformers cannot run it ({one_line(error, 300)}). Check its config.json."}


def _model(call: str, size: int | None) -> ModelCost:
    if call.startswith(HUGGING_FACE):
        return _transformer(call.removeprefix(HUGGING_FACE))
    requested, arguments = split_call(call)
    try:
        name = zoo.resolved(requested)
        native = zoo.native_size(name)
        model = ModelCost(name=name, image_size=size or native, weights=zoo.weight_urls(name))
        return {**model, "software": zoo.software(name), **cost.of(name, size or native, arguments)}
    except ScalemarkError as error:
        return {"problem": str(error)}
    except Exception as error:  # a custom model may raise anything
        advice = "Give the image_size that it takes." if zoo.is_custom(name) else f"Its own size is {native}."
        return {"problem": f"{name} cannot take image_size={size or native} ({one_line(error, 200)}). {advice}"}
