"""A card's profile: the keys of conf/gpu."""

import re
from typing import Annotated, Any, get_args

from scalemark import names
from scalemark.config import cards
from scalemark.config.keys import (
    REQUIRED,
    Group,
    hardware,
    other,
    unrecorded,
)
from scalemark.config.values import (
    Check,
    Name,
    Number,
    positive,
)
from scalemark.protocol import spec
from scalemark.protocol.microbenchmarks import OwnFigures


def _pattern(row: dict[str, Any]) -> Any:
    """YAML reads `match: 4090` as a number."""
    return str(row["match"]) if type(row["match"]) is int else row["match"]


def _rates(example: str, *keys: str) -> Check:
    def is_valid(variant: dict[str, Any]) -> bool:
        rates = [variant[name] for name in keys] or [variant.get(name, 1) for name in get_args(spec.Precision)]
        return bool(re.compile(_pattern(variant))) and all(rate > 0 for rate in rates)

    return Check(f"a list such as [{{match: 'SXM', {example}}}]", lambda variants: all(map(is_valid, variants)))


def _healthy() -> Check:
    known = (*get_args(spec.Precision), "memory", "host_copy", "peer", "allreduce")

    def is_valid(row: dict[str, Any]) -> bool:
        figures = {name: figure for name, figure in row.items() if name != "match"}
        return bool(re.compile(_pattern(row))) and all(name in known and figures[name] > 0 for name in figures)

    return Check("a list such as [{match: 'SXM', fp16: 736, memory: 2900}]", lambda rows: all(map(is_valid, rows)))


class Profile(Group):
    """A card's profile."""

    name: Name = hardware(
        REQUIRED, "The card to expect: a run on another is skipped. `auto` takes any, or the CPU if there is none."
    )
    match: Annotated[str, Check("a regular expression, in quotes", re.compile)] | None = unrecorded(
        None, "Searched for in the card's name, ignoring case"
    )
    batch: Annotated[int, Check("a whole number above 0, without quotes", lambda value: value > 0, "1 or more")] = (
        other(256, "The default batch, before it is fitted to the model and the card's memory")
    )
    precisions: Annotated[list[spec.Precision], Check("a list such as [fp16, fp32]")] = other(
        [], "The first is the default. If empty, the compute capability decides."
    )
    memory_gb: Annotated[Number, positive(100_000)] | None = unrecorded(
        None, 'What `dry_run=true` assumes when it has no card to probe. An "80 GB" card has 85.'
    )
    peak_tflops: Annotated[list[dict[str, Any]], _rates("fp16: 989")] = unrecorded(
        [],
        "Dense data-sheet rates for each variant of the card, in place of the built-in ones. The first match holds.",
    )
    memory_gb_s: Annotated[list[dict[str, Any]], _rates("rate: 3350", "rate")] = unrecorded(
        [], "The same for memory bandwidth"
    )
    healthy: Annotated[list[dict[str, Any]], _healthy()] = unrecorded(
        [],
        "The same for what a healthy card gives in `probe`: TFLOP/s by precision, and GB/s as `memory`, `host_copy`, "
        "`peer` and `allreduce`",
    )

    def matches(self, card: str) -> bool:
        return self.match is not None and names.matches_pattern(self.match, card)

    def own_figures(self, card: str) -> OwnFigures:
        own = OwnFigures()
        if peaks := _first_match(self.peak_tflops, card):
            own["peak_tflops"] = peaks
        if memory := _first_match(self.memory_gb_s, card):
            own["peak_memory_gb_s"] = memory["rate"]
        if healthy := _first_match(self.healthy, card):
            own["healthy"] = healthy
        return own

    def variant(self, card: str) -> cards.Variant:
        """The table's row with this profile's figures. It is blank where neither knows the card."""
        return (cards.variant(card) or cards.Variant(card)).with_figures(self.own_figures(card))

    def peak(self, card: str, precision: str) -> float | None:
        return self.variant(card).peak_tflops.get(precision)


def _first_match(rows: list[dict[str, Any]], card: str) -> dict[str, float]:
    matches = (row for row in rows if names.matches_pattern(_pattern(row), card) and not names.is_slice(card))
    return {name: figure for name, figure in next(matches, {}).items() if name != "match"}
