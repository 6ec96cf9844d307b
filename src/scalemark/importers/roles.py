"""Decides whether each extra column of a table is a setting, from what its values do.

Dropping a setting pools unlike runs, which gives a wrong figure. Keeping a column that is not one only splits a group.
So a column is dropped only on evidence, from its values or from a known word in its heading.
"""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from scalemark.importers.columns import Role

_UNLIKE = 1.05  # rates further apart than this are unlikely to be repeats
_FAR_APART = 1.15
_NOT_NOISE = 1.3
_Level = TypeVar("_Level")


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})(?![a-z])")


# Values cannot tell seeds 1, 2, 4 from workers 1, 2, 4, or a loss of 12.1 from CUDA 12.1.
_LIMIT_HEADING = _words("limit|cap")
_SETTING_HEADING = _words(
    "workers?|threads?|streams?|prefetch|warmup|stage|level|version|ver|release|driver|cuda|cudnn|nccl"
    "|torch|pytorch|tensorflow|python|container|flags|args|options|config|rocm|ngc|tensorrt|processor"
    "|cpu(?=$|.model|.name|.type)|data.?(dir|path|root)"
)
_INDEX_HEADING = _words("timestamp|date|datetime|started|run|rep|repeat|repetition|trial|attempt|id|index|seed")
_TEXT_HEADING = _words("notes?|comments?|remarks?|description|source|url|link|reference|reason|error")
_OUTCOME_HEADING = _words(
    r"time|loss|acc|accuracy|top\d?|speedup|efficiency|overhead|std|stdev|stddev|ci|latency|duration|elapsed|seconds|ms"
    "|price|cost|power|watts?|energy|joules?|peak|used|util|utili[sz]ation|temp|temperature|params?|gmacs|macts|[gt]?flops"
)
_COUNTER = re.compile(r"(?P<label>\D{0,20})(?P<number>\d{1,18})")
_STAMP = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?:\d\d)(?![\w.]*[a-z]).*"
)
_PROSE = re.compile(r"(\S+ ){3}|.{41}|.*://|.*/.*/|.*\.(log|txt|out|json|csv)$")  # four words, a link or a file


@dataclass(frozen=True)
class Figure:
    """A row that has a rate."""

    setup: Hashable  # its settings in the columns that scalemark knows
    rate: float
    gpus: int
    batch: float


