"""The series of MLflow's System metrics tab, under its own names. A point's step is milliseconds into the run."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

from scalemark.files import read_json_or_none
from scalemark.protocol.ranks import HostSample
from scalemark.protocol.result import Result
from scalemark.store.entities import Series
from scalemark.store.inserts import SYSTEM

_GPU_NAMES = {
    "utilisation": "utilization_percentage",
    "power_w": "power_usage_watts",
    "temperature_c": "temperature_celsius",
    "sm_clock_mhz": "sm_clock_mhz",
}
_MAX_NODES = 8
_MAX_POINTS = 100  # the record's files have the rest


def series(result: Result, folder: Path, recorded: Series) -> Series:
    """recorded is the run's series.json."""
    lines = dict(_of_gpus(result, recorded))
    paths = sorted(folder.glob("rank-*.host.json"), key=lambda path: (len(path.name), path.name))
    for node, path in enumerate(paths[:_MAX_NODES]):
        prefix = f"host_{node}_" if len(paths) > 1 else ""
        lines |= {prefix + name: line for name, line in _of_host(result, read_json_or_none(path)).items()}
    return {SYSTEM + name: _thinned(line) for name, line in lines.items() if line}


def _thinned(line: list[list[float]]) -> list[list[float]]:
    """The last point is kept, since it is the one that a run's overview shows."""
    return line[:: -math.ceil(len(line) / _MAX_POINTS)][::-1]


def _peak_so_far(line: list[list[float]]) -> list[list[float]]:
    """So that the overview shows the peak, and not what was left at exit."""
    line = sorted(line)
    peaks = itertools.accumulate((value for _, value in line), max)
    return [[step, peak] for (step, _), peak in zip(line, peaks, strict=True)]


def _of_gpus(result: Result, recorded: Series) -> Iterator[tuple[str, list[list[float]]]]:
    metrics = result.metrics
    opened = 1000 * sum(filter(None, [metrics.get("startup_s"), metrics.get("compile_s"), metrics.get("warmup_s")]))
    for name, line in recorded.items():
        if (match := re.fullmatch(r"gpu(\d+)/(\w+)", name)) and match[2] in _GPU_NAMES:
            yield f"gpu_{match[1]}_{_GPU_NAMES[match[2]]}", [[opened + step, value] for step, value in line]


def _of_host(result: Result, samples: list[HostSample] | None) -> Series:
    """Empty if the file is damaged."""
    if not samples or not result.started_at:
        return {}
    cpu, megabytes, percent = [], [], []
    try:
        start = min(result.started_at.timestamp(), samples[0]["time"])  # the node's clock may be behind the driver's
        for sample in samples:
            step = min(max(0, round(1000 * (sample["time"] - start))), 2**40)
            if sample["cpu_percent"] is not None:
                cpu.append([step, sample["cpu_percent"]])
            if (used := sample["memory_used"]) is not None and sample["memory"]:
                megabytes.append([step, used / 1e6])
                percent.append([step, 100 * used / sample["memory"]])
    except (TypeError, KeyError, ValueError, OverflowError):
        return {}
    return {
        "cpu_utilization_percentage": cpu,
        "system_memory_usage_megabytes": _peak_so_far(megabytes),
        "system_memory_usage_percentage": _peak_so_far(percent),
    }
