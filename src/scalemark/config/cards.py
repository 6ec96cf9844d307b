"""The table of card variants in conf/cards.yaml. Importing this loads neither Hydra nor the table."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from scalemark import names
from scalemark.protocol.microbenchmarks import OwnFigures

_TABLE = Path(__file__).parents[1] / "conf" / "cards.yaml"
BOARD_GPUS = 8  # on an HGX or OAM board. A node with fewer may have only some of their links.


@dataclass(frozen=True)
class NvLink:
    """A card's links to other GPUs, by design.

    board: all links are up, and join every pair of a node's cards, directly or through switches.
    mesh: the same, but some pairs have no link, and a small node leaves links unused.
    direct: one link to each other card.
    bridge: optional, so a card with no link up is sound."""

    layout: Literal["board", "mesh", "direct", "bridge"]
    links: int
    gb_s: float  # of all its links, one way
    spans_nodes: bool = False  # as in a GB200 rack

    @property
    def joins_all(self) -> bool:
        """Whether any two of a node's cards can use all of their links."""
        return self.layout == "board"

    @property
    def optional(self) -> bool:
        return self.layout == "bridge"

    @property
    def board_gpus(self) -> int | None:
        """How many cards a whole node has, if the design fixes that."""
        return BOARD_GPUS if self.joins_all and not self.spans_nodes else None


@dataclass(frozen=True)
class Variant:
    name: str
    match: str = ""  # searched for in the driver's name for the card
    peak_tflops: Mapping[str, float] = field(default_factory=dict)  # dense, by precision
    peak_memory_gb_s: float | None = None
    power_w: float | None = None  # the default limit
    pcie_generation: int | None = None  # all have 16 lanes
    c2c: bool = False  # it reaches its host over NVLink-C2C, so its PCIe link says nothing
    nvlink: NvLink | None = None
    # What healthy cards reach in the probes: TFLOP/s by precision, and GB/s for memory, host_copy, peer and allreduce.
    healthy: Mapping[str, float] = field(default_factory=dict)
    estimated: tuple[str, ...] = ()  # the healthy figures that were not measured on this variant

    def with_figures(self, own: OwnFigures) -> Self:
        """The figures of a user's profile come before the table's."""
        healthy = own.get("healthy", {})
        return replace(
            self,
            peak_tflops={**self.peak_tflops, **own.get("peak_tflops", {})},
            peak_memory_gb_s=own.get("peak_memory_gb_s", self.peak_memory_gb_s),
            healthy={**self.healthy, **healthy},
            estimated=tuple(name for name in self.estimated if name not in healthy),
        )


@functools.cache
def variants() -> tuple[Variant, ...]:
    import yaml

    def read(row: dict[str, Any]) -> Variant:
        links = NvLink(**row["nvlink"]) if "nvlink" in row else None
        return replace(Variant(**row), nvlink=links, estimated=tuple(row.get("estimated", ())))

    return tuple(map(read, yaml.load(_TABLE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))))


@functools.lru_cache(256)
def variant(card: str | None) -> Variant | None:
    """By the name that the driver reports. None for an unknown card, a part of one, or several kinds."""
    if not card or names.is_slice(card) or names.is_mixed(card):
        return None
    return next((each for each in variants() if names.matches_pattern(each.match, card)), None)


def nvlink(card: str | None) -> NvLink | None:
    """None for a card that has none, or is unknown."""
    known = variant(card)
    return known.nvlink if known else None


def is_desktop(card: str | None) -> bool:
    """Such a card's fan lets it reach a target temperature, and its board's slots often differ."""
    return bool(re.search(r"(GeForce|Quadro|TITAN|RTX)(?!.*Server)", card or ""))


def plugs_in(card: str | None) -> bool:
    """A module, such as an SXM card, sits on a board whose slots are all alike. Slots for other cards may differ."""
    design = nvlink(card)
    return not design or design.optional


def fewest_lanes(card: str | None, widest: float) -> float:
    """The narrowest healthy link. widest is NVML's maximum, which may show an x8 slot, or a desktop's x4, as x16.

    A module has no slot, so its link should reach that maximum."""
    if not plugs_in(card):
        return max(8, widest)
    return 4 if is_desktop(card) or widest < 8 else 8
