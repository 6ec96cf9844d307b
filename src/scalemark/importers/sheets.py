"""Finds the tables in a CSV file or a workbook, and matches their headings to our column names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, zip_longest
from pathlib import Path

from scalemark.errors import BadInput
from scalemark.importers import grids, numerals, text, titles
from scalemark.importers.grids import Cell, Line
from scalemark.importers.rows import Row, Table, place_in, without_markup

_Columns = dict[str, int]  # from our name for a column to its index
_Spellings = dict[str, dict[str, int]]  # for each column, its folded headings and their order of preference

HEADER_WITHIN = 50  # rows
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum|average|mean", re.IGNORECASE)
# The end of a heading such as "Images/s (mean ± std)".
_STATISTIC = re.compile(r"[(\[, ] ?(mean|avg|average|median)? ?((±|\+/?-) ?[\w%. ]{1,12})?[)\]]?$", re.IGNORECASE)
_VALUE = re.compile(r"\W{0,3}[A-Z]{0,3} ?\$?\d")  # a figure, a price or a card. A row with none is a footnote.


@dataclass(frozen=True, eq=False)
class _Block:
    """One table of a file."""

    matched: _Columns
    lines: list[Line]  # the row of headings comes first


def read_table(
    path: Path,
    columns: dict[str, tuple[str, ...]],
    required: Sequence[str],
    figures: Sequence[str] = (),
    *,
    every_table: bool = False,
) -> Table:
    """columns maps each name to its synonyms. If a file has several of them, the earliest listed is used.

    figures are the columns whose heading may end in a statistic, such as "(mean ± std)". Each table in the file
    is read by its own headings. One with none of the figures is skipped, unless every_table is set.
    """
    spellings = {name: _ranked((name, *synonyms)) for name, synonyms in columns.items()}
    with text.readable(path):
        is_workbook = grids.is_workbook(path)
        # The candidates are a workbook's sheets, or a text file as split by each delimiter.
        candidates, hidden = grids.workbook(path) if is_workbook else (grids.previews(path, HEADER_WITHIN), {})
        headers = {key: _find_header(lines, spellings, required, figures) for key, lines in candidates.items()}
        ranks = {key: _rank(matched, required) for key, (_, matched) in headers.items()}
        best = max(ranks, key=ranks.__getitem__, default="")
        matched = headers[best][1] if headers else {}
        _check_width(path, candidates.values() if is_workbook or not matched else [candidates[best]])
        if missing := next((name for name in required if name not in matched), None):
            synonyms = ", ".join([word for word in columns[missing] if word != missing][:3])
            heading = f"{missing} (or {synonyms})" if synonyms else missing
            advice = f"It needs a row of headings with {', '.join(required)}."
            raise BadInput(f"{path} has no column named {heading}. {advice}")
        table = Table(path, delimiter=None if is_workbook else best)
        # Read every sheet that has the required columns and two known ones, or one if no sheet has more.
        sheets = [key for key in headers if ranks[key] >= (True, min(2, len(matched)))] if is_workbook else [best]
        for key in candidates if is_workbook else sheets:
            if matched and key in sheets:
                lines = candidates[key] if is_workbook else grids.delimited(path, key)
                blocks = _blocks(lines, headers[key][0], spellings, figures)
                wanted = () if every_table else figures
                sheet = key if len(sheets) > 1 else None
                _add_blocks(table, blocks, spellings, required, wanted, sheet)
                table.hidden |= {place_in(path, sheet, number) for number in hidden.get(key, ())}
            elif line := _first_labelled_value(candidates[key][:HEADER_WITHIN], spellings):
                table.unread.append(place_in(path, key if is_workbook else None, line))
            elif is_workbook:
                table.prose += [_joined(cells) for _, cells in candidates[key][:HEADER_WITHIN]]
    return table


def folded(heading: Cell) -> str:
    """Drops case, accents and punctuation. "#GPU" and "GPU #" get "num", to tell a count from a name."""
    letters = unicodedata.normalize("NFKD", str(heading).casefold())
    return re.sub(r"[\W_]", "", re.sub(r"^#\s?(?=gpu\b|of )|(?<=gpu)\s?#$", "num", letters))


@cache
def _ranked(synonyms: tuple[str, ...]) -> dict[str, int]:
    return {word: rank for rank, word in enumerate(dict.fromkeys(map(folded, synonyms)))}


def _is_heading(cell: Cell, spellings: _Spellings) -> bool:
    word = folded(cell)
    return any(word in words for words in spellings.values())


def _check_width(path: Path, candidates: Iterable[list[Line]]) -> None:
    for lines in candidates:
        for number, cells in lines[:HEADER_WITHIN]:
            if any(cell != "" for cell in cells[grids.COLUMN_LIMIT :]):
                raise BadInput(
                    f"{path}, line {number} is over the limit of {grids.COLUMN_LIMIT:,} columns. "
                    "Delete those that are not results or settings."
                )


def _find_header(
    lines: list[Line], spellings: _Spellings, required: Sequence[str], figures: Sequence[str]
) -> tuple[int, _Columns]:
    """The position of the likeliest row of headings, and the column of each name in it."""
    rows = enumerate(_matched(cells, spellings, figures) for _, cells in lines[:HEADER_WITHIN])
    return max(rows, key=lambda row: _rank(row[1], required), default=(0, {}))


def _matched(cells: list[Cell], spellings: _Spellings, figures: Sequence[str]) -> _Columns:
    words = {folded(cell): column for column, cell in enumerate(cells[: grids.COLUMN_LIMIT]) if cell}
    matched = {}
    for name, synonyms in spellings.items():
        if word := min((word for word in words if word in synonyms), key=synonyms.__getitem__, default=None):
            matched[name] = words.pop(word)
    if not any(name in matched for name in figures):
        bare = {folded(_STATISTIC.sub("", str(cells[column])[:200])): column for column in words.values()}
        matched |= {name: bare[word] for name in figures for word in spellings[name] if word in bare}
    return matched


def _blocks(lines: list[Line], position: int, spellings: _Spellings, figures: Sequence[str]) -> list[_Block]:
    """The lines above the first table, then each table. position is the index of a known row of headings."""
    main_number, main = lines[position][0], [folded(cell) for cell in lines[position][1]]
    blocks = [_Block({}, [])]
    for (before, above), (number, cells), (_, below) in zip(
        [(-1, []), *lines], lines, [*lines[1:], (0, [])], strict=False
    ):
        if _is_ruler(cells):
            continue
        is_header = all(folded(cell) == word for cell, word in zip_longest(cells, main, fillvalue=""))
        is_units = blocks[-1].matched and len(blocks[-1].lines) == 1
        if not is_header and not is_units and _filled(cells) > 1 and not any(map(_is_number, cells)):
            is_markdown = _filled(below) > 1 and _is_ruler(below) and (before < number - 1 or _filled(above) == 1)
            is_header = is_markdown or sum(_is_heading(cell, spellings) for cell in cells) > 1
            is_header &= is_markdown or number > main_number or any(map(_is_number, below))
        if is_header:
            blocks.append(_Block(_matched(cells, spellings, figures), []))
        blocks[-1].lines.append((number, cells))
    return blocks


def _joined(cells: list[Cell]) -> str:
    return ", ".join(str(cell) for cell in cells if cell != "")


def _is_ruler(cells: list[Cell]) -> bool:
    """Whether it is only punctuation, as Markdown's |---|---| is."""
    return not any(map(folded, cells))


