"""The columns of a contract, and what it says was ordered. `scalemark health` reads it too, so it imports little."""

import re
from pathlib import Path
from typing import Any

from scalemark import names
from scalemark.errors import BadInput
from scalemark.importers import headings, sheets
from scalemark.importers.rows import Row, Table
from scalemark.inspection.order import Item, Order

_BUSBW = ("bus bandwidth", "bus", "min busbw", "peak busbw")
_HOST_COPY = ("host copy", "host to device", "h2d")
_GPU_MEMORY = ("gpu memory", "memory per gpu", "card memory", "vram", "hbm")
ORDER_COLUMNS: dict[str, Item] = {"gpus_per_node": "gpus", "gpu_memory_gb": "memory_gb", "nics_per_node": "nics"}
COLUMNS = {
    **headings.COLUMNS,
    "collective": ("probe",),
    "busbw": (*_BUSBW, *(f"{name} GB/s" for name in ("busbw", *_BUSBW))),
    "size": ("bytes", "message size", "max bytes"),
    "matrix_tflops": ("matrix", "matmul", "matmul TFLOP/s", "gemm TFLOP/s", "TFLOP/s"),
    "memory_gb_s": ("memory bandwidth", "memory bandwidth GB/s", "HBM GB/s"),  # "memory" alone may be its size
    "host_copy_gb_s": (*_HOST_COPY, *(f"{name} GB/s" for name in _HOST_COPY)),
    "gpus_per_node": ("gpus/node", "gpus in a node", "cards per node", "gpus per server"),
    "gpu_memory_gb": (*_GPU_MEMORY, *(f"{name} {unit}" for name in _GPU_MEMORY for unit in ("GB", "GiB"))),
    "nics_per_node": ("nics", "nics/node", "nics in a node", "nics per server"),
}
_MOST = {"nodes": 10**6, "gpus_per_node": 128, "gpu_memory_gb": 2000, "nics_per_node": 128}
_GIGABYTES = re.compile(r"(\d{1,4}) ?Gi?B?", re.IGNORECASE)


def read_table(path: Path) -> Table:
    return sheets.read_table(path, COLUMNS, (), headings.RATES, every_table=True)


def read_order(path: Path) -> Order:
    """Ignores the minimum figures."""
    return order_of(read_table(path))


def order_of(sheet: Table) -> Order:
    """A row with one of ORDER_COLUMNS gives the card too. Beside a figure, `nodes` is the size of that figure's run."""
    stated: dict[Item, Any] = {}
    for row in (*sheet.rows, *filter(_has_a_count, sheet.lone_rows)):
        columns: dict[str, Item] = {"nodes": "nodes"} if is_only_an_order(row) else {}
        if columns or any(map(row.text, ORDER_COLUMNS)):
            columns |= {"device": "card", **ORDER_COLUMNS}
        for column in filter(row.text, columns):
            if stated.setdefault(columns[column], value := _value(row, column)) != value:
                raise row.error(column, "differs from an earlier row. Accept each kind of node with a file of its own")
    return Order(**stated)


def is_only_an_order(row: Row) -> bool:
    """In a table of figures, a row with only a card or a number of nodes is one that lacks its figure."""
    others = COLUMNS.keys() - {"device", "nodes", *ORDER_COLUMNS}
    if any(map(row.text, ORDER_COLUMNS)):
        return not any(map(row.text, others))
    return not others & row.headings.keys() and bool(row.text("nodes"))


def _has_a_count(row: Row) -> bool:
    """A row of one cell is otherwise a remark."""
    return any((row.text(name) or "")[:1].isdigit() for name in ("nodes", *ORDER_COLUMNS))


def _value(row: Row, column: str) -> str | float:
    written = row.text(column) or ""
    if column == "device":
        if names.counted_card(written)[0]:
            raise row.error(column, "holds a count. Give the card alone, and the count as gpus_per_node")
        return written
    with_unit = column == "gpu_memory_gb" and _GIGABYTES.fullmatch(written)
    number = int(with_unit[1]) if with_unit else row.number(column, whole=True) or 0
    if number % 1 or not (column != "nics_per_node") <= number <= _MOST[column]:
        raise BadInput(f"{row.error(column, 'is not possible')} Give a whole number up to {_MOST[column]:,}.")
    return int(number)
