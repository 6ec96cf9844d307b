"""Counts what FSDP's collectives carry."""

import types

from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter


def count(model):
    """From now on, `gathered` and `reduced` add up the bytes of the whole tensors. A rank sends (n - 1) / n of them."""
    total = types.SimpleNamespace(gathered=0, reduced=0)

    class Gather(DefaultAllGather):
        def __call__(self, output_tensor, **rest):
            total.gathered += output_tensor.nbytes
            return super().__call__(output_tensor, **rest)

    class Reduce(DefaultReduceScatter):
        def __call__(self, output_tensor, input_tensor, **rest):
            total.reduced += input_tensor.nbytes
            return super().__call__(output_tensor, input_tensor, **rest)

    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.set_custom_all_gather(Gather())
            module.set_custom_reduce_scatter(Reduce())
    return total
