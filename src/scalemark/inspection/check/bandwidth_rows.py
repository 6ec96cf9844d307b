"""Reads the rows of a minimums file that require a bus bandwidth."""

import re
from pathlib import Path

from scalemark.errors import BadInput
from scalemark.importers import sheets, table
from scalemark.importers.sheets import Row
from scalemark.inspection.check.bandwidth import Minimum
from scalemark.inspection.collective_names import BY_PROBE, folded, parse_bytes

_BUSBW = ("bus bandwidth", "bus", "min busbw", "peak busbw")
_COLUMNS = {
    **table._COLUMNS,
    "collective": ("probe",),
    "busbw": (*_BUSBW, *(f"{name} GB/s" for name in ("busbw", *_BUSBW))),
    "size": ("bytes", "message size", "max bytes"),
}
_SIZE = re.compile(r"table\.(message_|max_)?size_")  # such as "size (GB)"
_BY_NAME = {str(probe): collective for probe, collective in BY_PROBE.items()}


def read(path: Path) -> list[Minimum]:
    return [_minimum(row) for row in _rows(path) if _is_minimum(row)]


def rows_without_throughput(path: Path) -> tuple[int, int]:
    """How many rows require only a bandwidth, and how many rows there are."""
    rows = _rows(path)
    return sum(_is_minimum(row) and not any(map(row.text, table._RATE_COLUMNS)) for row in rows), len(rows)


def _rows(path: Path) -> list[Row]:
    try:
        return sheets.read_table(path, _COLUMNS, (), list(table._RATE_COLUMNS)).rows
    except BadInput:  # a log or a record, or a bad table, which reading its throughput then refuses
        return []


def _is_minimum(row: Row) -> bool:
    return bool(row.text("collective") or row.text("busbw"))


def _minimum(row: Row) -> Minimum:
    if missing := [name for name in ("collective", "gpus", "busbw") if not row.text(name)]:
        raise BadInput(
            f"{row.table.path}, line {row.line} has no {missing[0]}. A minimum bandwidth needs the columns "
            "collective, gpus and busbw (in GB/s)."
        )
    if not (collective := _BY_NAME.get(folded(row.text("collective") or ""))):
        raise row.error("collective", f"is not one that we time. Use {', '.join(_BY_NAME.values())}")
    gpus, nodes = row.number("gpus", whole=True) or 0, row.number("nodes", whole=True)
    if gpus % 1 or not 2 <= gpus <= 10**6:
        raise row.error("gpus", "is not a count of two or more. Give the ranks on all nodes together")
    if nodes is not None and (nodes < 1 or nodes % 1 or gpus % nodes):
        raise row.error("nodes", "does not divide the GPUs evenly. Correct it, or leave the cell empty")
    if "Gb" in row.table.headings["busbw"]:
        raise row.error("busbw", "is in gigabits. Divide it by 8, and name the column busbw")
    if not 0 < (busbw := row.number("busbw") or 0) < 1e6:
        raise row.error("busbw", "cannot be a bandwidth. Give it in GB/s")
    if with_unit := next((name for name in row.table.extra_columns if _SIZE.match(name) and row.text(name)), None):
        raise row.error(with_unit, "needs its unit in the cell, such as 8G. Name the column size")
    size = parse_bytes(written) if (written := row.text("size")) else None
    if written and (not size or (written[-1].isdigit() and size < 2**20)):  # 16 is likelier 16G than 16 bytes
        raise row.error("size", "is not a size. Write it like 512M or 8G")
    return Minimum(collective, int(gpus), busbw, int(nodes) if nodes else None, row.text("device"), size)
