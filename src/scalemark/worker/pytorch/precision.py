"""The precisions, and fp16's loss scale."""

from __future__ import annotations

import contextlib
from contextlib import AbstractContextManager
from typing import Any

import torch

from scalemark.protocol.spec import Spec

_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.bfloat16}  # fp8.py does the rest


def dtype_of(spec: Spec) -> torch.dtype:
    return _AUTOCAST.get(spec.precision, torch.float32)


class Precision:
    def __init__(self, spec: Spec, device: torch.device) -> None:
        # By default TF32 is on for convolutions and off for matrix products: neither fp32 nor tf32.
        torch.backends.cudnn.allow_tf32 = spec.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = spec.precision == "tf32"
        self._device = device
        self.dtype = dtype_of(spec)
        self._fixed_scale = None if spec.loss_scale in (None, "dynamic") else float(spec.loss_scale or 0)
        self._scaler = _scaler(device, self._fixed_scale or 2.0**16) if spec.loss_scale else None
        self._one = torch.ones((), device=device)
        self._skipped = torch.zeros((), dtype=torch.int64, device=device)

    def autocast(self) -> AbstractContextManager[Any]:
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self._device.type, self.dtype)

    def backward(self, loss: torch.Tensor) -> None:
        (loss if self._scaler is None else self._scaler.scale(loss)).backward()

    def update(self, optimizer: torch.optim.Optimizer) -> None:
        scaler = self._scaler
        if scaler is None:
            optimizer.step()
            return
        # The scale falls exactly when a step was skipped. scale(1) reads it on the device; get_scale() syncs.
        before = scaler.scale(self._one)
        scaler.step(optimizer)
        scaler.update()
        self._skipped += scaler.scale(self._one) < before
        if self._fixed_scale is not None:
            scaler.update(new_scale=self._fixed_scale)

    def reset_skipped_steps(self) -> None:
        self._skipped.zero_()

    def skipped_steps(self) -> int | None:
        return None if self._scaler is None else int(self._skipped)


def _scaler(device: torch.device, scale: float) -> Any:
    if hasattr(torch.amp, "GradScaler"):
        return torch.amp.GradScaler(device.type, init_scale=scale)
    return torch.cuda.amp.GradScaler(init_scale=scale)  # before torch 2.3
