"""The runs of phase=checkpoint, pooled and tabulated for the terminal and the report."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from scalemark import terminal
from scalemark.analysis import identity, labels
from scalemark.analysis.formats import DASH, brief, percent, small
from scalemark.analysis.scaling import Point, warning_codes
from scalemark.protocol.metrics import Metric
from scalemark.protocol.result import Result

COLUMNS: dict[Metric, str] = {
    "checkpoint_gb": "GB",
    "save_gb_s": "Save GB/s",
    "save_s": "Save s",
    "restore_gb_s": "Restore GB/s",
    "restore_s": "Restore s",
    "restore_storage_share": "From storage",
    "async_stall_s": "Async stall s",
}
HEADER = ["", "Runs", *COLUMNS.values(), "Remarks"]
_WITH_INTERVALS = ("save_gb_s", "restore_gb_s", "async_stall_s")


def points(results: Iterable[Result]) -> list[Point]:
    pools = defaultdict(list)
    for run in results:
        if run.valid and run.kind == "checkpoint" and run.metrics.get("save_gb_s"):
            conditions = {**identity.conditions(run), "batch": run.spec.get("batch")}
            pools[json.dumps(conditions, sort_keys=True), identity.placement(run)].append(run)
    return [Point(json.loads(conditions), runs, runs) for (conditions, _), runs in pools.items()]


def table(pooled: Sequence[Point]) -> tuple[str, list[list[str]]]:
    """A caption, and rows under HEADER."""
    caption, names = labels.of_points(pooled)
    rows = [
        [name, str(len(point.runs)), *(_cell(point, metric) for metric in COLUMNS), _remarks(point)]
        for name, point in zip(names, pooled, strict=True)
    ]
    return caption, rows


def as_text(results: Iterable[Result]) -> str:
    if not (pooled := points(results)):
        return ""
    caption, rows = table(pooled)
    return labels.joined([caption, terminal.table(HEADER, rows)], "\n")


def _cell(point: Point, metric: Metric) -> str:
    if not (estimate := point.metric(metric)):
        return DASH
    if metric in _WITH_INTERVALS:
        return brief(estimate, small)
    return (percent if metric == "restore_storage_share" else small)(estimate.value)


def _remarks(point: Point) -> str:
    return ", ".join(sorted(warning_codes(point.runs)))
