"""Reads the rows of an nccl-tests table by its header, since options and rccl-tests add and remove columns."""

import functools
import re

from scalemark.importers.logs import FLOAT
from scalemark.importers.nccl_output import Half, Row, number

# Searched for, not matched, so that any prefix may come before a row.
ROW_START = re.compile(r"(?<![\w.])(\d{1,15})\s+\d{1,15}\s+([a-z]\w*)")
COMMA = re.compile(rf"{ROW_START.pattern}(?:\s+[a-z]+)?\s[-\d.\s]*\d,\d")
_FIGURE = rf"{FLOAT}|-?nan|inf"
CELL = re.compile(rf"\s*(?:{_FIGURE}|N/A)(?!\S)")
# A bare 0 is never a time. It is the root, in a row that has lost a column.
_HALF = {"time": rf"(?!0\s)(?:{_FIGURE})", "algbw": _FIGURE, "busbw": _FIGURE, "#wrong": f"{FLOAT}|N/A"}
_TIMESTAMP = r"(?:\s+\d{4}-\d\d-\d\d[ T][\d:]+)?"


class Layout:
    def __init__(self, headings: tuple[str, ...]) -> None:
        """headings: those after `type`. With none, rows are taken to have the usual columns."""
        root = r"\s+(-?\d{1,7})" if "root" in headings else "()" if headings else r"(?:\s+(-1|\d{1,7}))?"
        pattern = rf"{ROW_START.pattern}(?:\s+([a-z]+))?{root}"  # older logs leave redop blank
        halves: list[dict[str, int]] = []  # where each heading is among the match's groups
        group = 4
        for heading in headings or [*_HALF, *_HALF]:
            name = "time" if heading == "cputime" else heading
            if name == "time":
                halves.append({})
            if halves and name in _HALF:
                halves[-1][name], group = group, group + 1
                pattern += rf"\s+({_HALF[name]})"
            elif name not in ("redop", "root", "timestamp"):
                # Among these is `error` of older logs: the largest rounding error, which the closing line judges.
                # rccl-tests prints no space before an algorithm's name that fills its column.
                pattern += r"(?:\s+|(?=[A-Z]))\S+" if name == "algo" else r"\s+\S+"
        self._pattern = re.compile(rf"{pattern}{_TIMESTAMP}\s*$")
        self._halves = [
            (half["time"], half["algbw"], half["busbw"], half.get("#wrong"))
            for half in halves
            if "algbw" in half and "busbw" in half
        ]

    def row(self, line: str) -> Row | None:
        if not self._halves or not (match := self._pattern.search(line)):
            return None
        cells = match.groups()
        halves = [
            Half(
                number(cells[time]),
                number(cells[algbw]),
                number(cells[busbw]),
                None if wrong is None or cells[wrong] == "N/A" else number(cells[wrong]),
            )
            for time, algbw, busbw, wrong in self._halves
        ]
        return Row(int(cells[0]), cells[1], cells[2], int(cells[3]) if cells[3] else None, halves)


layout = functools.lru_cache(maxsize=32)(Layout)
