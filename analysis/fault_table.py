"""The table of faults: what each looks like in one card's reading, its verdict and its remedy.

Every command judges health by it, and a run's findings come from it. It needs nothing but readings.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scalemark.config import cards
from scalemark.protocol import counters
from scalemark.protocol.findings import Code
from scalemark.protocol.telemetry import CardReading, HealthLimits
from scalemark.protocol.verdicts import Verdict
from scalemark.terminal import count

Remedy = Literal[
    "replace", "reboot", "reset", "reseat", "cable", "cooling", "power", "driver", "host", "settings", "free", "repeat"
]
Test = Callable[[CardReading, HealthLimits], str | None]  # the evidence, as a phrase, or None for a sound card

REMEDIES: dict[Remedy, str] = {  # the most drastic first
    "replace": "Replace the card.",
    "reboot": "Reboot the node. If it recurs, tell the vendor.",
    "reset": "Reset the GPU, or reboot the node. If it recurs, tell the vendor.",
    "reseat": "Reseat the card, or have its slot and links checked.",
    "cable": "Reseat or replace the port's cable.",
    "cooling": "Check its cooling.",
    "power": "Check its power supply and cables.",
    "driver": "Load or reinstall NVIDIA's driver.",
    "host": "An administrator can correct the host's setting.",
    "settings": "An administrator can restore the setting with nvidia-smi.",
    "free": "End the other process, or choose other GPUs with devices=[...].",
    "repeat": "Run it again.",
}
# From NVIDIA's Xid catalogue: errors of memory, power or the bus, and those that need a reset. A program or another
# card can cause the rest. That includes 144 to 150, NVLink 5's, whose severity NVML does not give.
_MEMORY_XIDS = {48, 63, 64, 92, 94, 95, 140, 156, 157, 160, 161, 171, 172}
_HARDWARE_XIDS = _MEMORY_XIDS | {46, 54, 62, 79, 110, 119, 120, 143, 158, 167, 169}
_LASTING_XIDS = _HARDWARE_XIDS - {63, 94}  # NVML shows a remap or a contained error until a reset has cleared it
_NVLINK_XIDS = {74, 136, 155}
_HARMLESS_XIDS = {106, 107, 121, 162}  # test messages, a corrected error on Grace's link, and power smoothing's return
_RESETS, _REBOOTS = (1, 3, 4, 5, 6), (2, 7)  # of nvmlDeviceGpuRecoveryAction_t
_NVLINK_COUNTERS = [name for name in counters.GPU_COUNTERS if name.startswith("nvlink") and "crc" not in name]
_FULL_LANES = 16
_LEAST_SETTING = 0.4  # of the default power limit or clock. Sites that save power stay above it.
_REPLAYS_A_MINUTE = 31  # above which DCGM warns of a Gen5 x16 link
_CRC_ERRORS_A_MINUTE = 6000  # at which DCGM fails an NVLink. It only warns of fewer.


class Peers(NamedTuple):
    """For what may be by design. It counts against a card only if like cards have a higher level."""

    level: Callable[[CardReading], float | None]
    margin: float = 0.01  # a level is lower only by more than this share
    by_slot: bool = False  # a slot that is alike on each of several nodes may have been built so
    only_its_slot: Callable[[CardReading], bool] = lambda _: False  # then its peers are that slot's on other nodes
    is_no_design: Callable[[CardReading], bool] = lambda _: False  # then it is inconclusive even if no card is better
    may_differ: Callable[[CardReading], bool] = lambda _: False  # then it is inconclusive even if most cards are better


@dataclass(frozen=True, eq=False)
class Fault:
    name: str
    test: Test
    verdict: Verdict
    remedy: Remedy
    code: Code | None  # the finding that a run gets
    peers: Peers | None = None
    spreads: bool = False  # a GPU that is gone or cut off causes it at the far ends of its NVLinks
    blames: bool = True


def _throttled(*reasons: str) -> Test:
    def test(card: CardReading, limits: HealthLimits) -> str | None:
        share, reason = max(((card.get("throttle_shares") or {}).get(reason) or 0, reason) for reason in reasons)
        return f"{reason} throttling in {share:.0f}% of the samples" if share and share >= limits["throttled"] else None

    return test


def _slowed(card: CardReading, limits: HealthLimits) -> str | None:
    """NVML also sets this reason for heat and for the power brake, which have their own rows."""
    explained = _throttled("hardware-thermal", "power-brake")(card, limits)
    return None if explained else _throttled("hardware-slowdown")(card, limits)


def _is_desktop(card: CardReading) -> bool:
    return cards.is_desktop(card.get("name"))


def _too_hot(card: CardReading, limits: HealthLimits) -> str | None:
    return _throttled("hardware-thermal", *() if _is_desktop(card) else ["software-thermal"])(card, limits)


def _at_its_target(card: CardReading, limits: HealthLimits) -> str | None:
    return None if _too_hot(card, limits) else _throttled("software-thermal")(card, limits)


def _rose(*names: str) -> Test:
    def test(card: CardReading, limits: HealthLimits) -> str | None:
        rises = {name: rise for name in names if (rise := (card.get("new_errors") or {}).get(name))}
        return counters.described(counters.excessive(rises, limits["corrected_errors"], limits["link_errors"])) or None

    return test


def _retries(name: str, a_minute: float, *, both: bool) -> Test:
    """Errors that the link corrects. They may be too many, too frequent or both, and only both is a sure fault."""

    def test(card: CardReading, limits: HealthLimits) -> str | None:
        minutes = min(60, max(1, (card.get("seconds") or 3600) / 60))
        rate = ((card.get("new_errors") or {}).get(name) or 0) / minutes
        many = _rose(name)(card, limits)
        frequent = f"{rate:,.0f} {counters.GPU_COUNTERS[name]} a minute" if rate > a_minute else None
        return (many or frequent) if bool(many and frequent) == both else None

    return test


def _xids(wanted: Callable[[int], bool]) -> Test:
    def test(card: CardReading, _: HealthLimits) -> str | None:
        xids = card.get("xids") or {}
        raised = [f"Xid {xid}" + f" ({n:,} times)" * (n > 1) for xid, n in xids.items() if n and wanted(int(xid))]
        return f"the driver logged error {', '.join(raised)}" if raised else None

    return test


def _past_xids(wanted: set[int]) -> Test:
    """Give only hardware Xids, since earlier jobs leave the others on healthy cards."""

    def test(card: CardReading, limits: HealthLimits) -> str | None:
        found = _xids(wanted.__contains__)({"xids": card.get("past_xids")}, limits)
        return found and f"{found} since it loaded"

    return test


def _flag(is_set: Callable[[CardReading], object], evidence: str) -> Test:
    return lambda card, _: evidence if is_set(card) else None


def _earlier_ecc(card: CardReading, _: HealthLimits) -> str | None:
    errors = card.get("uncorrected_ecc") or (card.get("new_errors") or {}).get("uncorrected_ecc")
    return f"{count(errors, 'uncorrected ECC error')} since the driver loaded" if errors else None


def _below(value: float | None, full: float | None, evidence: str) -> str | None:
    return evidence.format(value, full) if value and full and value < 0.99 * full else None


def _power_limit(card: CardReading, _: HealthLimits) -> str | None:
    return _below(card.get("power_limit_w"), card.get("default_power_limit_w"), "a power limit of {:g} W of {:g}")


def _power_level(card: CardReading) -> float | None:
    """A peer whose limit was raised is no better for it."""
    limit = card.get("power_limit_w")
    return limit and min(limit, card.get("default_power_limit_w") or limit)


def _is_far_too_low(value: float | None, full: float | None) -> bool:
    return bool(value and full and value < _LEAST_SETTING * full)


def _power_is_far_too_low(card: CardReading) -> bool:
    return _is_far_too_low(card.get("power_limit_w"), card.get("default_power_limit_w"))


def _clock_is_far_too_low(card: CardReading) -> bool:
    return _is_far_too_low(card.get("top_clock_mhz"), card.get("max_clock_mhz"))


def _allowed_clock(card: CardReading) -> float | None:
    """The clock of a run at the power cap is not used, since healthy cards differ there. In a snapshot, a lock
    shows only on busy cards and their job may have set it, so it counts only if it is far too low."""
    is_held = ((card.get("throttle_shares") or {}).get("application-clocks") or 0) >= 50
    if card.get("at_a_glance") and not (is_held and card.get("is_busy") and _clock_is_far_too_low(card)):
        return None
    return card.get("top_clock_mhz") if is_held else card.get("max_clock_mhz")


def _locked_clock(card: CardReading, _: HealthLimits) -> str | None:
    return _below(_allowed_clock(card), card.get("max_clock_mhz"), "a clock held at {:g} MHz of {:g}")


def uses_pcie(card: CardReading) -> bool:
    variant = cards.variant(card.get("name"))
    return not (variant and variant.c2c)


def _on_pcie(card: CardReading, value: float | None, full: float | None, evidence: str) -> str | None:
    found = _below(value, full, evidence)
    return found if found and uses_pcie(card) else None


def _narrow_link(card: CardReading, _: HealthLimits) -> str | None:
    return _on_pcie(card, card.get("pcie_width"), card.get("max_pcie_width"), "{:g} PCIe lanes of {:g}")


def _narrow_slot(card: CardReading, _: HealthLimits) -> str | None:
    return _on_pcie(card, card.get("max_pcie_width"), _FULL_LANES, "a PCIe slot of width x{:g}")


def _is_too_narrow(card: CardReading) -> bool:
    lanes, widest = card.get("pcie_width"), card.get("max_pcie_width") or _FULL_LANES
    return (lanes or widest) < cards.fewest_lanes(card.get("name"), widest)


def _is_a_plug_in_card(card: CardReading) -> bool:
    return cards.plugs_in(card.get("name"))


def _due_generation(card: CardReading) -> float | None:
    """NVML's maximum allows for the slot. But no host for a Gen4 card is older than Gen3."""
    most, variant = card.get("max_pcie_generation"), cards.variant(card.get("name"))
    design = (variant and variant.pcie_generation) or 0
    return design if most and most < 3 < design else most


