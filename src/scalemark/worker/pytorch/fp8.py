"""precision=fp8, through torchao: the layers' matrix products take fp8 inputs, with one scale for each tensor."""

from __future__ import annotations

from torch import Tensor, nn

from scalemark.protocol.spec import Spec

_MULTIPLE = 16  # of every dimension of an fp8 product


def applies(layers: list[nn.Module]) -> bool:
    return any(_suits(module) for layer in layers for module in layer.modules())


def convert(layers: list[nn.Module], spec: Spec) -> None:
    """The weights stay in fp32. Attention, the head and all else run in bf16."""
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    from torchao.float8.float8_linear import Float8Linear

    assert spec.seq_len
    config = Float8LinearConfig(emulate=spec.on_cpu, pad_inner_dim=spec.batch * spec.seq_len % _MULTIPLE > 0)
    for layer in layers:
        convert_to_float8_training(layer, config=config, module_filter_fn=lambda module, _: _suits(module))
        for module in layer.modules():
            if isinstance(module, Float8Linear):
                module.register_forward_hook(_copy_output)


def _copy_output(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    """torchao's output may not be changed in place, as Llama 4 does. Compiling removes the copy."""
    return output.clone()


def _suits(module: nn.Module) -> bool:
    """A subclass of Linear, such as a router, has a forward pass of its own, which converting would lose."""
    return type(module) is nn.Linear and not (module.in_features % _MULTIPLE or module.out_features % _MULTIPLE)
