"""Counts a transformers model's FLOPs and activations, in seconds and with no memory for its weights.

Routers and masks depend on values, so the meta device will not do. The model runs on the CPU, on short sequences.
Each weight is one zero, each matrix product is counted and then skipped, and only two layers of each kind run."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

from scalemark.errors import ScalemarkError
from scalemark.files import digest
from scalemark.protocol.llama import SEQ_LEN
from scalemark.protocol.machine import Architecture, Arithmetic, LanguageCost, ModelCost
from scalemark.worker.pytorch import fp8, hugging_face
from scalemark.worker.pytorch.hugging_face import Transformer

_SHORT = 64  # tokens
_LOGITS = (1e-3, 1.0, 10.0, 1e9)  # from where a cap changes nothing to where it alone decides
_LARGE, _HUGE = 2**18, 2**22  # elements: too many to compute, and too many even to set to zero
_SIZES = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "intermediate_size"),
    *("vocab_size", "num_experts", "num_local_experts", "n_routed_experts", "num_experts_per_tok"),
    "moe_intermediate_size",
)
_aten = torch.ops.aten


class _Pass(NamedTuple):
    """A forward pass up to the head, for each token."""

    flops: float
    saved_bytes: float
    unused: bool  # some parameters would get no gradient


def of(text: str) -> ModelCost:
    """text is a config.json's."""
    architecture = Architecture(config=text, logit_scale=1, logit_cap=None)
    network = Transformer(architecture, torch.float32).eval()  # on a CPU, dropout would change attention's kernel
    config, layers, embedding = network.config, network.layers(), network.ends()[0]
    config._experts_implementation = "eager"
    config.rescale_every = 0  # outside training, RWKV would divide its weights in place
    parameters, in_layers = _weights(network), list(map(_weights, layers))
    positions = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    positions = positions if positions and positions > 1 else None
    # A state-space model pads its input to whole chunks.
    short = max(_SHORT, *(getattr(config, key, None) or 0 for key in ("chunk_size", "mamba_chunk_size")))
    short = min(short, (positions or 2 * short) // 2)

    passes: dict[Arithmetic, tuple[_Pass, _Pass]] = {}
    for kind in ("half", "autocast", "fp32"):
        _fill(network, torch.bfloat16 if kind == "half" else torch.float32)
        with torch.autocast("cpu", torch.bfloat16, enabled=kind != "fp32"):
            passes[kind] = _forward(network, short), _forward(network, 2 * short)
    first, second = passes["fp32"]
    head = (network.head or embedding).weight
    language = LanguageCost(
        seq_len=min(SEQ_LEN, positions or SEQ_LEN),
        longest=None if getattr(config, "rope_parameters", None) else positions,
        layers=len(layers),
        width=head.shape[1],
        vocabulary=len(head),
        block_weights=max(in_layers),
        outer_weights=parameters - sum(in_layers) - (_weights(network.head) if network.head else 0),
        matrix_flops=round(3 * (2 * first.flops - second.flops)) + 6 * head.numel(),
        attention_flops=3 * max(0, second.flops - first.flops) / short,
        windows=_windows(config),
        saved={kind: 2 * a.saved_bytes - b.saved_bytes for kind, (a, b) in passes.items()},
        saved_per_position={kind: max(0, b.saved_bytes - a.saved_bytes) / short for kind, (a, b) in passes.items()},
    )
    scale, cap = _logit_scale_and_cap(network)
    return ModelCost(
        name=f"hf:{config.model_type}-{_size(parameters)}",
        id=digest(text),
        parameters=parameters,
        unused=first.unused,
        software=hugging_face.software(),
        language=language,
        architecture=Architecture(config=text, logit_scale=scale, logit_cap=cap),
        no_fp8=not fp8.applies(layers),
        **_defaults_taken(config, json.loads(text)),
    )


def _defaults_taken(config: Any, given: dict[str, Any]) -> ModelCost:
    """transformers ignores a key that it does not know, and has a default for each that is missing."""
    kind, aliases = type(config), config.attribute_map
    parts = [part for part in _parts(given) if part.get("model_type") == config.model_type]
    given = given.get("text_config") or (parts[-1] if parts else given)
    stated = {aliases.get(key, key): value for key, value in given.items()}
    sizes = {key: getattr(kind, key, None) for key in (aliases.get(key, key) for key in _SIZES)}
    return ModelCost(
        default_sizes={
            key: size
            for key, size in sizes.items()
            if type(size) is int and getattr(config, key) == size != stated.get(key)
        },
        unknown_keys=[
            key for key, value in stated.items() if type(value) is int and not (hasattr(kind, key) or "token" in key)
        ],
    )


def _parts(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield config
    for value in config.values():
        if isinstance(value, dict):
            yield from _parts(value)


def _weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _size(parameters: int) -> str:
    unit, suffix = next(each for each in [(1e9, "B"), (1e6, "M"), (1e3, "K"), (1, "")] if parameters >= each[0])
    return f"{float(f'{parameters / unit:.3g}'):g}{suffix}"


def _windows(config: Any) -> list[int | None]:
    """For each layer that has attention, the most positions that a token attends to. None is all."""
    window = getattr(config, "sliding_window", None) or None
    by_type = {
        "full_attention": None,
        "sliding_attention": window,
        "chunked_attention": getattr(config, "attention_chunk_size", None),
    }
    return [by_type[kind] for kind in getattr(config, "layer_types", None) or [] if kind in by_type] or [window]


def _fill(network: nn.Module, dtype: torch.dtype) -> None:
    for module in network.modules():
        for name, weight in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, nn.Parameter(_zeros(weight, dtype), weight.requires_grad))
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(module, name, torch.zeros_like(buffer, device="cpu"))


def _zeros(like: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros((), dtype=dtype).expand(like.shape)


def _is_weight(tensor: Tensor) -> bool:
    return tensor.dim() > 1 and not any(tensor.stride())


class _Products(TorchDispatchMode):
    """Counts the FLOPs of matrix products, and gives zeros for their results."""

    def __init__(self, config: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops, self._config = 0.0, config

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket
        if operation is _aten._to_copy and _is_weight(args[0]):
            return _zeros(args[0], kwargs.get("dtype") or args[0].dtype)
        is_attention = operation is _aten._scaled_dot_product_flash_attention_for_cpu  # which torch does not count
        is_product = is_attention or operation in flop_registry
        if not is_product and not _is_bulk_arithmetic(func, args):
            return func(*args, **kwargs)
        share = self._active_share(args[1]) if operation is _aten.bmm else 1
        args, kwargs = tree_map_only(Tensor, lambda tensor: torch.empty_like(tensor, device="meta"), (args, kwargs))
        result = func(*args, **kwargs)
        if is_attention:
            query, key, value = args[:3]
            self.flops += 2 * query.shape[:-1].numel() * key.shape[-2] * (key.shape[-1] + value.shape[-1])
        elif is_product:
            self.flops += share * flop_registry[operation](*args, **kwargs, out_val=result)
        return tree_map_only(Tensor, _blank, result)

    def _active_share(self, right: Tensor) -> float:
        """Llama 4 multiplies every token by every expert, and then discards most of the results."""
        experts = getattr(self._config, "num_local_experts", None)
        return self._config.num_experts_per_tok / experts if _is_weight(right) and len(right) == experts else 1


def _is_bulk_arithmetic(func: Any, args: Any) -> bool:
    """No router or mask depends on its values."""
    plain = torch.Tag.pointwise in func.tags or func.overloadpacket in (_aten.repeat, _aten.sum)
    large = any(isinstance(each, Tensor) and each.is_floating_point() and each.numel() > _LARGE for each in args)
    return plain and large and not func._schema.is_mutable


def _blank(like: Tensor) -> Tensor:
    return (torch.empty_like if like.numel() > _HUGE else torch.zeros_like)(like, device="cpu")


class _Run(NamedTuple):
    """What one layer added to a pass."""

    flops: float
    sizes: list[int]
    output: Any


@contextlib.contextmanager
def _two_of_each_kind(network: Transformer, products: _Products, sizes: list[int]) -> Iterator[list[nn.Module]]:
    """Later layers pass their input on, and are counted as the second was. The first also saves what all share.

    Gives the list of the layers that were skipped."""
    runs: dict[str, list[_Run]] = defaultdict(list)
    skipped: list[nn.Module] = []

    def forward(layer: nn.Module, *args: Any, **named: Any) -> Any:
        inputs = [(each.shape, each.dtype) for each in tree_leaves((args, named)) if isinstance(each, Tensor)]
        alike = runs[f"{_kind(layer)}{inputs}"]
        if len(alike) < 2 or not args:
            flops, saved = products.flops, len(sizes)
            output = type(layer).forward(layer, *args, **named)
            alike.append(_Run(products.flops - flops, sizes[saved:], output))
            return output
        skipped.append(layer)
        products.flops += alike[1].flops
        sizes.extend(alike[1].sizes)
        return args[0] if isinstance(alike[1].output, Tensor) else (args[0], *alike[1].output[1:])

    layers = set(network.layers())
    for layer in layers:
        layer.forward = functools.partial(forward, layer)
    yield skipped
    for layer in layers:
        del layer.forward


def _kind(layer: nn.Module) -> list[object]:
    """Its modules, their settings other than the layer's number, and the shapes of its weights."""
    settings = [
        (type(module), {key: v for key, v in vars(module).items() if isinstance(v, (int, str)) and key != "layer_idx"})
        for module in layer.modules()
    ]
    return [*settings, *(weight.shape for weight in layer.parameters())]


def _forward(network: Transformer, length: int) -> _Pass:
    sizes: list[int] = []
    seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def note(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in seen:
            seen.add(storage)
            sizes.append(storage.nbytes())

    products, hooks = (
        _Products(network.config),
        torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)),
    )
    with hooks, products, _two_of_each_kind(network, products, sizes) as skipped:
        hidden, _ = network(torch.zeros(1, length, dtype=torch.long))
    reached = _leaves(hidden) | {id(weight) for layer in skipped for weight in layer.parameters()}
    unused = any(weight.requires_grad and id(weight) not in reached for weight in network.model.parameters())
    return _Pass(products.flops / length, sum(sizes) / length, unused)


def _leaves(output: Tensor) -> set[int]:
    """The ids of the parameters that it depends on."""
    nodes: set[Any] = set()
    queue: list[Any] = [output.grad_fn]
    while queue:
        if (node := queue.pop()) is not None and node not in nodes:
            nodes.add(node)
            queue += [parent for parent, _ in node.next_functions]
    return {id(node.variable) for node in nodes if hasattr(node, "variable")}


def _logit_scale_and_cap(network: Transformer) -> tuple[float, float | None]:
    """Sees what the model does to its head's output. Each architecture has its own config keys for that."""
    given, products = torch.tensor(_LOGITS), _Products(network.config)
    hook = network.stand_in.register_forward_hook(lambda *_: given.repeat(1, 2, 1))
    with hook, torch.no_grad(), products, _two_of_each_kind(network, products, []):
        found = network.model(input_ids=torch.zeros(1, 2, dtype=torch.long), return_dict=True).logits[0, 0].tolist()
    scale = float(f"{found[0] / _LOGITS[0]:.6g}")
    cap = found[-1] if found[-1] < scale * _LOGITS[-1] / 2 else None
    expected = [cap * math.tanh(scale * logit / cap) if cap else scale * logit for logit in _LOGITS]
    if not torch.allclose(torch.tensor(found), torch.tensor(expected), rtol=1e-3):
        raise ScalemarkError(f"{type(network.model).__name__} does more to its logits than scale and cap them.")
    return scale, cap
