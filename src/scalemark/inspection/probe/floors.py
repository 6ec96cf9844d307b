"""What a healthy card gives in each probe: from the table of variants, or else from what NVML reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scalemark import names
from scalemark.config import cards
from scalemark.config.cards import Variant
from scalemark.protocol.diagnosis import ProbedCard

PASSES, MATRIX_PASSES, FAILS = 0.8, 0.75, 0.6  # shares of a healthy figure
_USABLE = 0.8  # the usable share of peak memory, PCIe or NVLink bandwidth. Cards measure 78 to 87%.
_LANE_GB_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938}  # by PCIe generation. No host has a later one.
_FULL_SIZE, _NEARLY_FULL_SIZE = 2**30, 2**28  # bytes at which a collective reaches its top rate, and 75% of it


@dataclass(frozen=True)
class Floor:
    healthy: float
    basis: str  # where that figure is from, such as "a healthy H100 SXM"
    passes: float = PASSES
    fails: float = FAILS  # 0 where a sound design can give any figure
    is_own: bool = False  # the user's profile states it

    def times(self, factor: float) -> "Floor":
        return replace(self, healthy=self.healthy * factor)


def matrix(card: ProbedCard, precision: str) -> Floor | None:
    variant = _variant(card)
    floor, peaks = _listed(variant, precision), variant.peak_tflops
    sibling = next((name for name in ("fp16", "bf16") if name in variant.healthy and name in peaks), None)
    if not floor and sibling and precision in peaks:
        # No healthy figure for this precision: assume the share of peak reached in fp16 or bf16 (2/3 of it for fp32).
        share = variant.healthy[sibling] / peaks[sibling] * (2 / 3 if precision == "fp32" else 1)
        floor = Floor(share * peaks[precision], _estimate(variant), fails=_fails(variant))
    elif not floor and precision in peaks:  # healthy cards reach 37 to 100% of their peak
        floor = Floor(_USABLE * peaks[precision], "80% of its peak", fails=0.3 / _USABLE)
    if not floor:
        return None
    # A site may cap the power of every card. Speed falls less than in proportion.
    limit, default = card.get("power_limit_w"), card.get("default_power_limit_w") or variant.power_w
    power = min(1, limit / default) if limit and default else 1
    return replace(floor, passes=max(MATRIX_PASSES * power, FAILS), fails=floor.fails * power)


def memory(card: ProbedCard) -> Floor | None:
    variant, clock, bits = _variant(card), card.get("max_memory_clock_mhz"), card.get("memory_bus_width")
    if floor := _listed(variant, "memory"):
        return floor
    if variant.peak_memory_gb_s:
        return Floor(_USABLE * variant.peak_memory_gb_s, _estimate(variant))
    if clock and bits and not names.is_slice(card["name"]):  # two transfers a cycle, as NVML counts the clock
        return Floor(_USABLE * 2 * clock * bits / 8000, f"the estimate for {bits:,} bits at {clock:,} MHz")
    return None


def host_copy(card: ProbedCard, *, to_host: bool = False) -> Floor | None:
    """A PCIe switch can have a narrower link to the host than to its GPUs, which NVML does not show: sound H100 nodes
    of one large cloud give about a quarter of the usual rate. So short of a collapse, only peers can fail a card."""
    variant = _variant(card)
    floor, design = _listed(variant, "host_copy"), variant.pcie_generation
    generation = card.get("max_pcie_generation") or design  # NVML allows for the slot
    widest = card.get("max_pcie_width") or 16
    width = max(card.get("pcie_width") or widest, min(cards.fewest_lanes(card["name"], widest), widest))
    if generation and not variant.c2c and not names.is_slice(card["name"]):
        rate = _USABLE * width * _LANE_GB_S[min(generation, max(_LANE_GB_S))]
        if not floor or ((width < 16 or generation < (design or 0)) and rate < floor.healthy):
            floor = Floor(rate, f"the estimate for PCIe Gen{generation} x{width}")
    floor = floor and replace(floor, fails=0.15, is_own="host_copy" in card.get("own", {}).get("healthy", {}))
    return floor and floor.times(0.75 if to_host else 1)  # many hosts write slower than they read


def peer_copy(card: ProbedCard, path: str | None, all_paths: Sequence[str | None]) -> Floor | None:
    """path joins the two GPUs, as `nvidia-smi topo -m` writes it. all_paths are those among all of the node's."""
    variant, links = _variant(card), _links(path)
    if not (design := variant.nvlink):  # an unknown card's NVLinks have no known rate
        return _listed(variant, "peer") or (None if links else _over_pcie(card, 0.25))
    whole = _listed(variant, "peer") or Floor(_USABLE * design.gb_s, _estimate(variant))
    if design.layout == "direct":
        return whole
    if design.joins_all:  # every pair has as many links as the best
        floor = whole.times((max(map(_links, all_paths)) or design.links) / design.links)
        return floor if path else replace(floor, fails=0)
    if links:
        return whole.times(links / design.links)
    if design.layout == "mesh" and not any(map(_links, all_paths)):  # two or three of a mesh's GPUs may have no link
        return replace(whole.times(1 / design.links), passes=1, fails=0)
    return _over_pcie(card, 0.25)


