"""Decides whether each extra column of a table is a setting. docs/import.md gives users the same rule.

Dropping a setting pools unlike runs, which gives a wrong figure. Keeping a column that is not one only splits a group.
So a column is a setting unless it is plainly something else, and even then if unlike rows differ in nothing else.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from scalemark.importers import dates, numerals
from scalemark.importers.columns import Role, are_far_apart


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})(?![a-z])")


_LIMIT = _words("limit|cap")
_REPEAT = _words("run|rep|repeat|repetition|trial|attempt|seed")
_INDEX = _words("timestamp|date|datetime|started|id|index|job|unnamed|week|month|quarter|sprint|operator|tester|author")
_MEASUREMENT = _words(
    r"time|epoch|loss|lost|acc|accuracy|top\d?|speedup|efficiency|overhead|std|stdev|stddev|ci|latency|duration|elapsed"
    "|seconds|ms|price|cost|power|watts?|energy|joules?|peak|used|mem|util|utili[sz]ation|temp|temperature|(num)?params?"
    "|gmacs|macts|[gt]?flops?|[mh]fu|throughput"
)
_SETTING = _words(
    "workers?|threads?|streams?|prefetch|warmup|stage|level|lr|learning|decay|dropout|[tpced]p|version|ver|release"
    "|driver|cuda|cudnn|nccl|torch|pytorch|tensorflow|python|container|flags|args|options|config|rocm|ngc|tensorrt"
)
_SOURCE = _words("source|reference|citation")
TEXT = _words("notes?|comments?|remarks?|description|url|link|file|reason|error")
_COUNTER = re.compile(r"(?P<label>\D{0,20})(?P<number>\d{1,18})")
_REPEAT_LABEL = re.compile(r"(run|rep\w*?|trial|attempt|seed|[a-z])?\W*_?\d+", re.IGNORECASE)  # "run 2", but not bs64
_UNIT = re.compile(r"(?<=\d) ?(%|x|m?s|sec|min|W|[KMG]i?B)$")

Setups = list[list[int]]  # the positions of the rows that agree in every column so far


@dataclass(frozen=True)
class Column:
    """An extra column's cells in the rows that have a rate."""

    name: str
    cells: Sequence[str | None]

    @cached_property
    def values(self) -> set[str]:
        return {cell for cell in self.cells if cell is not None}

    @cached_property
    def numbers(self) -> set[float]:
        """Empty unless every value is a number, with or without a unit."""
        readings = [numerals.readings(_UNIT.sub("", numerals.without_spread(value))) for value in self.values]
        return {next(iter(each.values())) for each in readings} if all(readings) else set()

    @cached_property
    def counters(self) -> list[int]:
        """The number in each of "run 1", "run 2". Empty unless every cell is one label and a number."""
        matches = [match for cell in self.cells if (match := _COUNTER.fullmatch(cell or ""))]
        counts = len(matches) == len(self.cells) and len({match["label"] for match in matches}) == 1
        return [int(match["number"]) for match in matches] if counts else []

    @cached_property
    def marks_repeats(self) -> bool:
        """Whether rows that differ in it are one setup, measured again."""
        is_dates = bool(self.values) and all(map(dates.looks_like_one, self.values))
        is_numbered = _REPEAT.search(self.name) and self.counters and all(map(_REPEAT_LABEL.fullmatch, self.values))
        return is_dates or dates.is_heading(self.name) or bool(is_numbered)


def decide(known: Sequence[Hashable], rates: Sequence[float], columns: Sequence[Column]) -> dict[str, Role]:
    """known is each row's settings in the other columns. Takes time in proportion to the number of cells."""
    setups = coarsest = _split([list(range(len(known)))], known)
    roles = {}
    for column in sorted(columns, key=lambda column: min(column.counters, default=2) < 2):  # possible row counts last
        roles[column.name] = _apparent_role(column, any(_counts_rows(column, each) for each in (coarsest, setups)))
        if roles[column.name].is_setting:
            setups = _split(setups, column.cells)
    unexplained = setups  # rows that nothing shows to be repeats
    for column in columns:
        if roles[column.name] is Role.INDEX and column.marks_repeats:
            unexplained = _split(unexplained, column.cells)
    for column in sorted(columns, key=lambda column: (roles[column.name] is not Role.TEXT, len(column.values))):
        rivals = setups if _SOURCE.search(column.name) else unexplained  # two sources never repeat each other
        mixed = [rows for rows in rivals if len({column.cells[row] for row in rows}) > 1]
        unlike = [rows for rows in mixed if are_far_apart([rates[row] for row in rows])]
        if mixed and (roles[column.name] is Role.TEXT or 2 * len(unlike) >= len(mixed)):
            roles[column.name] = Role.SEPARATES
            setups, unexplained = _split(setups, column.cells), _split(unexplained, column.cells)
    return roles


def _apparent_role(column: Column, counts_rows: bool) -> Role:
    name, numbers = column.name, column.numbers
    is_power_limit = "power" in name and len(numbers) > 1 and all(watts % 25 == 0 for watts in numbers)
    if _LIMIT.search(name) or is_power_limit:
        return Role.SETTING
    if _MEASUREMENT.search(name) and (numbers or not column.values):
        return Role.OUTCOME
    if _SETTING.search(name):
        return Role.SETTING
    if _SOURCE.search(name) or TEXT.search(name):
        return Role.TEXT
    if column.marks_repeats or counts_rows:
        return Role.INDEX
    if _INDEX.search(name) or _REPEAT.search(name):  # a run may be called a1f9, or "tuned"
        return Role.INDEX if all(re.search(r"\d", value) for value in column.values) else Role.TEXT
    is_fractional = any(not number.is_integer() for number in numbers) or any("%" in each for each in column.values)
    return Role.OUTCOME if is_fractional and len(numbers) > max(1, len(column.cells) / 2) else Role.SETTING


def _counts_rows(column: Column, setups: Setups) -> bool:
    """Whether it goes 1, 2, 3 or 0, 1, 2, through the file or through each setup."""
    counters = column.counters
    if len(set(counters)) < 3 or (first := min(counters)) > 1:
        return False
    runs = ([counters], [[counters[row] for row in rows] for rows in setups])
    return any(all(sorted(each) == list(range(first, first + len(each))) for each in parts) for parts in runs)


def _split(setups: Setups, values: Sequence[Hashable]) -> Setups:
    parts = defaultdict(list)
    for number, rows in enumerate(setups):
        for row in rows:
            parts[number, values[row]].append(row)
    return list(parts.values())
