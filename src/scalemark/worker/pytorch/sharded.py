"""parallel=fsdp and hsdp, through PyTorch's fully_shard. It needs torch 2.6."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from scalemark.worker.pytorch.precision import dtype_of
from scalemark.worker.pytorch.workload import Training


class Sharded(Training):
    def parallelise(self, module: torch.nn.Module) -> tuple[Any, torch.optim.Optimizer]:
        spec = self.job.spec
        sizes, names = (spec.gpus // spec.shards, spec.shards), ("replicas", "shards")
        mesh = init_device_mesh(self.device.torch.type, sizes, mesh_dim_names=names)
        if spec.shards == spec.gpus or not spec.exchange:  # without the replicas, HSDP has no all-reduce
            mesh = mesh["shards"]
        for tensor in module.state_dict().values():
            if not tensor.is_meta:  # start from rank 0's weights; unlike DDP, fully_shard does not broadcast
                dist.broadcast(tensor, 0)
        # Gather a language model's weights in fp16 or bf16. Image models stay in fp32, for batch norm.
        policy = MixedPrecisionPolicy()
        if spec.is_language_model and spec.precision in ("fp16", "bf16"):
            policy = MixedPrecisionPolicy(param_dtype=dtype_of(spec), reduce_dtype=torch.float32)
        parts = [*self.task.parts_to_shard(module), module]
        for part in parts:
            reshard = part not in parts[-2:]  # the last part and the root stay gathered: backward needs them first
            sharded: Any = fully_shard(part, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
            if not spec.exchange:
                sharded.set_custom_all_gather(_LocalGather())
                sharded.set_custom_reduce_scatter(_LocalScatter())
        self.task.materialise(module)
        return module, self.task.optimizer(module)

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """Each batch's gradients are reduce-scattered, since keeping them whole would undo the sharding. Under hsdp,
        only the last batch all-reduces across nodes."""
        self.model.set_requires_all_reduce(False)
        try:
            yield
        finally:
            self.model.set_requires_all_reduce(True)


class _Local:
    """For exchange=false: a collective that sends nothing, and fills its output from this rank's own input."""

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return torch.empty(*size, dtype=dtype, device=device)


class _LocalGather(_Local):
    def __call__(self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, **_: Any) -> None:
        output_tensor.view(group.size(), -1).copy_(input_tensor.clone())  # the input is a part of the output


class _LocalScatter(_Local):
    def __call__(self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, **_: Any) -> None:
        output_tensor.copy_(input_tensor.view(group.size(), -1)[group.rank()])
