"""Finds the titles that stand above the tables of a file."""

import re
from collections.abc import Container
from dataclasses import dataclass, field

from scalemark.importers.grids import Line

_MARKDOWN_HEADING = re.compile(r"(#{1,6}) (.+)")


@dataclass(frozen=True)
class Titles:
    by_line: dict[int, tuple[str, ...]] = field(default_factory=dict)  # for each row of a table, outermost first
    between: set[int] = field(default_factory=set)  # the lines of text that lead up to a table


def find(lines: list[Line], headers: Container[int]) -> Titles:
    """A table's titles are its Markdown headings, or else the line of one cell above it.

    If its first row has one cell, every such row is also the title of the rows below it."""
    titles = Titles()
    pending: dict[int, str] = {}
    outline: dict[int, str] = {}  # by level
    of_table: tuple[str, ...] = ()
    current = of_table
    is_first_row = has_sections = False
    for number, cells in lines:
        filled = [str(cell) for cell in cells if cell != ""]
        if number in headers:
            marked = [match for line in pending.values() if (match := _MARKDOWN_HEADING.fullmatch(line))]
            for match in marked:
                outline = {level: title for level, title in outline.items() if level < len(match[1])}
                outline[len(match[1])] = match[2]
            current = of_table = (*outline.values(), *([] if marked else list(pending.values())[-1:]))
            titles.between.update(pending)
            pending, is_first_row = {}, True
        elif len(filled) == 1:
            pending[number] = filled[0]
        else:
            has_sections = bool(pending) if is_first_row else has_sections
            if has_sections and pending:
                current = (*of_table, pending[max(pending)])
            pending, is_first_row = {}, False
        titles.by_line[number] = current
    return titles
