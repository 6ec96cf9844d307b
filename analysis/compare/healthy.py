"""What a healthy card gives in the probes, for `scalemark expect`."""

from typing import Any

from scalemark import names
from scalemark.analysis.formats import DASH
from scalemark.config import cards
from scalemark.config.cards import Variant
from scalemark.terminal import table

_BANDWIDTHS = {"memory": "memory", "host_copy": "host copy", "peer": "GPU to GPU", "allreduce": "all-reduce"}


def variants(card: str) -> list[Variant]:
    """The variants that a card's name may mean. The driver's full name means exactly one."""
    reported = cards.variant(card)
    if reported and names.without_brand(card) != card:
        return [reported]
    listed = [each for each in cards.variants() if names.names_card(card, each.name)]
    return listed or ([reported] if reported else [])


def as_lines(card: str, precision: str) -> list[str]:
    if not (found := [each for each in variants(card) if each.healthy]):
        return []
    precision = "bf16" if precision == "fp8" else precision  # as the probes run
    products = precision if any(precision in each.healthy for each in found) else "fp16"
    columns = {products: f"{products} TFLOP/s"} | {key: f"{name} GB/s" for key, name in _BANDWIDTHS.items()}
    keys = [key for key in columns if any(key in each.healthy for each in found)]
    rows = [[each.name, *(_cell(each, key) for key in keys)] for each in found]
    estimates = " (~ marks an estimate)" if any("~" in cell for row in rows for cell in row) else ""
    return [
        "",
        f"A healthy card in `scalemark probe`{estimates}:",
        table(["card", *map(columns.__getitem__, keys)], rows),
    ]


def as_objects(card: str) -> list[dict[str, Any]]:
    return [{"device": each.name, **each.healthy, "estimated": list(each.estimated)} for each in variants(card)]


def _cell(variant: Variant, key: str) -> str:
    return f"{'~' * (key in variant.estimated)}{variant.healthy[key]:,g}" if key in variant.healthy else DASH
