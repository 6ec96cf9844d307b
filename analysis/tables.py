"""Runs and scaling as rows: for the CSV files and for the terminal."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from scalemark.analysis import grouping
from scalemark.analysis.labels import distinguish
from scalemark.analysis.scaling import Curve, Point, worth_showing
from scalemark.result import Result
from scalemark.terminal import rate, table

Row = dict[str, Any]

# These come first, and are there even when the store is empty. Others follow as the runs have them.
_GROUP = ["device", "model", "precision", "data", "dataset", "method", "source", "phase", "backend", "tuning"]
RUN_COLUMNS = [
    "id",
    "experiment",
    "sweep",
    "repeat",
    "started",
    "status",
    "reason",
    "valid",
    "findings",
    *_GROUP,
]
RUN_COLUMNS += [
    "origin",
    "hosts",
    "gpus",
    "nodes",
    "batch",
    "global_batch",
    "total_ips",
    "compute_ips",
    "step_ms",
]
SCALING_COLUMNS = [*_GROUP, "batch", "global_batch", "mode", "gpus", "n", "total_ips", "ci_low", "ci_high"]
SCALING_COLUMNS += ["speedup", "efficiency", "base_gpus", "group", "hosts", "devices", "warnings"]


def run_row(result: Result) -> Row:
    """The tidy table's row."""
    return {
        **grouping.conditions(result),
        **result.spec,
        **result.metrics,
        **{key: getattr(result, key) for key in ("id", "experiment", "sweep", "repeat", "started", "origin")},
        "status": result.status,
        "reason": None if result.valid else reason(result),
        "valid": result.valid,
        "findings": " ".join(found["code"] for found in result.findings),
        "hosts": " ".join(grouping.hosts(result)),
    }


def scaling_rows(curves: Sequence[Curve]) -> list[Row]:
    return [
        {
            **curve.conditions,
            **{key: point.runs[0].spec.get(key) for key in ("batch", "global_batch", "nodes")},
            "mode": curve.mode,
            "gpus": point.gpus,
            "n": len(point.runs),
            "total_ips": point.total_ips.value,
            "ci_low": point.total_ips.low,
            "ci_high": point.total_ips.high,
            "speedup": point.speedup,
            "efficiency": point.efficiency,
            "base_gpus": point.base_gpus,
            "group": number,
            "hosts": " ".join(grouping.hosts(point.runs[0])),
            "devices": " ".join(grouping.devices(point.runs[0])),
            "cores": grouping.cores(point.runs[0]),
            "warnings": " ".join(point.warnings),
        }
        for number, curve in enumerate(curves, 1)
        for point in curve.points
    ]


def as_csv(rows: Sequence[Row], first: Sequence[str]) -> bytes:
    columns = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def scaling_text(curves: list[Curve]) -> str:
    curves = worth_showing(curves)
    caption, labels = distinguish([curve.conditions for curve in curves])
    rows = [
        [label, curve.mode, *_figures(point, curve), _remarks(point, curve)]
        for label, curve in zip(labels, curves, strict=True)
        for point in curve.points
    ]
    header = ["", "scaling", "gpus", "n", "images/s", "95% interval", "speedup", "efficiency", ""]
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return "\n".join(
        filter(None, [caption, table([header[i] for i in used], [[row[i] for i in used] for row in rows])])
    )


def reason(result: Result) -> str:
    """Why a run is left out of the statistics."""
    return result.reason or " ".join(found["message"] for found in result.findings if found["severity"] == "invalid")


def problem(result: Result) -> str:
    return f"{'invalid' if result.status == 'ok' else result.status}: {reason(result)}"


def _figures(point: Point, curve: Curve) -> list[str]:
    speed = point.total_ips
    interval = "-" if speed.high is None else f"±{rate(speed.high - speed.value)}"
    ratios = [f"{point.speedup:.2f}", f"{point.efficiency:.1f}%"] if len(curve.counts) > 1 else ["-", "-"]
    return [str(point.gpus), str(len(point.runs)), rate(speed.value), interval, *ratios]


def _remarks(point: Point, curve: Curve) -> str:
    remarks = list(point.warnings)
    if point.base_gpus != 1 and len(curve.counts) > 1:
        remarks.append(f"relative to gpus={point.base_gpus}")
    if len(curve.points) > len(curve.counts) or grouping.hosts(point.runs[0]) != grouping.hosts(point.base[0]):
        run = point.runs[0]
        cards = f" devices {run.spec['devices']}" if run.spec.get("devices") else ""
        remarks.append(f"on {', '.join(grouping.hosts(run)) or run.origin}{cards}")
        if len({grouping.cores(other.runs[0]) for other in curve.points}) > 1:
            remarks.append(f"{grouping.cores(run)} cores")
    return ", ".join(remarks)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # or a spreadsheet would run it as a formula
    return value
