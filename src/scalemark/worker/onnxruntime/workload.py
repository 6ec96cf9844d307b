"""One rank's inference through an engine, whose logits are first checked against PyTorch's."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import torch

from scalemark.errors import ScalemarkError
from scalemark.protocol.machine import Versions
from scalemark.protocol.ranks import Outcome
from scalemark.worker.onnxruntime import engine, probe
from scalemark.worker.pytorch import models
from scalemark.worker.pytorch.phases import Inference

_CHECKED_IMAGES = 4
# Allowed error, relative to the gap between two images' logits. A wrong engine scores about 1; fp16 Inception-v3, 0.09.
_TOLERANCE = {"fp32": 0.01, "tf32": 0.3, "fp16": 0.3}


class EngineInference(Inference):
    def provider(self) -> str:
        return engine.CPU if self.job.spec.on_cpu else engine.CUDA

    def open_engine(self, file: Path) -> engine.Engine:
        spec = self.job.spec
        options = {"device_id": self.device.torch.index, "use_tf32": int(spec.precision == "tf32")}
        return engine.Engine(file, self.provider(), {} if spec.on_cpu else options, spec.threads, self.device.torch)

    def prepare(self) -> None:
        began = time.perf_counter()
        spec, device = self.job.spec, self.device.torch
        engine.require(self.provider())
        network = models.for_inference(spec.model, spec.image_size, device, spec.model_arguments)
        samples = models.varied_images(_CHECKED_IMAGES, spec.image_size).to(device)
        with torch.no_grad():
            expected = models.logits(network(samples))
        sample_indices = torch.arange(spec.batch, device=device) % _CHECKED_IMAGES
        images = samples[sample_indices]
        with tempfile.TemporaryDirectory() as folder:
            engine.export(network, images, self.dtype, Path(folder, "model.onnx"))
            del network
            torch.cuda.empty_cache()  # the engine has its own pool
            self._engine = self.open_engine(Path(folder, "model.onnx"))
            self._error = disagreement(self.infer(images), expected, sample_indices)
        if not self._error <= _TOLERANCE[spec.precision]:
            raise ScalemarkError(
                f"The engine's logits differ from PyTorch's by {self._error:.3g} of the difference between "
                f"two images, where {_TOLERANCE[spec.precision]} is allowed. Try precision=fp32, or backend=pytorch"
            )
        self._build_seconds = time.perf_counter() - began

    def infer(self, images: torch.Tensor) -> torch.Tensor:
        self.device.synchronize_stream()
        return self._engine(images)

    def outcome(self) -> Outcome:
        outcome: Outcome = {**super().outcome(), "build_seconds": self._build_seconds, "engine_error": self._error}
        if not self.job.spec.on_cpu:  # the engine does not use torch's allocator
            outcome["peak_memory"] = outcome["peak_reserved"] = None
        return outcome

    def software(self) -> Versions:
        return super().software() | probe.software(self.job.spec.backend)


def disagreement(actual: torch.Tensor, expected: torch.Tensor, sample_indices: torch.Tensor) -> float:
    """The worst image's error over the mean gap between images' logits, which random weights make very similar."""
    distance = (expected - expected.roll(1, 0)).norm(dim=1).mean()
    scale = torch.maximum(distance, 0.02 * expected.norm(dim=1).mean())  # a model may barely depend on its input
    return float((actual - expected[sample_indices]).norm(dim=1).max() / scale)


build = EngineInference
