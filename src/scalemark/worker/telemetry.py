"""Samples one GPU from a thread while the window is open."""

from __future__ import annotations

import threading
import time
from typing import Any

from scalemark.worker import nvml

INTERVAL = 0.25
_GPU_SENSOR = 0
_THROTTLE_REASONS = {
    0x02: "application-clocks",
    0x04: "power-cap",
    0x08: "hardware-slowdown",
    0x10: "sync-boost",
    0x20: "software-thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
}


class Telemetry:
    def __init__(self, uuid: str | None) -> None:
        self._gpu = nvml.whole_gpu(uuid)
        self._samples: list[dict[str, Any]] = []
        self._energy: list[tuple[float, int | None]] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        if self._gpu is not None:
            self._read_energy()
            self._thread.start()

    def __exit__(self, *_: object) -> None:
        if self._gpu is not None:
            self._read_energy()
            self._closed.set()
            self._thread.join(timeout=5)  # a call to a lost GPU can hang

    def report(self) -> dict[str, Any] | None:
        if self._gpu is None:
            return None
        masks = {sample["throttle"] or 0 for sample in self._samples}
        reasons = [name for bit, name in _THROTTLE_REASONS.items() if any(mask & bit for mask in masks)]
        known = any(sample["throttle"] is not None for sample in self._samples)
        return {
            "samples": self._samples,
            "power_w": self._power(),
            "throttle_reasons": reasons if known else None,
        }

    def _power(self) -> float | None:
        """Mean watts, from the card's energy counter or, before Volta, from the samples."""
        (opened, before), (closed, after) = self._energy
        if closed - opened < 2:  # the counter moves about ten times a second, and power is a 1 s average
            return None
        if before is not None and after is not None and after > before:
            return (after - before) / 1000 / (closed - opened)
        watts = [sample["power_w"] for sample in self._samples]
        return float(sum(watts) / len(watts)) if watts and None not in watts else None

    def _read_energy(self) -> None:
        millijoules = nvml.ask("DeviceGetTotalEnergyConsumption", self._gpu)
        self._energy.append((time.perf_counter(), millijoules))

    def _watch(self) -> None:
        while not self._closed.wait(INTERVAL):
            self._samples.append(self._sample())

    def _sample(self) -> dict[str, Any]:
        gpu = self._gpu
        throttle = nvml.ask("DeviceGetCurrentClocksEventReasons", gpu)
        if throttle is None:  # its name before driver 535
            throttle = nvml.ask("DeviceGetCurrentClocksThrottleReasons", gpu)
        return {
            "seconds": time.perf_counter() - self._energy[0][0],
            "utilisation": getattr(nvml.ask("DeviceGetUtilizationRates", gpu), "gpu", None),
            "power_w": nvml.scaled(nvml.ask("DeviceGetPowerUsage", gpu), 1000),
            "temperature_c": nvml.ask("DeviceGetTemperature", gpu, _GPU_SENSOR),
            "sm_clock_mhz": nvml.ask("DeviceGetClockInfo", gpu, nvml.SM_CLOCK),
            "memory_clock_mhz": nvml.ask("DeviceGetClockInfo", gpu, nvml.MEMORY_CLOCK),
            "throttle": throttle,
        }
