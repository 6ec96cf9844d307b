"""What we expect of a kind of card: an option of conf/gpu."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from scalemark.errors import BadInput

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class Profile:
    name: str
    match: str | None  # a regular expression, searched for in the card's name in any case
    batch: int
    precisions: list[str]  # the default first; if empty, the card's compute capability decides
    peak_tflops: list[dict[str, Any]]

    @classmethod
    def from_settings(cls, flat: dict[str, Any]) -> Profile:
        profile = cls(
            flat["gpu"], flat["gpu.match"], flat["gpu.batch"], flat["gpu.precisions"], flat["gpu.peak_tflops"]
        )
        try:
            patterns = [profile.match or "", *(variant["match"] for variant in profile.peak_tflops)]
            rates = [variant.get(precision, 1) for variant in profile.peak_tflops for precision in PRECISIONS]
            valid = (
                all(map(re.compile, patterns))
                and all(rate > 0 for rate in rates)
                and set(profile.precisions) <= set(PRECISIONS)
                and type(profile.batch) is int
                and profile.batch > 0
            )
        except (TypeError, KeyError, re.error):
            valid = False
        if not valid:
            raise BadInput(f"The profile gpu={profile.name} is malformed. Write it like conf/gpu/h100.yaml.")
        return profile

    def matches(self, card: str) -> bool:
        return self.match is not None and re.search(self.match, card, re.IGNORECASE) is not None

    def peak(self, card: str, precision: str) -> float | None:
        if " MIG " in card:
            return None
        variants = (variant for variant in self.peak_tflops if re.search(variant["match"], card, re.IGNORECASE))
        rate: float | None = next(variants, {}).get(precision)
        return rate


def precisions_of(capability: list[int]) -> list[str]:
    """The default first. Tensor cores came with 7.0, and TF32 and bfloat16 with 8.0."""
    if capability[0] >= 8:
        return ["fp16", "bf16", "tf32", "fp32"]
    return ["fp16", "fp32"] if capability[0] == 7 else ["fp32", "fp16"]
