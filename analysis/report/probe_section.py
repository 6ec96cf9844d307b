"""Microbenchmarks: each collective's bus bandwidth, and the devices' own rates."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scalemark.analysis import tables
from scalemark.analysis.formats import DASH, duration, small
from scalemark.analysis.report import charts
from scalemark.analysis.report.document import Chart, Section, Table, truncated
from scalemark.analysis.statistics import Estimate
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.store.measurements import figures, measurement_of
from scalemark.terminal import count, some

_RATES = {
    "tflops": "matrix products, TFLOP/s",
    "memory_gb_s": "memory, GB/s",
    "to_device_gb_s": "host to device, GB/s",
    "to_host_gb_s": "device to host, GB/s",
    "gb_s": "GPU to GPU, GB/s",
}
_MAX_FAULTS = 20


class Kind(NamedTuple):
    """Tests are summarised together only if all of this agrees."""

    sweep: str
    collective: str
    gpus: int
    nodes: int
    device: str | None
    stage: str
    largest: int  # bytes

    @property
    def ranks(self) -> str:
        on_cpu = (self.device or "").startswith("CPU")
        ranks = count(self.gpus, "CPU rank" if on_cpu else "GPU") if self.gpus else "unknown GPUs"
        return f"{ranks} on {count(self.nodes, 'node')}" if self.nodes else ranks


def probes(results: Sequence[Result]) -> Section:
    section = Section("Probes")
    if not (results := [result for result in results if result.kind != "soak"]):
        return section
    newest_first = [(result, measurement_of(result)) for result in reversed(results)]
    kinds: dict[Kind, list[Measurement]] = defaultdict(list)
    for result, m in newest_first:
        if m and m.sizes and not _fault(result):
            kinds[Kind(result.sweep, m.collective, m.gpus, len(m.hosts), m.device, m.stage, m.largest_bytes)].append(m)
    if kinds:
        section.blocks += [
            "Bus bandwidth is as nccl-tests defines it, so that it can be set against a link's own rate. A test's "
            "peak is that of its fastest size. In medians, the same nodes count once, by their slowest log or cycle. "
            "scalemark fabric compares nodes, and names a slow one.",
            *_chart(kinds),
            *truncated([_bandwidths(kinds)], "probes.csv"),
        ]
        section.asides.append(_headline(kinds))
    rates = [
        [result.sweep, _where(result), result.system.get("device") or DASH, _RATES[name], small(value)]
        for result, m in newest_first
        if m is None and not _fault(result)
        for name, value in figures(result).items()
    ]
    header = ["Sweep", "Hosts", "Device", "Rate", "Slowest"]
    section.blocks += truncated(
        [Table("Devices' own rates, newest first", header, rates)] if rates else [], "probes.csv"
    )
    if faults := [result for result, _ in newest_first if _fault(result) or result.findings]:
        rows = [[run.sweep, run.workload, _where(run), _remarks(run)] for run in faults[:_MAX_FAULTS]]
        caption = "Faults and warnings" + (f": {_MAX_FAULTS} of {len(faults):,}" if faults[_MAX_FAULTS:] else "")
        section.blocks.append(Table(caption, ["Sweep", "Probe", "Hosts", "What happened"], rows))
    if broken := sum(map(_fault, results)):
        section.findings.append(f"{broken:,} of {count(len(results), 'probe')} did not finish, or gave wrong data.")
    section.csv["probes"] = [_row(result, m) for result, m in reversed(newest_first)]
    return section


def soaks(results: Sequence[Result]) -> Section:
    """Only their verdicts: a soak's speed is not comparable with the benchmark's."""
    rows = []
    for result in reversed(results):
        if result.probe and result.kind == "soak":
            seconds = figures(result).get("soak_seconds")
            ran = [_where(result), result.system.get("device") or DASH, DASH if seconds is None else duration(seconds)]
            found = " ".join([result.reason or "", *(each["message"] for each in result.warnings[:3])]).strip()
            rows.append([result.sweep, *ran, result.probe.get("verdict") or "not judged", found])
    if not rows:
        return Section("Soaks")
    header = ["Sweep", "Hosts", "Device", "Length", "Verdict", "Found"]
    table = Table("Newest first", header, rows[:_MAX_FAULTS]).without_empty_columns()
    section = Section("Soaks", ["scalemark soak --sweep ID gives a soak's full verdict and its charts.", table])
    section.asides.append(f"The newest soak's verdict: {rows[0][4]}.")
    return section


def _fault(result: Result) -> bool:
    wrong = any(finding["code"] == Code.CORRUPT_TRANSFER.code for finding in result.findings)
    return result.status != "ok" or wrong


def _remarks(result: Result) -> str:
    return " ".join(finding["message"] for finding in result.findings) or result.reason or result.status


def _where(result: Result) -> str:
    return some(result.system.get("hosts") or []) or Path(result.origin or DASH).name


def _counted(tests: list[Measurement]) -> list[Measurement]:
    """Of the logs and cycles of the same nodes, only the slowest, as in scalemark fabric."""
    logs = sorted((test for test in tests if test.stage == "log"), key=lambda test: -(test.peak_busbw or 0))
    slowest = {frozenset(test.hosts) or test.origin: test for test in logs}
    return [*slowest.values(), *(test for test in tests if test.stage != "log")]


def _median(tests: list[Measurement]) -> float:
    return statistics.median(_peaks(_counted(tests)))


def _slowest(tests: list[Measurement]) -> Measurement:
    return min(tests, key=lambda test: test.peak_busbw or 0)


def _peaks(tests: list[Measurement]) -> list[float]:
    return sorted(test.peak_busbw or 0 for test in tests)


def _size(size: int) -> str:
    """As nccl-tests' options write it."""
    power = min(3, max(0, round(size * 1.01).bit_length() - 1) // 10)
    return f"{size / 1024**power:.4g}{['', 'K', 'M', 'G'][power]}"


def _bandwidths(kinds: dict[Kind, list[Measurement]]) -> Table:
    rows = []
    for kind, tests in kinds.items():
        peaks, slowest = _peaks(tests), _slowest(tests)
        spread = f"{small(peaks[0])} to {small(peaks[-1])}" if tests[1:] else DASH
        what = [kind.collective, kind.ranks, kind.device or DASH, kind.stage, _size(kind.largest), f"{len(tests):,}"]
        rows.append([*what, small(_median(tests)), spread, some(list(slowest.hosts)), kind.sweep])
    header = ["Collective", "Ranks", "Device", "Stage", "Up to", "Tests", "Median", "Range", "Slowest", "Sweep"]
    return Table("Peak bus bandwidth in GB/s, newest first", header, rows).without_empty_columns()


def _headline(kinds: dict[Kind, list[Measurement]]) -> str:
    """The newest sweep's widest test, an all-reduce if it has one."""
    sweep = next(iter(kinds)).sweep
    candidates = [kind for kind in kinds if kind.sweep == sweep]
    kind = max(candidates, key=lambda kind: (kind.gpus, kind.collective == "all_reduce", len(kinds[kind])))
    tests = kinds[kind]
    counted, slowest = len(_counted(tests)), _slowest(tests)
    if counted > 1:
        where = f" on {some(list(slowest.hosts))}" if slowest.hosts else ""
        basis = f"the median of {counted:,} tests; the slowest gave {small(slowest.peak_busbw or 0)} GB/s{where}"
    else:
        basis = f"the slowest of {len(tests):,} tests" if tests[1:] else "one test"
    return (
        f"In the newest sweep, bus bandwidth peaks at {small(_median(tests))} GB/s for "
        f"{kind.collective} over {kind.ranks} ({', '.join(filter(None, [kind.device, basis]))})."
    )


def _chart(kinds: dict[Kind, list[Measurement]]) -> list[Chart]:
    curves = {kind: _curve(_counted(tests)) for kind, tests in list(kinds.items())[: charts.MAX_LINES]}
    if not (curves := {kind: curve for kind, curve in curves.items() if len(curve) > 1}):
        return []
    varying = [key for key in ("stage", "sweep") if len({getattr(kind, key) for kind in curves}) > 1]
    names = [
        ", ".join(filter(None, [kind.collective, kind.ranks, kind.device, *(getattr(kind, key) for key in varying)]))
        for kind in curves
    ]
    title = "Bus bandwidth by message size" + (": medians" if any(_counted(kinds[kind])[1:] for kind in curves) else "")
    chart = charts.Lines(title, names, "bytes", ["GB/s"])
    for number, curve in enumerate(curves.values()):
        chart.draw(0, number, [(size, Estimate(rate)) for size, rate in curve.items()])
    sizes = [size for curve in curves.values() for size in curve]
    ticks = [2**power for power in range(2, 41, 2) if min(sizes) / 2 <= 2**power <= 2 * max(sizes)]
    figure = chart.finish(ticks)
    chart.panels[0].set_xticks(ticks, list(map(_size, ticks)))
    return [Chart("probes", title, figure)]


def _curve(tests: list[Measurement]) -> dict[int, float]:
    by_size = defaultdict(list)
    for size in (size for test in tests for size in test.sizes if size["bytes"] > 0):
        by_size[size["bytes"]].append(size["bus_gb_s"])
    return {size: statistics.median(by_size[size]) for size in sorted(by_size)}


def _row(result: Result, measured: Measurement | None) -> tables.Row:
    row: tables.Row = {
        **{key: getattr(result, key) for key in ("id", "sweep", "started", "source", "origin", "status", "reason")},
        "probe": result.workload,
        "device": result.system.get("device"),
        "hosts": ",".join(result.system.get("hosts") or []),
        "gpus": result.spec.get("gpus"),
        "findings": " ".join(finding["code"] for finding in result.findings),
    }
    if measured:
        largest = measured.largest_bytes or None
        row |= {"stage": measured.stage, "round": measured.round, "wrong": measured.wrong, "max_bytes": largest}
    return {**row, **figures(result)}