def _low_generation(card: CardReading, _: HealthLimits) -> str | None:
    return _on_pcie(card, card.get("pcie_generation"), _due_generation(card), "PCIe generation {:g} of {:g} under load")


def _old_slot(card: CardReading, _: HealthLimits) -> str | None:
    """A plug-in card may sit in an older server, but a board comes with its own links."""
    variant, most = cards.variant(card.get("name")), card.get("max_pcie_generation")
    design = variant.pcie_generation if variant and not _is_a_plug_in_card(card) else None
    return _on_pcie(card, most, design, "a PCIe slot of generation {:g} for a card of {:g}")


def _is_two_generations_low(card: CardReading) -> bool:
    """A virtual machine may hide a slot that is one generation older."""
    return (_due_generation(card) or 0) - (card.get("pcie_generation") or 99) >= 2


def _nvlinks_join_all(card: CardReading) -> bool:
    design = cards.nvlink(card.get("name"))
    return bool(design and design.joins_all)


def needs_nvlinks(card: CardReading) -> bool:
    """A bridge is optional, and a cloud's slice of one GPU has its links off."""
    return not cards.plugs_in(card.get("name")) and card.get("gpus_on_node") != 1


def _nvlinks_down(card: CardReading, _: HealthLimits) -> str | None:
    up, variant = card.get("nvlinks_up"), cards.variant(card.get("name"))
    if up is None or not (variant and variant.nvlink) or not (up or needs_nvlinks(card)):
        return None
    return f"{up:g} NVLinks up of {variant.nvlink.links}" if up < variant.nvlink.links else None


