"""Finds the titles that stand above the tables of a file, and reads what such text says."""

import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache

from scalemark import names
from scalemark.importers.grids import Line

_MARKDOWN_HEADING = re.compile(r"(#{1,6}) (.+)")
_PER_GPU = re.compile(r"(\bper[- ]|/ ?|\b(for|of) (each|one|a single) )(gpu|card|device|accelerator)\b", re.I)
_NOT_THE_FIGURE = re.compile(r"batch|\b[gm]?bs\b|mem|ram\b|[gt]i?b\b|worker|thread|core|cpu|\bnic|flop|watt", re.I)
_SCALED = re.compile(r"\bin (thousands|millions|cents)\b|\((thousands|'?000s?)\)|[x\xd7] ?1,?000\b", re.I)
_PHASES = {"training": "train", "train": "train", "inference": "infer"}
_FILLER = {"results", "benchmark", "benchmarks", "performance", "throughput", "system", "on"}


@dataclass(frozen=True)
class Titles:
    by_line: dict[int, tuple[str, ...]] = field(default_factory=dict)  # for each row of a table, outermost first
    between: set[int] = field(default_factory=set)  # the lines of text that lead up to a table


def says_per_gpu(text: str) -> bool:
    """Whether the text says "per GPU" of the figures, and not of the batch or the memory."""
    clauses = re.split(r"[,;.]\s", text[:2000]) if _PER_GPU.search(text) else []
    return any(_PER_GPU.search(clause) and not _NOT_THE_FIGURE.search(clause) for clause in clauses)


def says_scaled(text: str) -> bool:
    return _SCALED.search(text) is not None


@lru_cache(256)
def settings(title: str) -> dict[str, str]:
    """The settings in a title such as "H100 BF16 inference". One with other words gives none: "Speedup over V100"."""
    found, rest = defaultdict(set), []
    for word in re.findall(r"\w+", title[:200]):
        if names.is_precision(word):
            found["precision"].add(names.precision(word))
        elif word.lower() in _PHASES:
            found["phase"].add(_PHASES[word.lower()])
        elif word.lower() not in _FILLER:
            rest.append(word)
    if rest:
        chips = [word for word in names.chip(" ".join(rest)) if re.search(r"\d", word)]
        if len(chips) != 1 or not names.is_known_card(" ".join(rest)) or re.fullmatch(r"20\d\d|\d+00", rest[0]):
            return {}
        found["device"].add(" ".join(rest))
    return {key: values.pop() for key, values in found.items() if len(values) == 1}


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
