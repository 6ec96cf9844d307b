"""model=hf:NAME: a causal language model that transformers builds from a config.json, with random weights."""

from __future__ import annotations

import functools
import importlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch import Tensor, nn

from scalemark.errors import ScalemarkError
from scalemark.protocol.machine import Architecture, Versions
from scalemark.worker.pytorch.causal import CausalModel

_EXPERTS = "grouped_mm_under_autocast"
_OLDEST = (5, 15)  # 5.3 refuses our experts' function, and 5.10 cannot compile a layer of experts that is recomputed
_INSTALL = "Run `pip install 'transformers>=5.15'`, which is scalemark's `hf` extra."


@functools.cache
def library() -> Any:
    # Where the `kernels` package is installed, some layers would download code.
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0")
    try:
        transformers = importlib.import_module("transformers")
    except ImportError:
        raise ScalemarkError(f"It needs transformers where the ranks run. {_INSTALL}") from None
    if tuple(map(int, transformers.__version__.split(".")[:2])) < _OLDEST:
        raise ScalemarkError(f"transformers {transformers.__version__} is too old. {_INSTALL}")
    transformers.logging.set_verbosity_error()
    # Its layers write to global collectors. Without this, a layer that is recomputed could not be compiled.
    torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True
    moe = importlib.import_module("transformers.integrations.moe")
    grouped = moe.grouped_mm_experts_forward
    moe.ExpertsInterface.register(_EXPERTS, lambda experts, *args, **named: grouped(_Cast(experts), *args, **named))
    return transformers


def software() -> Versions:
    return {"transformers": library().__version__}


