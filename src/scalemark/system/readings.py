"""Reads a GPU's health, on a busy card or an idle one."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from scalemark.protocol.telemetry import CardReading, Sample
from scalemark.system import counters, nvml

_IDLE, _APPLICATION_CLOCKS, _SOFTWARE_THERMAL = 0x01, 0x02, 0x20
THROTTLE_REASONS = {
    _APPLICATION_CLOCKS: "application-clocks",
    0x04: "power-cap",
    0x08: "hardware-slowdown",
    0x10: "sync-boost",
    _SOFTWARE_THERMAL: "software-thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
}
_GPU_SENSOR = 0
_RETIRED_PENDING, _RECOVERY_ACTION = 31, 230  # field ids
BUSY = 50  # percent utilisation
_MIN_SAMPLES = 2  # with a throttle reason, since one may be a clock transition
_MPS_SERVER = "nvidia-cuda-mps-server"


class Watch:
    """Follows one card from now on, in constant memory. gpu is None where NVML does not know the card."""

    def __init__(self, uuid: str | None, gpu: Any = None, *, counts_errors: bool = True) -> None:
        """Give gpu for a card that its UUID does not find. Counting errors takes hundreds of calls."""
        self.uuid, self.gpu, self._began = uuid, nvml.whole_gpu(uuid) if gpu is None else gpu, time.monotonic()
        self.counts = {} if self.gpu is None else counters.read(self.gpu, of_nvlinks=counts_errors)
        self._rises = counters.rises(self.counts, self.counts) if counts_errors else {}
        self._nvlinks = {} if self.gpu is None else nvml.nvlink_states(self.gpu)
        self._events = counters.Xids(self.gpu)
        self.xids: Counter[str] | None = Counter() if self._events.readable else None
        self._masks: Counter[int] = Counter()
        self._widths: Counter[int] = Counter()  # this and the next count the samples under load
        self._generations: Counter[int] = Counter()
        self._top_clock = 0.0
        self._processes: set[int] | None = None
        self._note_processes()

    def sample(self, seconds: float) -> Sample:
        gpu = self.gpu
        throttle = nvml.query("DeviceGetCurrentClocksEventReasons", gpu)
        if throttle is None:  # its name before driver 535
            throttle = nvml.query("DeviceGetCurrentClocksThrottleReasons", gpu)
        sample: Sample = {
            "seconds": seconds,
            "utilisation": getattr(nvml.query("DeviceGetUtilizationRates", gpu), "gpu", None),
            "power_w": nvml.watts("DeviceGetPowerUsage", gpu),
            "temperature_c": nvml.query("DeviceGetTemperature", gpu, _GPU_SENSOR),
            "sm_clock_mhz": nvml.query("DeviceGetClockInfo", gpu, nvml.SM_CLOCK),
            "memory_clock_mhz": nvml.query("DeviceGetClockInfo", gpu, nvml.MEMORY_CLOCK),
            "throttle": throttle,
        }
        self._masks.update(masks([sample]))
        if (sample["utilisation"] or 0) >= BUSY:
            self._top_clock = max(self._top_clock, sample["sm_clock_mhz"] or 0)
            for seen, what in [(self._widths, "Width"), (self._generations, "Generation")]:
                if value := nvml.query(f"DeviceGetCurrPcieLink{what}", gpu):
                    seen[value] += 1
        return sample

    def take_xids(self) -> list[int]:
        """Those raised since the last call."""
        numbers = self._events.take()
        if self.xids is not None:
            self.xids.update(map(str, numbers))
        return numbers

    def count(self) -> dict[str, int]:
        """How far each counter that can be read has risen since the last call."""
        counts = {} if self.gpu is None else counters.read(self.gpu)
        rises = counters.rises(self.counts, counts)
        self.counts = self.counts | counts
        self._rises = {name: total + rises.get(name, 0) for name, total in self._rises.items()}
        self._note_processes()
        return rises

    def reading(self) -> CardReading:
        """Its counters and Xids are as last taken. Call it from the thread that samples, or once that has ended."""
        gpu, failed_remaps = self.gpu, self.counts.get("failed_remaps")
        if gpu is None:
            return {"uuid": self.uuid}
        width, max_width = self._pcie("Width", self._widths)
        generation, max_generation = self._pcie("Generation", self._generations)
        sampled = sum(self._masks.values()) >= _MIN_SAMPLES
        remapped = nvml.query("DeviceGetRemappedRows", gpu)
        pending = remapped[2] if remapped else nvml.first_field(gpu, [_RETIRED_PENDING])  # before Ampere
        return {
            "uuid": self.uuid,
            "name": nvml.query("DeviceGetName", gpu),
            "gpus_on_node": nvml.query("DeviceGetCount"),
            "seconds": time.monotonic() - self._began,
            "lost": nvml.is_lost(gpu),
            "throttle_shares": throttle_shares(self._masks, least=_MIN_SAMPLES) if sampled else None,
            "top_clock_mhz": self._top_clock or None,
            "max_clock_mhz": nvml.query("DeviceGetMaxClockInfo", gpu, nvml.SM_CLOCK),
            "power_limit_w": nvml.watts("DeviceGetEnforcedPowerLimit", gpu),
            "default_power_limit_w": nvml.watts("DeviceGetPowerManagementDefaultLimit", gpu),
            "pcie_width": width,
            "max_pcie_width": max_width,
            "pcie_generation": generation,
            "max_pcie_generation": max_generation,
            "nvlinks": len(self._nvlinks) or None,
            "nvlinks_up": sum(self._nvlinks.values()) if self._nvlinks else None,
            "uncorrected_ecc": self.counts.get("uncorrected_ecc"),
            "failed_remap": None if failed_remaps is None else bool(failed_remaps),
            "pending_repair": None if pending is None else bool(pending),
            "recovery_action": nvml.first_field(gpu, [_RECOVERY_ACTION]),
            "new_errors": dict(self._rises),
            "xids": None if self.xids is None else dict(self.xids),
            "processes": None if self._processes is None else sorted(self._processes),
        }

    def _pcie(self, what: str, under_load: Counter[int]) -> tuple[int | None, int | None]:
        """The link's lowest value in a fifth of the busy samples, and its maximum. An idle link saves power, so it
        shows something only if it is at its maximum."""
        most = nvml.query(f"DeviceGetMaxPcieLink{what}", self.gpu)
        least = max(_MIN_SAMPLES, sum(under_load.values()) / 5)
        if usual := [value for value, samples in under_load.items() if samples >= least]:
            return min(usual), most
        return (most if most in (*under_load, nvml.query(f"DeviceGetCurrPcieLink{what}", self.gpu)) else None), most

    def _note_processes(self) -> None:
        running = None if self.gpu is None else nvml.query("DeviceGetComputeRunningProcesses", self.gpu)
        if running is None:
            return
        # The MPS server only runs its clients' work, so they count in its place.
        pids = {process.pid for process in running}
        servers = {pid for pid in pids if (nvml.query("SystemGetProcessName", pid) or "").endswith(_MPS_SERVER)}
        clients = nvml.query("DeviceGetMPSComputeRunningProcesses", self.gpu) if servers else []
        pids = pids if clients is None else pids - servers | {process.pid for process in clients}
        self._processes = (self._processes or set()) | pids


def masks(samples: Iterable[Sample]) -> Counter[int]:
    """How many samples had each mask of throttle reasons."""
    return Counter(sample["throttle"] & ~_harmless(sample) for sample in samples if sample["throttle"] is not None)


def _harmless(sample: Sample) -> int:
    """The reasons that hold nothing back: a card with little to do rests at its application clock."""
    if (sample["throttle"] or 0) & _IDLE:
        return _APPLICATION_CLOCKS | _SOFTWARE_THERMAL
    return _APPLICATION_CLOCKS if (sample["utilisation"] or 0) < BUSY else 0


def throttle_shares(seen: Counter[int], *, least: int) -> dict[str, float]:
    """The percentage of samples with each throttle reason. Omits reasons seen in fewer than `least` samples."""
    hits = {name: sum(n for mask, n in seen.items() if mask & bit) for bit, name in THROTTLE_REASONS.items()}
    return {name: 100 * count / sum(seen.values()) for name, count in hits.items() if count >= least}
