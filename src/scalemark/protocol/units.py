"""What a workload's throughput is shown in. Records and CSV files keep total_ips, which counts images or sequences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Unit:
    noun: str
    per_sample: int  # 1 for images, seq_len for tokens
    cost_basis: str  # the amount that cost and energy are given for
    basis_size: int

    @staticmethod
    def of(seq_len: object) -> Unit:
        is_length = isinstance(seq_len, int) and seq_len > 0
        return Unit("tokens", seq_len, "billion tokens", 10**9) if is_length else IMAGES  # type: ignore[arg-type]

    @property
    def rate(self) -> str:
        return f"{self.noun}/s"

    @property
    def heading(self) -> str:
        return self.rate.capitalize()

    def from_samples(self, samples: float) -> float:
        """From images or sequences, or a rate of them."""
        return samples * self.per_sample

    def per_cost_basis(self, per_million_samples: float) -> float:
        return per_million_samples / 1e6 / self.per_sample * self.basis_size


IMAGES = Unit("images", 1, "million images", 10**6)


def unit_of(spec: dict[str, Any]) -> Unit:
    return Unit.of(spec.get("seq_len"))
