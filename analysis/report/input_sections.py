"""What storage delivered, and the accuracy that shows a loader gives the right pixels and labels."""

from __future__ import annotations

from collections.abc import Callable

from scalemark.analysis import labels, tables
from scalemark.analysis.formats import NOTHING, percent, small
from scalemark.analysis.report import remarks
from scalemark.analysis.report.document import Section, Study, Table, limited
from scalemark.terminal import rate

Columns = dict[str, tuple[str, Callable[[float], str]]]  # by metric: a heading and a style


def storage(study: Study) -> Section:
    columns: Columns = {
        "delivered_mb_s": ("MB/s delivered", rate),
        "storage_mb_s": ("MB/s from storage", rate),
        "storage_share": ("Share from storage", percent),
        "working_set_gb": ("Working set (GB)", small),
        "ram_gb": ("RAM (GB)", small),
    }
    meaning = (
        "What the loaders delivered in the timed steps, and how much of it storage really served. "
        "The rest came from memory. Where a file system cannot tell, the cell has a dash."
    )
    return _section(study, "Storage", meaning, "data.cache", columns)


def accuracy(study: Study) -> Section:
    columns: Columns = {
        "top1": ("Top-1", percent),
        "top5": ("Top-5", percent),
        "evaluated": ("Images", "{:,.0f}".format),
    }
    return _section(
        study, "Accuracy", "Given weights, scored on every image once, with a centre crop.", "weights", columns
    )


def _section(study: Study, title: str, meaning: str, setting: str, columns: Columns) -> Section:
    points = [point for point in study.points if point.metric(next(iter(columns)))]
    if not points:
        return Section(title)
    caption, names = labels.of_points(points)
    rows, records = [], []
    for name, point in zip(names, points, strict=True):
        values = {metric: found.value if (found := point.metric(metric)) else None for metric in columns}
        cells = [
            NOTHING if (value := values[metric]) is None else style(value) for metric, (_, style) in columns.items()
        ]
        rows.append(
            [
                name,
                str(point.conditions.get(setting, NOTHING)),
                *remarks.cells(point),
                *cells,
                "; ".join(remarks.doubts([point])),
            ]
        )
        records.append(
            tables.point_row(point) | {key: point.conditions.get(key) for key in ("data.root", setting)} | values
        )
    header = [
        "",
        setting.removeprefix("data.").capitalize(),
        "Runs",
        "Images/s",
        *(heading for heading, _ in columns.values()),
        "Remarks",
    ]
    name = title.lower()
    return Section(title, [meaning, *limited([Table(caption, header, rows)], f"{name}.csv")], csv={name: records})
