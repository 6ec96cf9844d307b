"""A GPU's error counters and Xid events, as NVML gives them to any user."""

from __future__ import annotations

from typing import Any

from scalemark.system import nvml

_CORRECTED, _UNCORRECTED, _SINCE_DRIVER_LOADED = 0, 1, 0
# For each counter: its nvmlNvLinkErrorCounter_t value, and the field ids that replace it on newer cards.
_NVLINK: dict[str, tuple[int | None, list[int]]] = {
    "nvlink_replays": (0, [161]),  # NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY
    "nvlink_recoveries": (1, [214, 162]),  # _COUNT_LINK_RECOVERY_FAILED_EVENTS, _ERROR_DL_RECOVERY
    "nvlink_retrains": (None, [213]),  # _COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS, from Blackwell on
    "nvlink_crc_errors": (2, [163, 208]),  # _ERROR_DL_CRC, _COUNT_RCV_ERRORS
}
_XID_EVENTS = 0x8
_MAX_XIDS = 1000  # per read, since a failing card can raise Xids endlessly


def read(gpu: Any, *, of_nvlinks: bool = True) -> dict[str, int]:
    """The counters that this card has, under the names in protocol.counters. An NVLink's are NAME/LINK."""
    corrected_rows, uncorrected_rows, _, failed = nvml.query("DeviceGetRemappedRows", gpu) or [None] * 4
    counters = {
        "corrected_ecc": nvml.query("DeviceGetTotalEccErrors", gpu, _CORRECTED, _SINCE_DRIVER_LOADED),
        "uncorrected_ecc": nvml.query("DeviceGetTotalEccErrors", gpu, _UNCORRECTED, _SINCE_DRIVER_LOADED),
        "remapped_rows": None if failed is None else corrected_rows + uncorrected_rows,
        "failed_remaps": failed,
        "pcie_replays": nvml.query("DeviceGetPcieReplayCounter", gpu),
    }
    for link, is_up in nvml.nvlink_states(gpu).items() if of_nvlinks else ():
        counters[f"nvlinks_down/{link}"] = int(not is_up)
        for name, (counter, fields) in _NVLINK.items() if is_up else ():
            count = nvml.first_field(gpu, fields, link)
            if count is None and counter is not None:
                count = nvml.query("DeviceGetNvLinkErrorCounter", gpu, link, counter)
            counters[f"{name}/{link}"] = count
    return {name: count for name, count in counters.items() if count is not None}


def rises(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    """Each counter's increase, summed over NVLinks. A decrease means that it was reset, and counts as 0."""
    totals: dict[str, int] = {}
    for key, count in after.items():
        if key in before:
            name = key.partition("/")[0]
            totals[name] = totals.get(name, 0) + max(0, count - before[key])
    return totals


class Xids:
    """Collects a card's Xid events, starting when this object is created."""

    def __init__(self, gpu: Any) -> None:
        self._events = None if gpu is None else nvml.query("EventSetCreate")
        self.readable = self._events is not None and nvml.succeeds(
            "DeviceRegisterEvents", gpu, _XID_EVENTS, self._events
        )

    def take(self) -> list[int]:
        """The Xid numbers raised since the last call."""
        numbers: list[int] = []
        while self.readable and len(numbers) < _MAX_XIDS and (event := nvml.query("EventSetWait", self._events, 0)):
            numbers.append(event.eventData)
        return numbers
