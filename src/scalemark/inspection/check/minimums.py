"""Reads a file of minimum figures. Every column is tested, or else the file is refused."""

import dataclasses
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path

from scalemark import names
from scalemark.analysis import tables
from scalemark.errors import BadInput, one_line
from scalemark.importers import detect, headings, table
from scalemark.importers.rows import Row, Table
from scalemark.inspection import contract
from scalemark.inspection.check.bandwidth import Minimum
from scalemark.inspection.check.terms import BaselinePoint, Rate, RateMinimum
from scalemark.inspection.collective_names import BY_PROBE, folded, parse_bytes
from scalemark.inspection.order import Order
from scalemark.protocol.result import Result

_RATES: dict[str, Rate] = {"matrix_tflops": "matrix", "memory_gb_s": "memory", "host_copy_gb_s": "host-copy"}
_UNTESTED = ("compute_ips", "step_ms", "status", "host", "tool", "infer_ips")  # of those that `import` reads
_FIGURES = (*headings.RATES, "busbw", *_RATES)
_OF_A_COLLECTIVE = ("collective", "busbw", "size")
# The other columns describe training.
_OF_ANY_ROW = ("device", "gpus", "nodes", "precision", *_OF_A_COLLECTIVE, *_RATES, *contract.ORDER_COLUMNS)
_LEAST = {"memory_gb_s": 30}  # data sheets give TB/s, and such a figure would replace the card's floor
_REMARK = re.compile(r"table\.(notes?|comments?|remarks?|description|source|reference|url|link)(_\d+)?")
_SIZE = re.compile(r"table\.(message_|max_)?size_")  # such as "size (GB)"
_SPLIT_NUMBER = re.compile(r"\d{1,3},(\d{3}\b.*|\d+)")
_UNSPLIT = re.compile(r"[;,|\t]\s*\d+\s*[;,|\t].*\d")  # a row that has another delimiter
_PRECISION = re.compile(r"(fp|bf|tf)\d+|amp", re.IGNORECASE)
_BY_NAME = {str(probe): collective for probe, collective in BY_PROBE.items()}
_MOST = {"matrix_tflops": 1e5, "host_copy_gb_s": 1e4}  # ten times any card's, so the unit is wrong


@dataclass(frozen=True)
class Minimums:
    training: list[Result]
    bandwidths: list[Minimum] = field(default_factory=list)
    rates: list[RateMinimum] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # for Baseline.left_out
    order: Order = field(default_factory=Order)


def read(path: Path) -> Minimums:
    if not (sheet := _table(path)):  # a log or a record
        return Minimums([_usable(path, run) for run in detect.read(path)])
    _refuse_untested_columns(sheet)
    rows = [*sheet.rows, *(row for row in sheet.lone_rows if any(map(row.text, _FIGURES)) and _starts_a_number(row))]
    _refuse_misread_rows(sheet, rows)
    _refuse_terms_in_titles(rows)
    remarks = [row for row in (*sheet.lone_rows, *sheet.remarks) if not any(row is each for each in rows)]
    rows, remarks = ([row for row in own if not contract.is_only_an_order(row)] for own in (rows, remarks))
    training = [dataclasses.replace(row, titles=()) for row in rows if _is_for_training(row)]
    if training and not sheet.headings.keys() & headings.RATES:
        raise BadInput(f"{path}, line {training[0].line} has no usable figure. Fill it in, or delete that row.")
    _refuse_merged_cells(training)
    runs = table.runs_of(dataclasses.replace(sheet, rows=training, extra_columns=[])) if training else []
    return Minimums(
        [_usable(path, run.record(path.absolute(), {})) for run in runs],
        [_bandwidth(row) for row in rows if any(map(row.text, _OF_A_COLLECTIVE))],
        [_rate(row, column) for row in rows for column in _RATES if row.text(column)],
        [f"line {row.line} of {path.name}, which reads as a remark." for row in remarks if _has_a_digit(row)],
        contract.order_of(sheet),
    )


def _table(path: Path) -> Table | None:
    """None for any other file that `import` reads, and for one that it refuses with a better message."""
    surely = path.suffix.lower() in table.SUFFIXES
    try:
        sheet = contract.read_table(path)
    except BadInput:
        if surely:
            raise
        return None
    known = sheet.headings.keys() & contract.COLUMNS.keys()
    has_terms = known & {*_FIGURES, "collective", *contract.ORDER_COLUMNS} or known == {"device", "nodes"}
    return sheet if has_terms and (surely or len(known) > 1) else None


def _refuse_untested_columns(sheet: Table) -> None:
    of_each_table = (pair for row in (*sheet.rows, *sheet.lone_rows) for pair in row.headings.items())
    for name, heading in dict.fromkeys([*sheet.headings.items(), *of_each_table]):
        shown = f"{sheet.path.name} has a column {one_line(heading, 60)!r}"
        if _SIZE.match(name):
            raise BadInput(f"{shown}. A size needs its unit in the cell, such as 8G. Name the column size.")
        if name in ("busbw", *_RATES) and "Gb" in heading:
            raise BadInput(f"{shown}, in gigabits. Divide it by 8, and name it {name}.")
        is_other_mode = name == "phase" and any(not _is_phase(row.text(name)) for row in sheet.rows)
        if name in _UNTESTED or is_other_mode or (name in sheet.extra_columns and not _REMARK.fullmatch(name)):
            raise BadInput(
                f"{shown}, which `scalemark check` cannot test. Delete it, name it notes, or give it as KEY=VALUE. "
                f"The figures are images_per_second, tokens_per_s, busbw, {', '.join(_RATES)}. "
                f"An order, for `scalemark accept`, has device, nodes, {', '.join(contract.ORDER_COLUMNS)}."
            )