@dataclass(frozen=True)
class Column:
    """An extra column's cells, one for each Figure."""

    name: str
    cells: Sequence[str | None]
    numbers: Sequence[float | None]
    unrated_cells: Sequence[str] = ()  # those of rows with no rate

    @cached_property
    def values(self) -> set[str]:
        return {cell for cell in self.cells if cell is not None} or set(self.unrated_cells)

    @cached_property
    def numeric_values(self) -> set[float]:
        """Empty unless every value is a number."""
        pairs = [number for cell, number in zip(self.cells, self.numbers, strict=True) if cell is not None]
        return set() if None in pairs else {number for number in pairs if number is not None}

    @cached_property
    def counters(self) -> list[int]:
        """The number in each of "run 1", "run 2". Empty unless every cell is one label and a number."""
        matches = [match for cell in self.cells if (match := _COUNTER.fullmatch(cell or ""))]
        counts = len(matches) == len(self.cells) and len({match["label"] for match in matches}) == 1
        return [int(match["number"]) for match in matches] if counts else []

    @property
    def has_few_values(self) -> bool:
        return len(self.values) <= max(3, len(self.cells) // 2)

    @property
    def is_dates(self) -> bool:
        return all(map(_STAMP.fullmatch, self.values))

    @property
    def is_round(self) -> bool:
        return bool(self.numeric_values) and all(map(_is_round, self.numeric_values))


Setups = list[list[int]]  # the positions of the rows that are repeats of each other, so far


def decide(figures: Sequence[Figure], columns: Sequence[Column]) -> dict[str, Role]:
    """Takes time in proportion to the number of cells."""
    setups = _split([list(range(len(figures)))], [figure.setup for figure in figures])
    roles = {column.name: _apparent_role(column, figures, setups) for column in columns}
    for column in columns:
        if roles[column.name].is_setting:
            setups = _split(setups, column.cells)
    # Then keep any other column without which unlike rows would be pooled.
    for column in sorted(columns, key=lambda column: (len(column.values), not column.is_round)):
        if not roles[column.name].is_setting and _separates(column, roles[column.name], figures, setups):
            roles[column.name] = Role.SEPARATES
            setups = _split(setups, column.cells)
    return roles


def _apparent_role(column: Column, figures: Sequence[Figure], setups: Setups) -> Role:
    name, values = column.name, column.values
    also_names_other = _INDEX_HEADING.search(name) or _OUTCOME_HEADING.search(name)  # as cuda_time_ms does
    if _LIMIT_HEADING.search(name) or (_SETTING_HEADING.search(name) and not also_names_other):
        return Role.SETTING
    if _INDEX_HEADING.search(name) or _counts_rows(column, setups) or column.is_dates:
        return Role.INDEX
    if len(column.numeric_values) > 1 and _follows_rate(column, figures):
        return Role.FOLLOWS_RATE
    if _OUTCOME_HEADING.search(name):
        return Role.OUTCOME
    if len(column.numeric_values) > 1 and not column.is_round:
        return Role.OUTCOME
    if _TEXT_HEADING.search(name) or 2 * sum(bool(_PROSE.match(value)) for value in values) >= len(values):
        return Role.TEXT
    return Role.SETTING


def _separates(column: Column, role: Role, figures: Sequence[Figure], setups: Setups) -> bool:
    """Whether rows that differ in this column alone are better taken for unlike runs than for repeats."""
    mixed = [rows for rows in setups if len({column.cells[row] for row in rows}) > 1]
    if not mixed or column.is_dates:
        return False
    # A column is a setting, whatever its heading, if its values recur in every setup and consistently change the rate.
    recurs = len(mixed) > 1 and len({frozenset(column.cells[row] for row in rows) for rows in mixed}) == 1
    effect = _spread(_mean_relative_rates(column.cells, figures, mixed).values()) if recurs else 1
    if effect > (_NOT_NOISE if role is Role.INDEX else _UNLIKE):
        return True
    if role is Role.INDEX and (column.counters or column.numeric_values):
        is_row_number = len(setups) > 1 and len(column.values) == len(column.cells)
        could_be_setting = not is_row_number and not _INDEX_HEADING.search(column.name)
        return could_be_setting and _rate_depends_on_count(column, figures, mixed)

    spreads = [_spread(figures[row].rate for row in rows) for rows in mixed]
    unlike = max(spreads) > _UNLIKE
    if 2 * sum(len(rows) for rows, spread in zip(mixed, spreads, strict=True) if spread > _NOT_NOISE) > len(figures):
        return True  # without this column, most rows would be pooled with rates over 30% apart
    if column.numeric_values and _OUTCOME_HEADING.search(column.name):
        # A power of 200, 250 and 300 was set, not measured.
        return len(column.numeric_values) > 1 and all(number % 25 == 0 for number in column.numeric_values)
    if column.is_round:
        steps = (_spread(abs(column.numbers[row] or 0) for row in rows) for rows in mixed)
        return max(steps) > _FAR_APART or (unlike and all(number % 5 == 0 for number in column.numeric_values))
    if role is Role.FOLLOWS_RATE:
        return False
    # A setting's values recur in every setup. Remarks and measurements do not.
    levels = {frozenset(column.cells[row] for row in rows) for rows in setups}
    is_switch = len(set(column.cells)) == 2 and all(value.isalpha() for value in column.values)  # "XLA" or nothing
    return (len(levels) == 1 and (len(setups) > 1 or is_switch)) or (unlike and column.has_few_values)


def _counts_rows(column: Column, setups: Setups) -> bool:
    """Whether it goes 1, 2, 3 through the file or through each setup, or is a serial number such as job-48213."""
    counters = column.counters
    if len(set(counters)) < 2:
        return False
    if len(set(counters)) == len(counters) and min(counters) > 9999 and _spread(counters) < _FAR_APART:
        return True
    first = min(counters)
    if first > 1 or max(counters) < 2:  # 0 and 1 are a switch
        return False
    if len(counters) > 2 and counters == list(range(first, first + len(counters))):
        return True
    seen = [{counters[row] for row in rows} for rows in setups]
    return len(counters) > 2 and all(each == set(range(first, first + len(each))) for each in seen)


def _rate_depends_on_count(column: Column, figures: Sequence[Figure], setups: Setups) -> bool:
    """Tells 1, 2, 3 loaders from repetitions 1, 2, 3: by a trend in the rate, or by a step too large for noise."""
    means = [rate for _, rate in sorted(_mean_relative_rates(column.counters, figures, setups).items())]
    is_trend = means in (sorted(means), sorted(means, reverse=True))
    return _spread(means) > (_UNLIKE if is_trend else _FAR_APART)


def _mean_relative_rates(levels: Sequence[_Level], figures: Sequence[Figure], setups: Setups) -> dict[_Level, float]:
    """For each of a column's values, the mean of its rows' rates, each divided by its setup's mean."""
    relative_rates = defaultdict(list)
    for rows in setups:
        mean = statistics.fmean(figures[row].rate for row in rows)
        for row in rows:
            relative_rates[levels[row]].append(figures[row].rate / mean)
    return {level: statistics.fmean(rates) for level, rates in relative_rates.items()}


def _follows_rate(column: Column, figures: Sequence[Figure]) -> bool:
    """Whether it is computed from the rate, as an epoch's time, a step's time or a scaling loss is."""
    rows = [(number, row) for number, row in zip(column.numbers, figures, strict=True) if number is not None]
    numbers = [number for number, _ in rows]
    terms = [
        (row.rate, 1 / row.rate, row.rate / row.gpus, row.gpus / row.rate, row.gpus * row.batch / row.rate)
        for _, row in rows
    ]
    # A setting that was scaled with the GPUs or the batch, such as 4 workers a GPU, fits those better than the rate.
    by_design = max(_fit(numbers, [row.gpus * row.batch**power for _, row in rows]) for power in (0, 1))
    return any(_fit(numbers, term) > max(0.998, by_design) for term in zip(*terms, strict=True))


def _fit(numbers: Sequence[float], term: Sequence[float]) -> float:
    """From 0 to 1: how nearly one is a straight line in the other. Two points must also be in proportion."""
    if _spread(term) < 1.001 or max(map(abs, numbers)) > 1e100:
        return 0
    if len(set(numbers)) == 2:
        return float(_spread(abs(number) / each for number, each in zip(numbers, term, strict=True)) < 1.01)
    try:
        return round(abs(statistics.correlation(numbers, term)), 9)
    except statistics.StatisticsError:  # the numbers are too small to square
        return 0


def _is_round(number: float) -> bool:
    """Whether a person would choose it: 6, 275, 1536, 0.1 or 0.25, but not 6.6 or 10234."""
    if number.is_integer():
        return abs(number) < 100 or number % 5 == 0 or number % 8 == 0
    digits = f"{abs(number):e}".split("e")[0].replace(".", "").rstrip("0")
    return len(digits) == 1 or digits in ("15", "25", "75", "125")


def _spread(values: Iterable[float]) -> float:
    """The largest over the smallest."""
    ordered = sorted(values)
    return ordered[-1] / ordered[0] if ordered[0] else math.inf


def _split(setups: Setups, values: Sequence[Hashable]) -> Setups:
    parts = defaultdict(list)
    for number, rows in enumerate(setups):
        for row in rows:
            parts[number, values[row]].append(row)
    return list(parts.values())
