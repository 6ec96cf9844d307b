"""Language modelling: the batches, loss and optimizer of a causal model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from scalemark.protocol.llama import SHAPES
from scalemark.protocol.machine import Versions
from scalemark.worker.pytorch import fp8, hugging_face
from scalemark.worker.pytorch.causal import CausalModel
from scalemark.worker.pytorch.device import Batch, Device
from scalemark.worker.pytorch.llama import Llama
from scalemark.worker.pytorch.loss import NextTokenLoss
from scalemark.worker.pytorch.precision import dtype_of
from scalemark.worker.pytorch.recompute import recompute
from scalemark.worker.workload import Job

BETAS, WEIGHT_DECAY = (0.9, 0.95), 0.1
# The learning rate rises over these steps. Without that, a wide model soon gives every token the same hidden state.
RAMP_STEPS = 200
_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**27  # logits: few enough for a core's cache, or enough to hide a kernel's launch


def build_network(job: Job, device: Device) -> CausalModel:
    """Called on the meta device."""
    spec, gpu = job.spec, device.gpu()
    dtype = dtype_of(spec)
    # Only flash attention (sm_80, 16 bits) has grouped queries. Elsewhere torch would take its slow math kernel.
    repeat_kv = gpu is not None and (dtype == torch.float32 or gpu["capability"][0] < 8)
    if job.architecture:
        return hugging_face.Transformer(job.architecture, dtype, repeat_kv=repeat_kv)
    return Llama(SHAPES[spec.model], dtype, repeat_kv=repeat_kv)


class Language:
    def __init__(self, job: Job, device: Device) -> None:
        self.job, self.device, self._updates = job, device, 0
        with torch.device("meta"):
            self._network = build_network(job, device)

    def batches(self) -> Iterator[Batch]:
        """New random tokens for each step, drawn on the device. A model that learnt a fixed batch would have
        vanishing gradients, and draw less power."""
        spec = self.job.spec
        assert spec.seq_len
        while True:
            tokens = torch.randint(self._network.vocabulary, (spec.batch, spec.seq_len + 1), device=self.device.torch)
            yield tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()

    def software(self) -> Versions:
        return hugging_face.software() if self.job.architecture else {}

    def with_loss(self) -> nn.Module:
        """The model and its loss, on the meta device. materialise() allocates the weights."""
        spec, network = self.job.spec, self._network
        if spec.precision == "fp8":
            fp8.convert(network.layers(), spec)
        if spec.activation_checkpointing:
            for layer in network.layers():
                recompute(layer, selective=spec.activation_checkpointing == "selective")
        chunk = None if spec.tuning.compile != "none" else _CPU_CHUNK if spec.on_cpu else _GPU_CHUNK
        return WithLoss(network, NextTokenLoss(network.adjust, chunk), spec.accumulate)

    def parts_to_compile(self, module: Any) -> list[nn.Module]:
        """All blocks share one compiled graph, and FSDP's hooks stay outside it."""
        return [*module.network.layers(), module.loss]

    def parts_to_shard(self, module: Any) -> list[nn.Module]:
        embedding, head = module.network.ends()
        return [*module.network.layers(), *([] if head is None else [embedding, head])]

    def materialise(self, module: nn.Module) -> None:
        module.to_empty(device=self.device.torch)
        self.draw_weights(module)

    @torch.no_grad()
    def draw_weights(self, module: nn.Module) -> None:
        """Draws each weight whole and keeps this rank's rows, so that the model is the same however it is sharded."""
        spec, data_seed = self.job.spec, torch.initial_seed()
        torch.manual_seed(spec.seed + 2**31)  # the same on every rank, and far from the seeds of their data
        for tensor, whole in self._network.first_values(self.device.torch):
            if hasattr(tensor, "to_local"):
                tensor, rows_per_shard = tensor.to_local(), math.ceil(len(whole) / spec.shards)
                whole = whole[(self.job.rank % spec.shards) * rows_per_shard :][: len(tensor)]
            tensor.copy_(whole)
        torch.manual_seed(data_seed)
        self._updates = 0

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        spec = self.job.spec
        fused = spec.tuning.fused_optimizer or None
        optimizer = torch.optim.AdamW(model.parameters(), spec.lr, BETAS, weight_decay=WEIGHT_DECAY, fused=fused)
        optimizer.register_step_pre_hook(self._ramp_up)
        return optimizer

    def _ramp_up(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._updates += 1
        optimizer.param_groups[0]["lr"] = self.job.spec.lr * min(1, self._updates / RAMP_STEPS)


class WithLoss(nn.Module):
    def __init__(self, network: CausalModel, loss: NextTokenLoss, accumulate: int) -> None:
        super().__init__()
        self.network, self.loss, self.accumulate = network, loss, accumulate

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        hidden, extra = self.network(tokens)
        embedding, head = self.network.ends()
        logits = nn.functional.linear(hidden, embedding.weight) if head is None else head(hidden)
        loss: torch.Tensor = self.loss(logits, targets)
        return (loss if extra is None else loss + extra) / self.accumulate