def _refuse_misread_rows(sheet: Table, rows: list[Row]) -> None:
    """`import` passes over totals and stray cells. Here any of them may be a requirement."""
    sheet.refuse_unread()
    for row in sheet.remarks:
        if any((row.text(name) or "")[:1].isdigit() for name in (*_FIGURES, *contract.ORDER_COLUMNS)):
            raise BadInput(f"{row.place} has a figure, but begins like a total or a comment. Reword it, or delete it.")
    for row in sheet.unheaded:
        raise BadInput(f"{row.place} has a value under no heading. Give that column a heading, such as notes.")
    for row in sheet.lone_rows:
        if any(_UNSPLIT.search(row.text(name) or "") for name in row.cells):
            raise BadInput(f"{row.place} is not split into cells. Separate them as the headings are.")
    for row in rows:
        for (name, cell), (following, rest) in itertools.pairwise(row.cells.items()):
            is_split = isinstance(cell, str) and _SPLIT_NUMBER.fullmatch(f"{cell},{rest}")
            if is_split and name in _FIGURES and _REMARK.fullmatch(following):
                raise row.error(name, f"may be part of {cell},{rest}. Write it with no comma, or reword the remark")


def _refuse_terms_in_titles(rows: list[Row]) -> None:
    """Only cells are tested, so a row under "A100" with no device would bind every card."""
    has_several = len({(row.sheet, row.titles) for row in rows}) > 1
    for row in rows:
        for word in re.findall(r"\w+", " ".join([row.sheet or "", *row.titles])):
            if _PRECISION.fullmatch(word) and any(map(row.text, (*headings.RATES, "matrix_tflops"))):
                column = "precision"
            elif has_several and re.fullmatch(r"[A-Za-z]+\d+\w?", word) and names.is_known_card(word):
                column = "device"
            else:
                continue
            if not row.text(column):
                raise BadInput(
                    f"{row.place} stands under a title that says {word}. Give it in a column named {column}."
                )


def _refuse_merged_cells(training: list[Row]) -> None:
    """A spreadsheet's merged cell is saved to CSV in its first row only. The rows below would get the default."""
    for above, row in itertools.pairwise(training):
        for name in ("model", "precision"):
            written = above.text(name)
            if written and written != "resnet50" and name in row.headings and not row.text(name):
                raise BadInput(
                    f"{row.place} has no {name}, so it may mean {one_line(written, 40)}, as above, or the default. "
                    "Fill it in, or for the default move that row to the top."
                )


def _has_a_digit(row: Row) -> bool:
    return any(re.search(r"\d", row.text(name) or "") for name in row.cells)


def _is_phase(written: str | None) -> bool:
    """A column named mode may hold something else, such as "eager"."""
    return not written or written.lower().startswith(("train", "infer"))


def _starts_a_number(row: Row) -> bool:
    return any((row.text(name) or "")[:1].isdigit() for name in row.cells)


def _is_for_training(row: Row) -> bool:
    """So is a row with no figure at all, or with settings that no other test uses. Both are then refused."""
    if len(rates := list(filter(row.text, headings.RATES))) > 1:
        raise row.error(rates[1], "is a second throughput in this row. Keep one")
    own = (name for name in contract.COLUMNS if name not in _OF_ANY_ROW)
    return any(map(row.text, own)) or not any(map(row.text, (*_OF_A_COLLECTIVE, *_RATES)))


def _usable(path: Path, run: Result) -> Result:
    if not run.valid:
        raise BadInput(
            f"{path.name} has no usable figure for {BaselinePoint([run], exact=True).name} "
            f"({tables.problem(run).rstrip('.')}). Fill it in, or delete that row."
        )
    if run.spec.get("gpus") == 1 and names.is_server(device := run.system.get("device") or ""):
        raise BadInput(
            f"{path.name} has a row for 1 {one_line(device, 40)}, which may be one server or one GPU. "
            "Name the card alone, and count its GPUs."
        )
    return run


def _bandwidth(row: Row) -> Minimum:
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
    if not 0 < (busbw := row.number("busbw") or 0) < 1e6:
        raise row.error("busbw", "cannot be a bandwidth. Give it in GB/s")
    size = parse_bytes(written) if (written := row.text("size")) else None
    if written and (not size or (written[-1].isdigit() and size < 2**20)):  # 16 is likelier 16G than 16 bytes
        raise row.error("size", "is not a size. Write it like 512M or 8G")
    return Minimum(collective, int(gpus), busbw, int(nodes) if nodes else None, row.text("device"), size)


def _rate(row: Row, column: str) -> RateMinimum:
    minimum = RateMinimum(_RATES[column], row.number(column) or 0, row.text("device"))
    may_be_cpu = "gb" in row.headings[column].lower() and (minimum.card or "cpu").lower().startswith("cpu")
    least = 0 if may_be_cpu else _LEAST.get(column, 0)
    if not least < minimum.figure < _MOST.get(column, 1e6):
        raise row.error(column, f"cannot be one GPU's rate. Give it in {minimum.unit}")
    if any(row.number(name, whole=True) not in (None, 1) for name in ("gpus", "nodes")):
        raise row.error(column, "is on a row for several GPUs. Give one GPU's rate, on a row whose gpus is 1 or empty")
    if minimum.test == "matrix" and names.precision(row.text("precision") or "bf16") not in ("fp16", "bf16"):
        raise row.error("precision", "cannot be tested: the matrix probe is dense and 16-bit. Give that rate")
    return minimum
