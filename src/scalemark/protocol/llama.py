"""The language models' shapes, and what follows from them. The driver plans with these, and needs no framework."""

from __future__ import annotations

from dataclasses import dataclass

HUGGING_FACE = "hf:"  # begins the name of a model that transformers builds
SEQ_LEN = 2048


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    kv_heads: int
    hidden: int  # of the feed-forward network
    vocabulary: int
    tied: bool  # the output layer shares the embedding's weights
    seq_len: int = SEQ_LEN  # the default

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_width

    @property
    def block_weights(self) -> int:
        """In one layer's matrices: query, output, key and value, and the three of SwiGLU."""
        return self.width * (2 * self.width + 2 * self.kv_width + 3 * self.hidden)

    @property
    def embedding_weights(self) -> int:
        return self.vocabulary * self.width

    @property
    def parameters(self) -> int:
        norms = (2 * self.layers + 1) * self.width
        return self.layers * self.block_weights + (1 if self.tied else 2) * self.embedding_weights + norms

    def flops_per_token(self, seq_len: int) -> int:
        """Of a training step, as in the PaLM paper: 6 for each weight of a matrix product, and attention over the
        whole sequence, with no discount for the causal mask. Recomputation does not count."""
        matrices = self.layers * self.block_weights + self.embedding_weights
        return 6 * matrices + 12 * self.layers * self.width * seq_len


# llama_1b is Llama 3.2 1B, and the two larger are Llama 3 8B and 70B. llama_400m has six of llama_1b's layers.
SHAPES = {
    "llama_tiny": Shape(width=256, layers=4, heads=8, kv_heads=2, hidden=768, vocabulary=4096, tied=False, seq_len=128),
    "llama_400m": Shape(2048, layers=6, heads=32, kv_heads=8, hidden=8192, vocabulary=32_000, tied=True),
    "llama_1b": Shape(2048, layers=16, heads=32, kv_heads=8, hidden=8192, vocabulary=128_256, tied=True),
    "llama_8b": Shape(4096, layers=32, heads=32, kv_heads=8, hidden=14_336, vocabulary=128_256, tied=False),
    "llama_70b": Shape(8192, layers=80, heads=64, kv_heads=8, hidden=28_672, vocabulary=128_256, tied=False),
}


def is_language_model(name: str) -> bool:
    return name in SHAPES or name.startswith(HUGGING_FACE)
