"""The sections of a soak's page."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from scalemark.analysis.formats import DASH
from scalemark.analysis.report import appendix, charts
from scalemark.analysis.report.document import Chart, Section, Study, Table
from scalemark.inspection.soak import errors, load, speed
from scalemark.inspection.soak.devices import Device
from scalemark.inspection.soak.judge import Soak, SoakJudgement
from scalemark.protocol.result import Result
from scalemark.protocol.soak import Period
from scalemark.protocol.telemetry import FAULTY_THROTTLES
from scalemark.terminal import rate

Reading = Callable[[Period], float | None]

_MAX_LINES, _MAX_MACHINES, _FOLDED_ROWS = 8, 16, 32
_METHOD = [
    "Every device repeats the same seeded stretch of training, called a replay, from the same weights and batches and "
    "with deterministic kernels. After each step it takes a checksum of the model's output, the loss, and each "
    "gradient and weight. A device is accused when a replay differs from its own others, or from the majority of "
    "matching devices, unless the workload or the software could explain that. Its later replays are its retests.",
    "In each round, training is followed by large all-reduces, copies to the host and back, matrix products on random "
    "data, and sweeps of the free memory. The devices vote on the products too, and the rest have known answers.",
    "Cold speed is the median of the first three rounds, and settled speed is over the last quarter of the soak. The "
    "power is the mean during the products, in the round in which it was highest.",
]


def sections(judgement: SoakJudgement) -> list[Section]:
    record = judgement.soak.record
    hosts = list(dict.fromkeys(device.host for device in (*_accused(judgement), *judgement.soak.devices)))
    nodes = [node for node in record.system.get("nodes") or [] if node.get("host") in hosts[:_MAX_MACHINES]]
    machines = Result(record.id, record.experiment, record.sweep, "ok", system={**record.system, "nodes": nodes})
    return [*figures(judgement), appendix.machines(Study([machines])), Section("Method", [*method(judgement)])]


def figures(judgement: SoakJudgement) -> list[Section]:
    soak, accused = judgement.soak, _accused(judgement)
    devices = list(dict.fromkeys([*accused, *soak.devices]))
    over_time = Section("Over time")
    if timed := [device for device in devices if device.journal.periods]:
        over_time.blocks.append(Chart("soak", "Speed and sensors over the soak", _chart(soak, timed, accused)))
    return [over_time, Section("Devices", [_devices(devices, soak.record.unit.rate)] if devices else [])]


def method(judgement: SoakJudgement) -> list[str]:
    return [_workload(judgement.soak.record), *_METHOD]


def _accused(judgement: SoakJudgement) -> list[Device]:
    by_target = {device.target: device for device in judgement.soak.devices}
    return list(dict.fromkeys(by_target[each.target] for each in judgement.suspects if each.target in by_target))


def _workload(record: Result) -> str:
    keys = ("model", "precision", "batch", "steps", "tuning", "seed")
    settings = " ".join(f"{key}={record.spec.get(key)}" for key in keys)
    return (
        f"The load was {settings}, on synthetic data. It started at {record.started}, and is stored as {record.sweep}."
    )


def _devices(devices: list[Device], unit: str) -> Table:
    def cell(value: float | None, style: Callable[[float], str] = "{:,.0f}".format) -> str:
        return DASH if value is None else style(value)

    rows = []
    for device in devices:
        journal, last = device.journal, (device.journal.periods or [Period(0, 0, 0)])[-1]
        cold, settled = speed.cold(journal), speed.settled(journal)
        hottest = max((p.temperature_c for p in journal.periods if p.temperature_c is not None), default=None)
        throttled = ", ".join(f"{why} {share:.0f}%" for why, share in speed.throttle_shares(journal).items())
        rows.append(
            [
                device.target.full_name,
                f"{journal.replays:,}",
                *(cell(each, rate) for each in (cold, settled)),
                f"{settled / cold:.1%}" if cold and settled else DASH,
                cell(load.matrix_tflops(journal), rate),
                *(cell(share, "{:.0%}".format) for share in (load.power_share(journal), load.memory_share(device))),
                *map(cell, (hottest, last.power_w, last.sm_clock_mhz)),
                throttled,
                errors.listed(device) or ("none" if journal.errors.total else DASH),
            ]
        )
    header = ["Device", "Replays", f"Cold {unit}", "Settled", "Of cold", "TFLOP/s", "Of power limit", "Memory tested"]
    header += ["Hottest, °C", "Final W", "Final MHz", "Throttled", "New errors"]
    table = Table("Each device, the suspects first", header, rows, len(rows) > _FOLDED_ROWS)
    return table.without_empty_columns()


def _chart(soak: Soak, devices: list[Device], accused: list[Device]) -> Figure:
    """Each device is a line. In a large fleet only the suspects are, over a band for the rest."""
    percentages: dict[str, Reading] = {
        "% throttled by heat or supply": lambda p: _throttled(p, FAULTY_THROTTLES),
        "% at the power cap": lambda p: _throttled(p, ["power-cap"]),
    }
    readings: dict[str, Reading] = {
        f"training, {soak.record.unit.rate}": speed.TRAINING.of,
        "matrix products, TFLOP/s": speed.PRODUCTS.of,
        "temperature, °C": lambda p: p.temperature_c,
        "power, W": lambda p: p.power_w,
        "SM clock, MHz": lambda p: p.sm_clock_mhz,
        "memory clock, MHz": lambda p: p.memory_clock_mhz,
        **percentages,
    }
    periods = [period for device in devices for period in device.journal.periods]
    readings = {name: read for name, read in readings.items() if any(read(period) is not None for period in periods)}
    lines = devices if len(devices) <= _MAX_LINES else [each for each in devices if each in accused][:_MAX_LINES]
    others = [device for device in devices if device not in lines and device not in accused]
    seconds_per_unit, time_unit = (
        (3600, "hours") if soak.elapsed > 3 * 3600 else (60, "minutes") if soak.elapsed > 180 else (1, "seconds")
    )
    labels = [f"{device.target.name} (suspect)" if device in accused else device.target.name for device in lines]
    chart = charts.Lines("Each device over the soak", labels, time_unit, list(readings))
    for axes, (name, read) in zip(chart.panels, readings.items(), strict=True):
        for number, device in enumerate(lines):
            times, values = _line(device, read)
            axes.plot(times / seconds_per_unit, values, markevery=(number / 80, 0.12), zorder=3, **chart.style(number))
        if known := [line for line in (_line(device, read) for device in others) if len(line[0])]:
            times = max((times for times, _ in known), key=len)
            low, middle, high = np.quantile([np.interp(times, *line) for line in known], [0, 0.5, 1], axis=0)
            axes.fill_between(times / seconds_per_unit, low, high, color="0.85", linewidth=0)
            axes.plot(times / seconds_per_unit, middle, color="0.35")
            chart.legend_entry(f"the other {len(others):,} devices: median, and range in grey")
        if name in percentages:
            axes.update_datalim([(0, 100)])
    return chart.finish(None)


def _throttled(period: Period, reasons: Sequence[str]) -> float | None:
    return None if period.sm_clock_mhz is None else max(period.throttled.get(reason, 0) for reason in reasons)


def _line(device: Device, read: Reading) -> tuple[np.ndarray, np.ndarray]:
    points = [(period.end, value) for period in device.journal.periods if (value := read(period)) is not None]
    return np.array([time for time, _ in points]), np.array([value for _, value in points])