def read_config(text: str) -> Any:
    """Of a multimodal model, only the language model's part, if transformers can build that alone."""
    transformers, kind = library(), json.loads(text)["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise ScalemarkError(
            f"transformers {transformers.__version__} has no model_type {kind!r}, and a model's own code is never run. "
            "Try a later transformers."
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(text)
        whole = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config = whole.get_text_config()
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    alone = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    with_vision = type(whole) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if whole.is_encoder_decoder or is_encoder or not (alone or with_vision):
        raise ScalemarkError(
            f"transformers has no causal language model of model_type {kind!r}. "
            "Give the whole config.json of a model that generates text and has no text encoder."
        )
    config.use_cache = False
    if getattr(config, "router_aux_loss_coef", 0):  # published configs are set for inference, which has no such loss
        config.output_router_logits = True
    return config if alone else whole


def on_meta(config: Any) -> Any:
    alone = config.get_text_config() is config and type(config) in library().MODEL_FOR_CAUSAL_LM_MAPPING
    builder = library().AutoModelForCausalLM if alone else library().AutoModelForImageTextToText
    with torch.device("meta"):
        model = builder.from_config(config, dtype=torch.float32, trust_remote_code=False).train()
    if not alone:
        _keep_only(model, {model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings()})
    return model


def _keep_only(parent: nn.Module, kept: set[nn.Module]) -> None:
    for name, child in list(parent.named_children()):
        if kept.isdisjoint(child.modules()):
            setattr(parent, name, None)
        elif child not in kept:
            _keep_only(child, kept)


class Transformer(CausalModel):
    """Runs the model's own forward pass, with a stand-in for its head."""

    def __init__(self, architecture: Architecture, dtype: torch.dtype, *, repeat_kv: bool = False) -> None:
        """repeat_kv is for attention kernels without grouped-query support."""
        super().__init__()
        self._architecture = architecture
        self.model = on_meta(read_config(architecture["config"]))
        self.config = self.model.config.get_text_config()
        if repeat_kv:
            _always_repeat_kv()
        if self.config._experts_implementation != "eager":
            self.config._experts_implementation = _EXPERTS
        head = self.model.get_output_embeddings()
        if not isinstance(head, nn.Linear):
            raise ScalemarkError(f"{type(self.model).__name__} has no single linear head, which the loss needs.")
        self.vocabulary = min(head.out_features, self.model.get_input_embeddings().num_embeddings)
        self._head_name = next(name for name, module in self.model.named_modules() if module is head)
        self.head = None if head.weight is self.model.get_input_embeddings().weight else head
        self.model.set_submodule(self._head_name, _HeadInput(dtype))
        self._layer_names = _layer_names(self.model)
        if getattr(self.config, "output_router_logits", False):
            _collect_routers_by_layer(self.layers())

    @property
    def stand_in(self) -> Any:
        return self.model.get_submodule(self._head_name)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        balance = getattr(self.model(input_ids=tokens, return_dict=True), "aux_loss", None)
        weight = getattr(self.config, "router_aux_loss_coef", 0)
        return self.stand_in.seen.pop(), weight * balance if weight and isinstance(balance, Tensor) else None

    def layers(self) -> list[nn.Module]:
        return list(map(self.model.get_submodule, self._layer_names))

    def ends(self) -> tuple[nn.Embedding, nn.Linear | None]:
        return self.model.get_input_embeddings(), self.head

    def adjust(self, logits: Tensor) -> Tensor:
        scale, cap = self._architecture["logit_scale"], self._architecture["logit_cap"]
        if cap:
            return torch.tanh(logits * (scale / cap)) * cap
        return logits if scale == 1 else logits * scale

    def first_values(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """The architecture's own initialisation runs on an unsharded twin, of which one part at a time has memory."""
        twin = on_meta(self.model.config)
        layers = [list(twin.get_submodule(name).named_modules(prefix=name)) for name in self._layer_names]
        in_layers = {name for layer in layers for name, _ in layer}
        rest = [(name, module) for name, module in twin.named_modules() if name not in in_layers]
        for part in [rest, *layers]:
            for _, module in part:
                module.to_empty(device=device, recurse=False)
            above = {name.rsplit(".", depth)[0] for name, _ in part for depth in range(name.count(".") + 1)} | {""}
            for name, module in twin.named_modules():  # a parent may draw its children's weights, as GPT-2's do
                module._is_hf_initialized = name not in above
            twin.initialize_weights()
            for name, module in part:
                ours = self.head if name == self._head_name else self.model.get_submodule(name)
                for key, value in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                    if ours is not None:
                        yield getattr(ours, key), value
                module.to_empty(device="meta", recurse=False)


class _HeadInput(nn.Module):
    """Keeps the hidden states that the head would take, and gives no logits."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.empty(0, dtype=dtype)  # some models cast the hidden states to its type
        self.seen: list[Tensor] = []

    def forward(self, hidden: Tensor) -> Tensor:
        self.seen[:] = [hidden]
        return hidden.new_empty((*hidden.shape[:-1], 0))


class _Cast:
    """A layer's experts, with their weights in autocast's type. transformers multiplies in the weights' own type,
    which under DDP is fp32 and would leave the tensor cores idle."""

    def __init__(self, experts: nn.Module) -> None:
        self._experts = experts

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._experts, name)
        if isinstance(value, nn.Parameter) and torch.is_autocast_enabled(value.device.type):
            return value.to(torch.get_autocast_dtype(value.device.type))
        return value


class _Variable:
    """In place of a ContextVar, which torch 2.11 cannot trace. It would leave a recomputed layer uncompiled."""

    def __init__(self) -> None:
        self._value: Any = None

    def get(self) -> Any:
        return self._value

    def set(self, value: Any) -> tuple[Any]:
        token, self._value = (self._value,), value
        return token

    def reset(self, token: tuple[Any]) -> None:
        (self._value,) = token


def _collect_routers_by_layer(layers: list[nn.Module]) -> None:
    """transformers appends each router's logits to one list. The compiler would specialise on its length, and give up
    after eight layers. So each layer is shown an empty list."""
    collector = importlib.import_module("transformers.utils.output_capturing")._active_collector
    collector.context_var = _Variable()
    earlier: list[Tensor] = []

    def hide(*_: Any) -> None:
        logits = (collector.get() or {}).get("router_logits", [])
        earlier[:], logits[:] = logits, []

    def restore(*_: Any) -> None:
        logits = (collector.get() or {}).get("router_logits", [])
        logits[:0], earlier[:] = earlier, []

    for layer in layers:
        layer.register_forward_pre_hook(hide)
        layer.register_forward_hook(restore)


def _always_repeat_kv() -> None:
    """transformers passes grouped queries to torch's attention whatever the card and the precision."""
    attention: Any = importlib.import_module("transformers.integrations.sdpa_attention")
    attention.use_gqa_in_sdpa = lambda *_, **__: False


def _layer_names(model: nn.Module) -> list[str]:
    """The members of the list of modules that has the most weights."""
    lists = {name: module for name, module in model.named_modules() if isinstance(module, nn.ModuleList)}
    largest = max(lists, key=lambda name: sum(weight.numel() for weight in lists[name].parameters()))
    return [f"{largest}.{index}" for index in range(len(lists[largest]))]
