"""Runs and scaling as rows: for the CSV files and for the terminal."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from scalemark.analysis import grouping, identity, labels
from scalemark.analysis.scaling import Curve, Point, without_redundant
from scalemark.analysis.statistics import Estimate
from scalemark.importers.text import without_controls
from scalemark.protocol import hooks
from scalemark.protocol.result import Result
from scalemark.terminal import rate, table

Row = dict[str, Any]

# These columns come first, even when the store is empty. Any others that the runs have follow.
SETTINGS = ["device", "model", "precision", "data", "dataset", "method", "source", "phase", "backend", "tuning"]
RUN_COLUMNS = ["id", "experiment", "sweep", "repeat", "started", "status", "reason", "valid", "findings", *SETTINGS]
RUN_COLUMNS += ["origin", "hosts", "gpus", "nodes", "batch", "global_batch", "total_ips", "compute_ips", "step_ms"]
SCALING_COLUMNS = [*SETTINGS, "batch", "global_batch", "mode", "gpus", "n", "total_ips", "ci_low", "ci_high"]
SCALING_COLUMNS += ["speedup", "efficiency", "base_gpus", "group", "hosts", "devices", "warnings"]


def run_row(result: Result) -> Row:
    return {
        **identity.conditions(result),
        **hooks.hidden(result.spec),
        **{str(name): value for name, value in result.metrics.items()},
        **{key: getattr(result, key) for key in ("id", "experiment", "sweep", "repeat", "started", "origin")},
        "status": result.status,
        "reason": None if result.valid else reason(result),
        "valid": result.valid,
        "findings": " ".join(finding["code"] for finding in result.findings),
        "hosts": " ".join(grouping.hosts(result)),
        **grouping.user_labels(result),
    }


def scaling_rows(curves: Sequence[Curve]) -> list[Row]:
    return [
        {
            **hooks.hidden(curve.conditions),
            **{key: point.first.spec.get(key) for key in ("batch", "global_batch", "nodes")},
            "software.scalemark": _releases(point),
            "mode": curve.mode,
            **_throughput(point),
            **columns("speedup", point.speedup),
            **columns("efficiency", point.efficiency),
            **columns("step_ms", point.step_ms),
            "base_gpus": point.base_gpus,
            "group": number,
            "hosts": " ".join(grouping.hosts(point.first)),
            "origin": point.first.origin,
            "devices": " ".join(grouping.devices(point.first)),
            "cores": grouping.cores(point.first),
            "warnings": " ".join(point.warnings),
        }
        for number, curve in enumerate(curves, 1)
        for point in curve.points
    ]


def _releases(point: Point) -> str:
    return " ".join(sorted({(run.system.get("software") or {}).get("scalemark") or "" for run in point.runs})).strip()


def columns(name: str, estimate: Estimate | None) -> Row:
    value, low, high = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def point_row(point: Point) -> Row:
    """What every CSV of measurements starts with."""
    place = {"hosts": " ".join(grouping.hosts(point.first)), "origin": point.first.origin, "run": point.first.id}
    return {**{key: point.conditions.get(key) for key in (*SETTINGS, "batch")}, **_throughput(point), **place}


def _throughput(point: Point) -> Row:
    ips = point.total_ips
    row = {"gpus": point.gpus, "n": len(point.runs), "total_ips": ips.value, "ci_low": ips.low, "ci_high": ips.high}
    row |= {key: point.conditions[key] for key in identity.MAIN_KEYS if key in point.conditions}
    return row if point.unit.metric in row else row | columns(point.unit.metric, point.speed)


def as_csv(rows: Sequence[Row], leading_columns: Sequence[str] = ()) -> bytes:
    header = list(dict.fromkeys([*leading_columns, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(column)) for column in header] for row in map(hooks.hidden, rows))
    return text.getvalue().encode(errors="backslashreplace")


def scaling_text(curves: list[Curve]) -> str:
    """A table for each unit."""
    by_unit = defaultdict(list)
    for curve in without_redundant(curves):
        by_unit[curve.points[0].unit.rate].append(curve)
    return "\n\n".join(_scaling_table(group, unit) for unit, group in sorted(by_unit.items()))


def _scaling_table(curves: list[Curve], unit: str) -> str:
    groups = labels.with_typed_models([c.conditions for c in curves], [c.points[0].first for c in curves])
    caption, names = labels.distinguish(groups)
    rows = [
        [label, curve.mode, *_figures(point, curve), remarks(point, curve)]
        for label, curve in zip(names, curves, strict=True)
        for point in curve.points
    ]
    header = ["", "scaling", "gpus", "n", unit, "95% interval", "speedup", "efficiency", ""]
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    text = table([header[i] for i in used], [[row[i] for i in used] for row in rows])
    unstated = labels.unstated((point.first for curve in curves for point in curve.points), advice=False)
    return labels.joined([caption, text, *unstated], "\n")


def reason(result: Result) -> str:
    """Why a run is left out of the statistics."""
    invalid = " ".join(finding["message"] for finding in result.findings if finding["severity"] == "invalid")
    no_figure = " ".join(["It gives no throughput.", *(finding["message"] for finding in result.findings)])
    return str(hooks.hidden(result.reason) or invalid or no_figure)


def problem(result: Result) -> str:
    return f"{'invalid' if result.status == 'ok' else result.status}: {reason(result)}"


def _figures(point: Point, curve: Curve) -> list[str]:
    speed = point.speed
    interval = "-" if speed.high is None else "noisy" if speed.wide else f"±{rate(speed.high - speed.value)}"
    ratios = [f"{point.speedup.value:.2f}", f"{point.efficiency.value:.1f}%"] if len(curve.counts) > 1 else ["-", "-"]
    return [str(point.gpus), str(len(point.runs)), rate(speed.value), interval, *ratios]


def remarks(point: Point, curve: Curve) -> str:
    notes = list(point.warnings)
    if len(curve.counts) > 1 and point.base_gpus != 1:
        notes.append(f"relative to gpus={point.base_gpus}")
    several_places = len(curve.points) > len(curve.counts)
    if several_places or grouping.hosts(point.first) != grouping.hosts(point.base[0]):
        notes.append(labels.place(point.first, detailed=several_places))
    return labels.joined(notes)


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = without_controls(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # or a spreadsheet would run it
