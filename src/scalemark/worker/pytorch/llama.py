"""A Llama-style decoder: RMSNorm, rotary positions, grouped-query attention and SwiGLU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from scalemark.protocol.llama import Shape
from scalemark.worker.pytorch.causal import CausalModel

ROPE_BASE, NORM_EPSILON, INITIAL_STD = 500_000.0, 1e-5, 0.02


class Llama(CausalModel):
    def __init__(self, shape: Shape, dtype: torch.dtype, *, repeat_kv: bool = False) -> None:
        """dtype is the type of the activations. repeat_kv is for attention kernels without grouped-query support."""
        super().__init__()
        self.vocabulary, self.head_width, self.dtype = shape.vocabulary, shape.head_width, dtype
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.blocks = nn.ModuleList(Block(shape, repeat_kv) for _ in range(shape.layers))
        self.norm = RMSNorm(shape.width)
        self.head = None if shape.tied else nn.Linear(shape.width, shape.vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> tuple[Tensor, None]:
        x = self.embedding(tokens).to(self.dtype)
        cos, sin = (table.to(self.dtype) for table in rope_tables(tokens.shape[1], self.head_width, tokens.device))
        for block in self.blocks:
            x = block(x, cos, sin)
        return self.norm(x), None

    def layers(self) -> list[nn.Module]:
        return list(self.blocks)

    def ends(self) -> tuple[nn.Embedding, nn.Linear | None]:
        return self.embedding, self.head

    def first_values(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for weight in self.parameters():
            value = torch.empty(weight.shape, device=device)
            yield weight, value.fill_(1) if weight.dim() == 1 else value.normal_(std=INITIAL_STD)


class Block(nn.Module):
    """The query, key and value projections are one matrix. SwiGLU's stay apart: joining their gradients costs more."""

    def __init__(self, shape: Shape, repeat_kv: bool) -> None:
        super().__init__()
        self.heads, self.kv_heads, self.repeat_kv = shape.heads, shape.kv_heads, repeat_kv
        self.attention_norm, self.mlp_norm = RMSNorm(shape.width), RMSNorm(shape.width)
        self.qkv = nn.Linear(shape.width, shape.width + 2 * shape.kv_width, bias=False)
        self.out = nn.Linear(shape.width, shape.width, bias=False)
        self.gate = nn.Linear(shape.width, shape.hidden, bias=False)
        self.up = nn.Linear(shape.width, shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.out(self._attend(self.attention_norm(x), cos, sin))
        normed = self.mlp_norm(x)
        output: Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return output

    def _attend(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = self.qkv(x).unflatten(-1, (self.heads + 2 * self.kv_heads, -1))  # batch, position, head, channel
        query, key, value = heads.split([self.heads, self.kv_heads, self.kv_heads], dim=2)
        query, key = apply_rope(query, cos, sin), apply_rope(key, cos, sin)
        if self.repeat_kv:
            key, value = (each.repeat_interleave(self.heads // self.kv_heads, dim=2) for each in (key, value))
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        mixed = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=not self.repeat_kv
        )
        return mixed.transpose(1, 2).flatten(2)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        # The fused kernel accumulates in fp32 by itself. From torch 2.12, CUDA autocast would also copy x to fp32.
        with contextlib.nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False):
            return functional.rms_norm(x, list(self.weight.shape), self.weight.to(x.dtype), NORM_EPSILON)


def rope_tables(positions: int, head_width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The cosines and sines for apply_rope(), by position and channel.

    Channel i pairs with i + head_width / 2, and the sines carry the sign of the usual rotate_half."""
    frequencies = ROPE_BASE ** (torch.arange(0, head_width, 2, device=device) / -head_width)
    angles = torch.arange(positions, device=device)[:, None, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def apply_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), sin)
