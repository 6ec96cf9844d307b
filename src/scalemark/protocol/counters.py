"""The error counters of GPUs and RDMA ports: their names, and how far each may rise on sound hardware."""

from __future__ import annotations

import math

GPU_COUNTERS = {
    "corrected_ecc": "corrected ECC errors",
    "uncorrected_ecc": "uncorrected ECC errors",
    "remapped_rows": "remapped rows",
    "failed_remaps": "failed row remaps",
    "pcie_replays": "PCIe replays",
    "nvlink_replays": "NVLink replays",
    "nvlink_recoveries": "NVLink recoveries",
    "nvlink_crc_errors": "NVLink CRC errors",
    "nvlinks_down": "NVLinks that went down",
}
MEMORY_COUNTERS = ("corrected_ecc", "uncorrected_ecc", "remapped_rows", "failed_remaps")
_FAIL_ON_FIRST = (*MEMORY_COUNTERS[1:], "nvlink_recoveries", "nvlinks_down", "link_downed")
# InfiniBand keeps these in 8, 4 and 4 bits, so they never reach the usual limit.
_NARROW = {"link_error_recovery": 10, "local_link_integrity_errors": 1, "excessive_buffer_overrun_errors": 1}
_CONGESTION = ("packet_seq_err", "local_ack_timeout_err", "port_xmit_discards")  # they rise on a busy, sound port too


def excessive(rises: dict[str, int], corrected_errors: float, link_errors: float) -> dict[str, int]:
    """The rises that show a fault. They are those of one run, or of one hour."""
    limits = {
        "corrected_ecc": corrected_errors,
        **{name: min(limit, link_errors) for name, limit in _NARROW.items()},
        **dict.fromkeys(_FAIL_ON_FIRST, 1),
        **dict.fromkeys(_CONGESTION, math.inf),
    }
    return {name: rise for name, rise in rises.items() if rise >= limits.get(name, link_errors)}


def described(rises: dict[str, int]) -> str:
    return ", ".join(f"{GPU_COUNTERS.get(name, name)} +{rise:,}" for name, rise in rises.items() if rise)
