"""Reads the raw cells of a CSV file or an xlsx workbook."""

import csv
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scalemark.errors import BadInput, one_line
from scalemark.importers import numerals, text

Cell = str | float  # a float is a workbook's numeric cell, which does not depend on the locale
Line = tuple[int, list[Cell]]  # with its line number

ROW_LIMIT = 100_000
COLUMN_LIMIT = 2_000
_CELL_LIMIT = 3_000_000
_END = "\x03end"  # appended as a last row: if it goes missing, a quotation mark was not closed
_NO_RESULT = re.compile(rb"</f>(?!<v>[^<])")  # programs that write a workbook do not calculate its formulas
_LOCALE = re.compile(r"\[\$([^\]-]*)[^\]]*\]")  # in a number format: [$€-407] is a euro, and [$-409] no currency
# Drops invisible characters and maps full-width ones to ASCII. NFKC would also turn 10² into 102.
_TO_ASCII = dict.fromkeys([0x200B, 0xFEFF]) | {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return path.suffix.lower() == ".xlsx"


def previews(path: Path, rows: int) -> dict[str, list[Line]]:
    """The first rows, split by each delimiter that the file might use."""
    start = text.head(path, text.MB)
    declared = re.match(r'"?sep=([^"\n])', start, re.IGNORECASE)  # Excel's first line
    by_delimiter: dict[str, list[Line]] = {}
    for delimiter in declared[1] if declared else ",;\t|":
        try:
            by_delimiter[delimiter] = list(itertools.islice(_split(start, delimiter), rows))
        except (csv.Error, ValueError):
            by_delimiter[delimiter] = []
    return by_delimiter


def delimited(path: Path, delimiter: str) -> list[Line]:
    try:
        lines = list(itertools.islice(_split(f"{text.whole(path)}\n{_END}", delimiter), ROW_LIMIT + 2))
    except csv.Error as error:
        raise BadInput(f"{path} is not valid CSV ({error}). Look for a quotation mark that is not closed.") from None
    if len(lines) > ROW_LIMIT + 1:
        raise BadInput(f"{path} is over the limit of {ROW_LIMIT:,} rows. Split it.")
    if lines[-1][1] != [_END]:
        raise BadInput(f"{path}, line {lines[-1][0]}: a quotation mark is never closed. Close or remove it.")
    return lines[:-1]


def workbook(path: Path) -> tuple[dict[str, list[Line]], dict[str, set[int]]]:
    """The lines of each visible sheet, and the numbers of those that are hidden, by the sheet's name."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            text.check_size(path, sum(part.file_size for part in archive.infolist()), text.WHOLE_LIMIT)
            parts = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
            is_uncalculated = any(map(_NO_RESULT.search, parts))
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, data_only=True, keep_links=False)
            if is_uncalculated:
                _show_formulas(book, openpyxl.load_workbook(file, keep_links=False))
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        hidden = {sheet.title: {line for line, row in sheet.row_dimensions.items() if row.hidden} for sheet in sheets}
        return {sheet.title: _sheet(path, sheet) for sheet in sheets}, hidden
    except BadInput:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile and its XML parser raise
        raise BadInput(f"{path} is a damaged workbook ({one_line(error, 80)}). Save it again, or as CSV.") from None


def _split(content: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for row in reader:
        cells: list[Cell] = [cell and _tidy(cell) for cell in row]
        if any(cells):
            yield number, cells
        number = reader.line_num + 1


def _show_formulas(book: Any, formulas: Any) -> None:
    """A formula with no saved result becomes its text, so that it is not taken for an empty cell."""
    for sheet in formulas.worksheets:
        if sheet.max_row * sheet.max_column <= _CELL_LIMIT:
            for cell in itertools.chain.from_iterable(sheet.iter_rows()):
                result = book[sheet.title].cell(cell.row, cell.column)
                if cell.data_type == "f" and result.value is None and result.data_type == "n":
                    result.value = cell.value if isinstance(cell.value, str) else "="


def _show_currencies(sheet: Any) -> None:
    """A cell's currency is in its format. In a column that mixes them, each becomes part of the cell's text."""
    for column in sheet.iter_cols():
        signs = {cell: _currency(cell.number_format) for cell in column if isinstance(cell.value, (int, float))}
        if len(set(signs.values()) - {None}) > 1:
            for cell in filter(signs.get, signs):
                cell.value = f"{signs[cell]}{cell.value:.6f}"


@functools.lru_cache
def _currency(number_format: str) -> str | None:
    return numerals.currency_in(_LOCALE.sub(r" \1 ", number_format))


def _sheet(path: Path, sheet: Any) -> list[Line]:
    if sheet.max_row * sheet.max_column > _CELL_LIMIT:
        raise BadInput(f"{path}: the sheet {sheet.title!r} is over the limit of {_CELL_LIMIT:,} cells. Save it as CSV.")
    _show_currencies(sheet)
    rows = [[_cell(value) for value in row] for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)]
    for merged in sheet.merged_cells.ranges:  # a name merged down several rows belongs to each
        column = merged.min_col - 1
        for row in rows[merged.min_row : merged.max_row]:
            if any(cell != "" for cell in row):
                row[column] = rows[merged.min_row - 1][column]
    return [(number, row) for number, row in enumerate(rows, 1) if any(cell != "" for cell in row)]


def _cell(value: object) -> Cell:
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else _tidy(str(value))


def _tidy(cell: str) -> str:
    return " ".join(text.INVISIBLE.sub("", cell).translate(_TO_ASCII).split())
