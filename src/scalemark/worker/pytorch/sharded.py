"""parallel=fsdp and hsdp, through PyTorch's fully_shard. It needs torch 2.6."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from scalemark.worker.pytorch.precision import dtype_of
from scalemark.worker.pytorch.workload import Training


class Sharded(Training):
    def parallelise(self, module: torch.nn.Module) -> tuple[Any, torch.optim.Optimizer]:
        spec = self.job.spec
        mesh = self._mesh()
        for tensor in module.state_dict().values():
            if not tensor.is_meta:  # start from rank 0's weights; unlike DDP, fully_shard does not broadcast
                dist.broadcast(tensor, 0)
        # Gather a language model's weights in fp16 or bf16. Image models stay in fp32, for batch norm.
        policy = MixedPrecisionPolicy()
        if spec.is_language_model and dtype_of(spec) != torch.float32:
            policy = MixedPrecisionPolicy(param_dtype=dtype_of(spec), reduce_dtype=torch.float32)
        parts = [*self.task.parts_to_shard(module), module]
        for part in parts:
            # The last part and the root always stay gathered, since the backward pass needs them first.
            reshard = not spec.fsdp_keeps and part not in parts[-2:]
            sharded: Any = fully_shard(part, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
            if not spec.exchange:
                sharded.set_custom_all_gather(_LocalGather())
                sharded.set_custom_reduce_scatter(_LocalScatter())
        self.task.materialise(module)
        return module, self.task.optimizer(module)

    def _mesh(self) -> DeviceMesh:
        """From our own groups. init_device_mesh's would have the backend's default timeout, and not the run's."""
        spec, timeout = self.job.spec, datetime.timedelta(seconds=self.job.timeout + 60)
        ranks = torch.arange(spec.gpus).view(-1, spec.shards)
        shards: Any = dist.new_subgroups_by_enumeration(ranks.tolist(), timeout)[0]
        if spec.shards == spec.gpus or not spec.exchange:  # without the replicas, HSDP has no all-reduce
            return DeviceMesh.from_group(shards, self.device.torch.type, mesh_dim_names=("shards",))
        replicas: Any = dist.new_subgroups_by_enumeration(ranks.T.tolist(), timeout)[0]
        names = ("replicas", "shards")
        return DeviceMesh.from_group([replicas, shards], self.device.torch.type, ranks, mesh_dim_names=names)

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """What is kept stays whole until the step's last batch. Otherwise each batch gathers the weights and
        reduce-scatters the gradients. Under hsdp, only the last batch all-reduces across nodes."""
        model, keeps = self.model, self.job.spec.fsdp_keeps
        model.set_reshard_after_backward(not keeps)
        model.set_requires_gradient_sync(keeps != "weights and gradients")
        model.set_requires_all_reduce(False)
        try:
            yield
        finally:
            model.set_reshard_after_backward(True)
            model.set_requires_gradient_sync(True)  # and the all-reduce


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