def _nvlink_level(card: CardReading) -> float | None:
    """The GPUs in a part of a mesh have unequal numbers of links, so only one with them all is better."""
    up, variant = card.get("nvlinks_up"), cards.variant(card.get("name"))
    links = variant and variant.nvlink
    return min(up, 1) if up and links and links.layout == "mesh" and up < links.links else up


def _unknown_links(*, any_up: bool) -> Test:
    """For a model whose links the table of variants does not give."""

    def test(card: CardReading, _: HealthLimits) -> str | None:
        up, links = card.get("nvlinks_up"), card.get("nvlinks") or 0
        applies = not cards.nvlink(card.get("name")) and card.get("gpus_on_node") != 1 and bool(up) == any_up
        return f"{up:g} NVLinks up of {links:g}" if applies and up is not None and up < links else None

    return test


def _shared(card: CardReading, _: HealthLimits) -> str | None:
    if not (others := card.get("other_processes")):
        return None
    pids = ", ".join(map(str, card.get("processes") or []))
    return f"{others:g} other {'process' if others == 1 else 'processes'}" + (f" (NVML lists {pids})" if pids else "")


_NVLINKS_UP = Peers(_nvlink_level)
_LANES = Peers(lambda card: card.get("pcie_width"), by_slot=True, is_no_design=_is_too_narrow, may_differ=_is_desktop)
_FAILED_REMAP = _flag(
    lambda card: card.get("failed_remap") or (card.get("new_errors") or {}).get("failed_remaps"),
    "a row remap has failed, which is permanent",
)
_PENDING = _flag(lambda card: card.get("pending_repair"), "a row remap or page retirement waits for a reset")
_NEEDS_RESET = _flag(lambda card: card.get("recovery_action") in _RESETS, "the driver asks for a reset")
_NEEDS_REBOOT = _flag(lambda card: card.get("recovery_action") in _REBOOTS, "the driver asks for a reboot")
_SOFTWARE_XID = _xids(lambda xid: xid not in _HARDWARE_XIDS | _HARMLESS_XIDS | _NVLINK_XIDS)

