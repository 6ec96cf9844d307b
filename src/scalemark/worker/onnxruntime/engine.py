"""A model as an ONNX Runtime session on exactly one provider, with its input and output bound on the device."""

from __future__ import annotations

import copy
import logging
import re
import warnings
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
import torch

from scalemark.errors import NO_MEMORY, ScalemarkError, one_line
from scalemark.worker.onnxruntime import probe
from scalemark.worker.pytorch import models

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_OPSET = 18  # the CUDA provider has been slow to get kernels for later pooling, padding and resizing
_CAUSES = {
    "fallback to CPU EP": "it did not load, or would leave work to the CPU",
    "Please install TensorRT": "TensorRT did not load",
}


class _Fp32Io(torch.nn.Module):
    """Takes fp32, as PyTorch's inference does, and returns fp32."""

    def __init__(self, network: torch.nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = copy.deepcopy(network).to(dtype), dtype

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = models.logits(self.network(images.to(self.dtype)))
        return logits.float()


def export(network: torch.nn.Module, example: torch.Tensor, dtype: torch.dtype, file: Path) -> None:
    """The input shape is fixed to the example's. The weights go into a second file beside it."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"], "opset_version": _OPSET}
            torch.onnx.export(_Fp32Io(network, dtype).eval(), (example,), file, dynamo=True, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        cause = one_line(error.__cause__ or error, 200)
        raise ScalemarkError(f"torch cannot export this model to ONNX ({cause}). Use backend=pytorch") from error


class Engine:
    def __init__(self, file: Path, provider: str, options: dict[str, Any], threads: int, device: torch.device) -> None:
        require(provider)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.inter_op_num_threads = threads, 1
        if provider != CPU:  # otherwise unsupported operators would silently run on the CPU
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            self._session = onnxruntime.InferenceSession(file, settings, [(provider, options)], enable_fallback=False)
        except Exception as error:  # its errors share no base class
            if NO_MEMORY.search(str(error)):  # re-raise as is, so that the driver sees an OOM
                raise
            raise _provider_error(provider, _cause(str(error))) from error
        if self._session.get_providers()[0] != provider:
            raise _provider_error(provider, "it did not load")
        self._session.disable_fallback()
        self._device_and_type = (device.type, device.index or 0, numpy.float32)
        self._logits = torch.empty(self._session.get_outputs()[0].shape, device=device)
        self._binding = self._session.io_binding()
        self._binding.bind_output("logits", *self._device_and_type, tuple(self._logits.shape), self._logits.data_ptr())

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """images must be contiguous and ready, since the engine runs on its own stream. Waits for that stream."""
        self._binding.bind_input("images", *self._device_and_type, tuple(images.shape), images.data_ptr())
        self._session.run_with_iobinding(self._binding)
        return self._logits


def require(provider: str) -> None:
    if provider not in onnxruntime.get_available_providers():
        raise _provider_error(provider, "this build lacks it")


def _cause(message: str) -> str:
    call = re.search(r"CU[A-Z]+ failure -?\d+: [^;]+", message)  # after some 500 characters of C++ signatures
    causes = (cause for clue, cause in _CAUSES.items() if clue in message)
    return next(causes, one_line(call[0] if call else message, 200))


def _provider_error(provider: str, cause: str) -> ScalemarkError:
    cuda = (torch.version.cuda or "13").partition(".")[0]
    package = "onnxruntime-gpu<1.27" if cuda == "12" else "onnxruntime-gpu>=1.27"  # 1.27 moved to CUDA 13
    advice = {
        CUDA: f"Run `pip install '{package}'`, in place of onnxruntime",
        TENSORRT: f"Run `pip install '{package}' 'tensorrt-cu{cuda}=={probe.tensorrt_major()}.*'`",
    }.get(provider, "Use backend=pytorch")
    return ScalemarkError(f"ONNX Runtime cannot run the model on {provider} ({cause}). {advice}")