def collective(card: ProbedCard, paths: Sequence[Sequence[str | None]], size: int) -> Floor | None:
    """The bus bandwidth of a ring in one node. paths has each GPU's paths to the others, and size is in bytes."""
    variant, gpus = _variant(card), len(paths)
    if size < _NEARLY_FULL_SIZE or gpus < 2:
        return None
    design, counts = variant.nvlink, [list(map(_links, row)) for row in paths]
    floor = _over_pcie(card, 0.1)
    if not design:
        floor = _listed(variant, "allreduce") or (None if all(map(all, counts)) else floor)
    else:
        whole = _listed(variant, "allreduce") or Floor(_USABLE * design.gb_s, _estimate(variant))
        fewest = min(design.links, *map(sum, counts))
        if design.layout == "direct":
            floor = whole.times(min(1, (gpus - 1) / design.links))
        elif design.joins_all:
            usable = min(design.links, (gpus - 1) * max(map(max, counts))) or design.links
            floor = whole.times(usable / design.links * (0.85 if gpus == 2 else 1))
            floor = floor if all(map(all, paths)) else replace(floor, fails=0)
        elif design.layout == "mesh" and (fewest == design.links or gpus >= cards.BOARD_GPUS):
            floor = whole
        elif all(map(all, counts)):  # a part of a mesh, or cards that are all bridged
            floor = replace(whole.times(0.85 * fewest / design.links), fails=0)
    return floor and floor.times(1 if size >= _FULL_SIZE else 0.75)


def _over_pcie(card: ProbedCard, share: float) -> Floor | None:
    """Sound hosts differ tenfold in traffic between GPUs, so this is the low end of them, and never fails."""
    floor = host_copy(card)
    return floor and Floor(share * floor.healthy, "the least that is usual over PCIe", fails=0)


def _variant(card: ProbedCard) -> Variant:
    return (cards.variant(card["name"]) or Variant(card["name"])).with_figures(card.get("own", {}))


def _listed(variant: Variant, figure: str) -> Floor | None:
    if figure not in variant.healthy:
        return None
    basis = _estimate(variant) if figure in variant.estimated else f"a healthy {variant.name}"
    return Floor(variant.healthy[figure], basis, fails=_fails(variant))


def _fails(variant: Variant) -> float:
    """An AMD card can be split into eight devices, and each keeps the whole card's name."""
    return FAILS / 8 if variant.nvlink and variant.nvlink.layout == "direct" else FAILS


def _estimate(variant: Variant) -> str:
    return f"the estimate for a healthy {variant.name}"


def _links(path: str | None) -> int:
    return int(path[2:]) if path and path.startswith("NV") else 0
