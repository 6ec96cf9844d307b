"""What a workload's throughput is shown in. Records and CSV files keep total_ips, which counts images or sequences."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from scalemark.protocol.metrics import Metric


@dataclass(frozen=True)
class Unit:
    noun: str
    metric: Metric  # the total rate, in this unit
    short_name: str  # of the rate, in longer names such as best_ips
    cost_basis: str  # the amount that cost and energy are given for
    basis_size: int
    cost_column: str
    priority: int  # results in several units are summarised in the one with the highest
    per_sample: int = 1  # a sample is an image, or a sequence of tokens

    @staticmethod
    def of(seq_len: object) -> Unit:
        return dataclasses.replace(TOKENS, per_sample=seq_len) if isinstance(seq_len, int) and seq_len > 0 else IMAGES

    @property
    def rate(self) -> str:
        return f"{self.noun}/s"

    @property
    def heading(self) -> str:
        return self.rate.capitalize()

    def from_samples(self, samples: float) -> float:
        """Converts a count or a rate of samples."""
        return samples * self.per_sample

    def per_cost_basis(self, per_million_samples: float) -> float:
        return per_million_samples * (self.basis_size / 1e6 / self.per_sample)

    def figures(self, total_ips: float | None) -> dict[str, float | None]:
        """A rate for JSON and CSV: as total_ips, and under this unit's own name."""
        return {"total_ips": total_ips, self.metric: total_ips and self.from_samples(total_ips)}


IMAGES = Unit("images", "total_ips", "ips", "million images", 10**6, "cost_per_million", priority=1)
TOKENS = Unit("tokens", "tokens_per_s", "tokens_per_s", "billion tokens", 10**9, "cost_per_billion_tokens", priority=0)


def unit_of(spec: dict[str, Any]) -> Unit:
    return Unit.of(spec.get("seq_len"))
