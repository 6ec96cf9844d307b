"""A table that sheets.py has read. Its rows give their cells by column name, as text or numbers."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from scalemark.errors import BadInput, one_line
from scalemark.importers import numerals
from scalemark.importers.grids import Cell

_MISSING = re.compile(r"[-\u2013\u2014?]*|#?n/?a|n\.a\.|nan|null|unknown", re.IGNORECASE)
_TWO_FIGURES = re.compile(r"[\d.,]+ ?(\([\d.,]+\)|/ ?[\d.,]+)")
_MARKUP = re.compile(r"(\*\*?|__|`)([^*`]{1,200})\1|\[([^\]]{1,200})\]\(\S+\)")
_VERSIONS = re.compile(r"ver|cuda|cudnn|nccl|driver|torch|tensorflow|python|container|release|date|software|framework")


@dataclass
class Table:
    path: Path
    rows: list[Row] = field(default_factory=list)
    delimiter: str | None = None  # None for a workbook
    headings: dict[str, str] = field(default_factory=dict)  # from our name for a column to the file's
    extra_columns: list[str] = field(default_factory=list)  # table.NAME for each column that was not asked for
    lone_rows: list[Row] = field(default_factory=list)  # of one cell, which is usually a remark. They are not in rows.
    remarks: list[Row] = field(default_factory=list)  # totals and comments, which are not in rows either
    unheaded: list[Row] = field(default_factory=list)  # the rows that have a value under no heading
    unread: list[str] = field(default_factory=list)  # the places of data outside the tables that were read
    hidden: set[str] = field(default_factory=set)  # the places of a workbook's hidden rows, which are in rows too
    prose: list[str] = field(default_factory=list)  # titles, footnotes, and the text of other sheets

    def decimal_mark(self, name: str) -> str | None:
        """The mark in this column's unambiguous numbers, or else the one that all other columns agree on."""
        marks = self._marks[name] or self._usual_marks
        return next(iter(marks)) if len(marks) == 1 else None

    def refuse_unread(self) -> None:
        """For a file that decides money or a verdict, in which any value may matter."""
        for place in self.unread:
            raise BadInput(
                f"{place} is outside the table, and would be ignored. Make it one table, or delete that part."
            )

    @cached_property
    def _marks(self) -> dict[str, set[str]]:
        """The decimal marks seen in each column."""
        marks = {}
        for column in self.headings:
            cells = {cell for row in self.rows if isinstance(cell := row.cells.get(column), str)}
            readings = map(_readings, cells)
            marks[column] = {mark for each in readings if len(each) == 1 for mark in each}
        return marks

    @cached_property
    def _usual_marks(self) -> set[str]:
        """Versions and dates are no evidence: CUDA 12.4 has a point in every locale."""
        return {mark for column, marks in self._marks.items() if not _VERSIONS.search(column) for mark in marks}


@dataclass(frozen=True)
class Row:
    table: Table = field(repr=False, compare=False)
    line: int
    cells: dict[str, Cell]
    sheet: str | None = None  # set only if several sheets hold a table
    titles: tuple[str, ...] = ()  # the headings above its table, outermost first
    header_line: int = 0  # rows of one sheet that differ in this are from different tables
    headings: dict[str, str] = field(default_factory=dict, repr=False)  # of its own table
    has_unheaded: bool = False  # whether it has a value under no heading

    def text(self, name: str) -> str | None:
        cell = self.cells.get(name, "")
        written = cell if isinstance(cell, str) else f"{cell:.15g}"
        return None if _MISSING.fullmatch(written) else written

    def number(self, name: str, *, whole: bool = False) -> float | None:
        """whole means that the column holds counts, so that 1,024 is not ambiguous."""
        if (written := self.text(name)) is None:
            return None
        if isinstance(cell := self.cells[name], float):
            return cell
        readings = _readings(written)
        if not readings:
            if _TWO_FIGURES.fullmatch(written):
                raise self.error(name, "holds two figures. Keep one, or give each a row and a column that says which")
            raise self.error(name, "is not a number. Convert it to its heading's unit, and write only the number")
        low, high = min(readings.values(), key=abs), max(readings.values(), key=abs)
        if low == high or (whole and not low.is_integer()):
            return high
        if mark := self.table.decimal_mark(name):
            return readings[mark]
        advice = f"Write {high:.0f}, or {low:.4f} with four decimals"
        if "," in written:
            advice = f"Write {high:,.1f} or {f'{low:.4f}'.replace('.', ',')}, which settles its whole column"
        raise self.error(name, f"could be {high:.0f} or {low:g}. {advice}")

    @property
    def place(self) -> str:
        return place_in(self.table.path, self.sheet, self.line)

    def error(self, name: str, problem: str) -> BadInput:
        return BadInput(f"{self.place}: {self.headings.get(name, name)} {one_line(self.text(name), 60)!r} {problem}.")


def without_markup(cell: str) -> str:
    """Without Markdown's bold, italics, code marks or link around the whole cell."""
    return match[2] or match[3] if (match := _MARKUP.fullmatch(cell)) else cell


def _readings(cell: str) -> dict[str, float]:
    return numerals.readings(numerals.without_spread(without_markup(cell)))


def place_in(path: Path, sheet: str | None, line: int) -> str:
    return f"{path}{f', sheet {sheet!r}' if sheet else ''}, line {line}"