# fmt: off
TABLE = (
    Fault("lost", _flag(lambda card: card.get("lost"), "it fell off the bus"), "fail", "reboot", Code.GPU_LOST),
    Fault("needs-reboot", _NEEDS_REBOOT, "fail", "reboot", Code.GPU_FAULT),
    Fault("needs-reset", _NEEDS_RESET, "fail", "reset", Code.GPU_FAULT),
    Fault("xid", _xids(_HARDWARE_XIDS.__contains__), "fail", "reset", Code.GPU_FAULT),
    Fault("past-xid", _past_xids(_LASTING_XIDS), "fail", "reboot", Code.GPU_FAULT),  # a reset leaves it in the log
    Fault("software-xid", _SOFTWARE_XID, "inconclusive", "repeat", Code.SOFTWARE_XID, blames=False),

    Fault("failed-remap", _FAILED_REMAP, "fail", "replace", Code.ECC_ERRORS),
    Fault("pending-repair", _PENDING, "fail", "reset", Code.ECC_ERRORS),
    Fault("uncorrected-ecc", _earlier_ecc, "fail", "reset", Code.ECC_ERRORS),
    Fault("memory-errors", _rose("corrected_ecc", "remapped_rows"), "fail", "reset", Code.ECC_ERRORS),

    Fault("thermal-throttling", _too_hot, "fail", "cooling", Code.THROTTLED),
    Fault("warm", _at_its_target, "inconclusive", "cooling", Code.THROTTLED),
    Fault("power-brake", _throttled("power-brake"), "fail", "power", Code.THROTTLED),
    Fault("hardware-slowdown", _slowed, "fail", "power", Code.THROTTLED),
    Fault("power-limit", _power_limit, "fail", "settings", Code.POWER_LIMIT,
          Peers(_power_level, is_no_design=_power_is_far_too_low)),
    Fault("locked-clock", _locked_clock, "fail", "settings", Code.CLOCKS_LOWERED,
          Peers(_allowed_clock, margin=0.05, is_no_design=_clock_is_far_too_low,
                may_differ=lambda card: bool(card.get("at_a_glance")))),

    Fault("pcie-errors", _retries("pcie_replays", _REPLAYS_A_MINUTE, both=True), "fail", "reseat", Code.LINK_ERRORS),
    Fault("pcie-replays", _retries("pcie_replays", _REPLAYS_A_MINUTE, both=False), "inconclusive", "reseat", None),
    Fault("pcie-width", _narrow_link, "fail", "reseat", Code.PCIE_NARROW, _LANES),
    Fault("pcie-slot", _narrow_slot, "fail", "reseat", None,
          _LANES._replace(level=lambda card: card.get("max_pcie_width"), only_its_slot=_is_a_plug_in_card)),
    Fault("pcie-generation", _low_generation, "fail", "reseat", Code.PCIE_SLOW,
          Peers(lambda card: card.get("pcie_generation"), is_no_design=_is_two_generations_low)),
    Fault("pcie-slot-generation", _old_slot, "inconclusive", "reseat", None,
          Peers(lambda card: card.get("max_pcie_generation"), may_differ=lambda _: True)),

    Fault("nvlink-errors", _rose(*_NVLINK_COUNTERS), "fail", "reseat", Code.LINK_ERRORS, spreads=True),
    Fault("nvlink-crc", _retries("nvlink_crc_errors", _CRC_ERRORS_A_MINUTE, both=True), "fail", "reseat",
          Code.LINK_ERRORS, spreads=True),
    Fault("nvlink-retries", _retries("nvlink_crc_errors", _CRC_ERRORS_A_MINUTE, both=False), "inconclusive", "reseat",
          None, spreads=True),
    Fault("nvlink-xid", _xids(_NVLINK_XIDS.__contains__), "fail", "reset", Code.LINK_ERRORS, spreads=True),
    Fault("past-nvlink-xid", _past_xids(_NVLINK_XIDS), "fail", "reboot", Code.LINK_ERRORS, spreads=True),
    Fault("nvlinks-down", _nvlinks_down, "fail", "reset", Code.NVLINKS_DOWN,
          _NVLINKS_UP._replace(is_no_design=_nvlinks_join_all), spreads=True),
    Fault("fewer-nvlinks", _unknown_links(any_up=True), "fail", "reset", None, _NVLINKS_UP, spreads=True),
    # It may only lack a bridge.
    Fault("no-nvlink", _unknown_links(any_up=False), "inconclusive", "reset", None, _NVLINKS_UP),

    Fault("shared", _shared, "inconclusive", "free", Code.GPU_SHARED, blames=False),
)
# fmt: on


def signs(card: CardReading, limits: HealthLimits) -> Iterator[tuple[Fault, str]]:
    """Each fault that the reading shows, with its evidence. One that has `peers` may still be by design."""
    return ((fault, evidence) for fault in TABLE if (evidence := fault.test(card, limits)))