def _is_number(cell: Cell) -> bool:
    return isinstance(cell, float) or bool(numerals.readings(cell))


def _filled(cells: list[Cell]) -> int:
    return len(cells) - cells.count("")


def _first_labelled_value(lines: list[Line], spellings: _Spellings) -> int | None:
    """The first line with a known heading that has a value to its right or below it."""
    lines = [line for line in lines if not _is_ruler(line[1])]
    for (number, cells), (_, below) in pairwise([*lines, (0, [])]):
        for column, cell in enumerate(cells[: grids.COLUMN_LIMIT]):
            neighbours = [*cells[column + 1 : column + 2], *below[column : column + 1]]
            if _is_heading(cell, spellings) and any(re.search(r"\d", str(each)) for each in neighbours):
                return number
    return None


def _rank(matched: _Columns, required: Sequence[str]) -> tuple[bool, int]:
    return all(name in matched for name in required), len(matched)


def _add_blocks(
    table: Table,
    blocks: list[_Block],
    spellings: _Spellings,
    required: Sequence[str],
    figures: Sequence[str],
    sheet: str | None,
) -> None:
    preamble, *found = blocks
    if line := _first_labelled_value(preamble.lines, spellings):
        table.unread.append(place_in(table.path, sheet, line))
    table.prose += [_joined(cells) for _, cells in preamble.lines]
    above = titles.find([line for block in blocks for line in block.lines], {block.lines[0][0] for block in found})
    usable = [block for block in found if block.matched and block.matched.keys() >= set(required)]
    wanted = {block for block in usable if block.matched.keys() & set(figures)} or set(usable)
    for block in found:
        if block in wanted:
            _add_rows(table, block, above, sheet)
        else:
            table.unread.append(place_in(table.path, sheet, block.lines[0][0]))


def _add_rows(table: Table, block: _Block, above: titles.Titles, sheet: str | None) -> None:
    matched, (header_line, header) = block.matched, block.lines[0]
    folded_header = [folded(cell) for cell in header]
    names = {column: name for name, column in matched.items()}
    extras: dict[str, None] = {}  # an ordered set
    for column, heading in enumerate(header):
        if column in names:
            if folded_header.count(folded_header[column]) > 1:
                raise BadInput(
                    f"{place_in(table.path, sheet, header_line)}: two columns are named {heading!r}. Rename one."
                )
        elif folded_header[column]:
            name = "table." + "_".join(re.findall(r"[^\W_]+", str(heading).casefold()))[:60]
            names[column] = f"{name}_{column + 1}" if name in extras else name
            extras[names[column]] = None
    table.extra_columns = list(dict.fromkeys([*table.extra_columns, *extras]))
    headings = {name: str(header[column]) for column, name in names.items()}
    table.headings |= headings
    width = max(names) + 1

    for number, cells in block.lines[1:]:
        filled = [str(cell) for cell in cells if cell != ""]
        is_remark = filled[0].startswith("# ") or _TOTALS.fullmatch(without_markup(filled[0]))
        by_name = {name: cells[column] for column, name in sorted(names.items()) if column < len(cells)}
        has_unheaded = any(cell != "" for column, cell in enumerate(cells) if column not in names)
        row = Row(table, number, by_name, sheet, above.by_line[number], header_line, headings, has_unheaded)
        if is_remark or len(filled) == 1 or not any(map(_VALUE.match, filled)):
            table.prose.append(_joined(cells))
        if is_remark:
            table.remarks.append(row)
            continue
        is_lone = len(filled) == 1 and (len(names) > 2 or number in above.between)
        if not is_lone and any(cell != "" for cell in cells[width:]):
            raise BadInput(
                f"{place_in(table.path, sheet, number)} has more cells than there are headings. "
                "Give each column a heading, and put quotes around a value with a comma, such as 1,234."
            )
        if has_unheaded and number not in above.between:
            table.unheaded.append(row)
        if any(map(row.text, matched)):  # otherwise it is a row of units, or a remark that runs on
            (table.lone_rows if is_lone else table.rows).append(row)
