"""The role of a table's extra column, and how the user overrules it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache

from scalemark.errors import BadInput, one_line
from scalemark.files import digest
from scalemark.importers.sheets import folded
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.terminal import some

PREFIX = "column:"  # of a key in a record's `requested`. No key of --set has a colon.
_DOUBTFUL_SPREAD = 1.1


class Role(Enum):
    """Only a setting keeps rows apart. Each value is the reason that the user is shown."""

    SETTING = "a setting"
    SEPARATES = "the only thing that tells some rows apart"
    KEPT = "by --keep-column"
    TEXT = "free text"
    INDEX = "an index or a date"
    OUTCOME = "a measurement"
    DERIVED = "the global batch, in tokens"
    IGNORED = "by --ignore-column"

    @property
    def is_setting(self) -> bool:
        return self in (Role.SETTING, Role.SEPARATES, Role.KEPT)


@dataclass(frozen=True)
class Extra:
    """One row's cell in a column that scalemark has no key for."""

    name: str  # table.NAME
    value: str
    role: Role

    @property
    def heading(self) -> str:
        return self.name.removeprefix("table.")

    def role_given(self, requested: Flat) -> Role:
        return {"keep": Role.KEPT, "ignore": Role.IGNORED}.get(requested.get(key(self.name), ""), self.role)


@dataclass(frozen=True)
class Decisions:
    """What became of one table's extra columns."""

    roles: dict[str, Role]  # by heading
    doubtful_pools: int  # sets of rows that count as repeats, though their rates are over 10% apart
    doubtful_columns: list[str]  # the ignored columns in which those rows differ
    curve_breakers: list[str]  # the settings that change with the number of GPUs, and so split a scaling curve


def are_far_apart(rates: Sequence[float]) -> bool:
    return max(rates) > _DOUBTFUL_SPREAD * min(rates)


def decisions(rows: Sequence[tuple[list[Extra], Result]]) -> Decisions:
    roles = {extra.heading: extra.role_given(result.requested) for extras, result in rows for extra in extras}
    pools, counts = defaultdict(list), defaultdict[str, defaultdict[str, set[int]]](lambda: defaultdict(set))
    for extras, result in rows:
        if result.valid and result.id.startswith("table-"):
            cells = {extra.heading: extra.value for extra in extras}
            pools[digest([result.spec, result.system, result.method, result.started])].append((result.ips, cells))
            for heading, value in cells.items():
                counts[heading][value].add(result.spec.get("gpus") or 0)
    differences = [
        {heading for heading in roles if len({cells.get(heading) for _, cells in pool}) > 1}
        for pool in pools.values()
        if are_far_apart([rate for rate, _ in pool])
    ]
    breakers = [heading for heading, gpus in counts.items() if roles[heading].is_setting and _splits_counts(gpus)]
    return Decisions(roles, len(differences), sorted(set().union(*differences)), breakers)


def _splits_counts(gpus_by_value: dict[str, set[int]]) -> bool:
    """Whether there are several GPU counts, and the largest shares no value with another."""
    counts = set().union(*gpus_by_value.values())
    return len(counts) > 1 and all(len(gpus) == 1 for gpus in gpus_by_value.values() if max(counts) in gpus)


@cache
def key(heading: str) -> str:
    """The same for "Power limit (W)", power_limit_w and table.power_limit_w."""
    return PREFIX + folded(heading.removeprefix("table."))


def parse(keep: Iterable[str], ignore: Iterable[str]) -> dict[str, str]:
    """The headings of --keep-column and --ignore-column, as they are stored in `requested`."""
    choices: dict[str, str] = {}
    for choice, headings in (("keep", keep), ("ignore", ignore)):
        for heading in headings:
            if choices.setdefault(key(heading), choice) != choice:
                raise BadInput(f"The column {one_line(heading, 60)!r} is both kept and ignored. Drop one of the flags.")
    return choices


def check_exist(headings: Iterable[str], names: Collection[str]) -> None:
    known = set(map(key, names))
    for heading in headings:
        if key(heading) not in known:
            others = some(sorted(name.removeprefix("table.") for name in names))
            advice = f"Choose from {others}." if names else "Drop the flag."
            raise BadInput(f"No table here has values in an extra column named {one_line(heading, 60)!r}. {advice}")
