"""Builds a TensorRT engine once for each kind of card, and caches it."""

from __future__ import annotations

import contextlib
import importlib
import shutil
from pathlib import Path

from scalemark import __version__
from scalemark.files import digest, locked
from scalemark.worker.onnxruntime import engine
from scalemark.worker.onnxruntime.workload import EngineInference
from scalemark.worker.pytorch import zoo


class TensorRt(EngineInference):
    def provider(self) -> str:
        return engine.TENSORRT

    def open_engine(self, file: Path) -> engine.Engine:
        spec = self.job.spec
        with contextlib.suppress(ImportError):
            importlib.import_module("tensorrt")  # loads its libraries, where pip has put them
        folder = self._cache_folder()
        options = {
            "device_id": self.device.torch.index,
            "trt_fp16_enable": spec.precision == "fp16",
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(folder),
        }
        # The first rank builds, and the others then load. With static shapes that happens as the session opens.
        with locked(folder.with_suffix(".lock")):
            try:
                folder.mkdir(exist_ok=True)
                return engine.Engine(file, self.provider(), options, spec.threads, self.device.torch)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)  # a killed run may have left half an engine
                raise

    def _cache_folder(self) -> Path:
        """ONNX Runtime's own names for engines leave out shapes, weights, the card's name and TensorRT's version."""
        spec, gpu = self.job.spec, self.gpu()
        assert self.job.cache is not None and gpu is not None
        work = [spec.model, spec.model_id, spec.image_size, spec.batch, spec.precision, spec.image, __version__]
        return self.job.cache / digest(
            [work, spec.num_classes, spec.model_args, gpu["name"], self.software(), zoo.software(spec.model)]
        )


build = TensorRt
