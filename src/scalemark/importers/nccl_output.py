"""What one run of an nccl-tests program printed, as text or JSON, and the measurements that it gives."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

from scalemark.errors import BadInput
from scalemark.importers.logs import RUN_LIMIT
from scalemark.protocol.fabric import Collective, Doubt, Measurement, Outcome, Timing, bus_factor

LARGEST = 1e18  # no real figure is this large; inf and nan are read as this
_FIXED_SIZE: set[Collective] = set(get_args(Collective)) - {"unknown", "alltoallv"}
_SPELLINGS = {each.replace("_", ""): each for each in sorted(_FIXED_SIZE, key=len, reverse=True)}
_VARIABLE_SIZE = re.compile(r"(all_?to_?all|gather|scatter)v(?:perf)?(?![a-z0-9])", re.I)
_REDUCING = {"all_reduce", "reduce_scatter", "reduce"}
_ROOTED = {"broadcast", "reduce", "gather", "scatter"}
_NO_IN_PLACE = {"alltoall", "sendrecv"}  # their in-place results are never checked
_STEADY_BYTES = 2**28  # from this size on, one stall cannot halve a row's figure
_UNJOINED = (
    "rank 0 appears twice, so the ranks never joined. Build nccl-tests with MPI=1, and give each run its own log"
)


class Half(NamedTuple):
    """Out of place, or in place."""

    microseconds: float
    algbw: float
    busbw: float
    wrong: float | None  # None if values were not counted


class Row(NamedTuple):
    size: int
    type: str
    operation: str | None
    root: int | None
    halves: list[Half]

    @property
    def series(self) -> tuple[str, str | None, int | None]:
        """Rows that share this differ only in size."""
        return self.type, self.operation, self.root


class Rank(NamedTuple):
    number: int
    group: int
    host: str
    device: tuple[int, str]  # its index and PCI address
    card: str


@dataclass
class Output:
    program: str | None = None
    started: bool = False  # the line with nThread was seen
    closed: bool = False  # the closing average was seen
    interleaved: bool = False  # several runs printed at once
    ranks: list[Rank] = field(default_factory=list)
    gpus_per_entry: int = 1  # JSON lists only the first rank of each process
    rows: list[Row] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)  # the sizes of rows that other output broke up
    out_of_bounds: int = 0
    average: float | None = None
    failure: str | None = None
    hung: bool = False
    launch_error: str | None = None  # what a launcher printed in place of a test
    port_error: str | None = None
    failed_on: dict[str, None] = field(default_factory=dict)  # an ordered set

    def absorb(self, other: "Output") -> None:
        """Takes in a run that printed at the same time. Their rows cannot be told apart."""
        self.interleaved = self.closed = True
        self.ranks += other.ranks
        self.rows += other.rows
        self.out_of_bounds += other.out_of_bounds
        self.failure, self.hung = self.failure or other.failure, self.hung or other.hung
        self.failed_on |= other.failed_on


def number(value: str | float) -> float:
    figure = float(value)
    return figure if 0 <= figure < LARGEST else LARGEST


def check_count(origin: str, tests: int) -> None:
    if tests > RUN_LIMIT:
        raise BadInput(f"{origin} is over the limit of {RUN_LIMIT:,} tests or cycles in one log. Split it.")


def measurements(output: Output, origin: str, given: Collective | None) -> list[Measurement]:
    """One for each cycle. given: the collective, if the output does not show it."""
    ranks = list(dict.fromkeys(output.ranks))
    if len({rank.group for rank in ranks}) > 1:
        raise BadInput(f"{origin} splits its ranks into groups. Run it again without NCCL_TESTS_SPLIT.")
    doubt = _doubt(output, ranks)
    joined = doubt != "unjoined"
    gpus = _gpus(output, ranks) if joined else 0
    collective = _collective(output, gpus, origin, given)
    cards = Counter(rank.card for rank in ranks if rank.card)
    hosts = tuple(dict.fromkeys(rank.host for rank in ranks)) if gpus or not joined else ()
    cycles = _cycles(output.rows) if joined else [output.rows]
    check_count(origin, len(cycles))
    result: list[Measurement] = []
    for index, rows in enumerate(cycles):
        sizes, wrong = _timings(rows)
        is_last = index == len(cycles) - 1
        if is_last and not wrong and not any(earlier.wrong for earlier in result):
            wrong = output.out_of_bounds
        ending = output if is_last else Output(closed=True)
        outcome, reason = _outcome(ending, joined=joined, has_rows=bool(sizes))
        measurement = Measurement(
            origin=origin,
            collective=collective,
            hosts=hosts,
            gpus=gpus,
            sizes=sizes if joined else [],
            outcome=outcome,
            reason=reason,
            round=index,
            device=cards.most_common(1)[0][0] if cards else None,
            stated_average=output.average if joined and sizes and len(cycles) == 1 else None,
            wrong=wrong,
            links={rank.host: {"card": rank.card} for rank in ranks if rank.card and len(cards) > 1},
            failed_on=tuple(ending.failed_on),
            doubt=doubt,
            warning=ending.port_error or _lost_row(rows, ending.unread) or _collapse(rows),
        )
        result.append(measurement)
    return result


def _doubt(output: Output, ranks: list[Rank]) -> Doubt | None:
    if output.interleaved or len({rank.number for rank in ranks}) < len(ranks):
        return "unjoined"
    # The machines cannot be counted from this: older logs print too little of the address to tell all GPUs apart.
    return "shared_name" if len({(rank.host, rank.device) for rank in ranks}) < len(ranks) else None


def _gpus(output: Output, ranks: list[Rank]) -> int:
    """0 if the list of ranks may have lost a whole host, as it has in a log that was shortened for sharing."""
    if not ranks or output.gpus_per_entry < 1:
        return 0
    gpus = max(0, *(rank.number for rank in ranks)) + output.gpus_per_entry
    per_host = Counter(rank.host for rank in ranks)
    if gpus // output.gpus_per_entry - len(ranks) >= max(per_host.values()):
        return 0
    stated = _stated(output)
    if not output.rows or (stated and stated not in _FIXED_SIZE):
        return gpus
    return gpus if _with_ratio({stated} if stated else _FIXED_SIZE, _fastest(output.rows).halves[0], gpus) else 0


def _outcome(output: Output, *, joined: bool, has_rows: bool) -> tuple[Outcome, str | None]:
    if output.failure:
        return "hung" if output.hung else "failed", output.failure
    if not joined:
        return "incomplete", _UNJOINED
    if output.launch_error and not has_rows:
        return "incomplete", output.launch_error
    if output.closed and not has_rows:
        return "incomplete", "no row could be read"
    return "ok" if output.closed else "incomplete", None


def _cycles(rows: list[Row]) -> list[list[Row]]:
    """With -N, the sizes of each type, operation and root are run again and again."""
    series: dict[tuple[str, str | None, int | None], list[Row]] = {}
    for row in rows:
        series.setdefault(row.series, []).append(row)
    cycles: list[list[Row]] = [[]]
    for each in series.values():
        # Rounding can repeat a size within a cycle, so the same size twice starts one only if there is no other.
        has_one_size = each[0].size > 0 and all(row.size == each[0].size for row in each)
        index, previous, seen = 0, -1, set[int]()
        for row in each:
            if row.size in seen and (has_one_size or row.size != previous):
                index, seen = index + 1, set()
            seen.add(row.size)
            if index == len(cycles):
                cycles.append([])
            cycles[index].append(row)
            previous = row.size
    return cycles


def _timings(rows: list[Row]) -> tuple[list[Timing], int]:
    """The faster half of each row that was timed, and the wrong values of every row."""
    sizes, total = [], 0
    for row in rows:
        best, wrong = None, 0
        for half in row.halves:
            wrong += int(half.wrong or 0)
            if 0 < half.microseconds < LARGEST and half.busbw < LARGEST and (not best or half.busbw > best.busbw):
                best = half
        if best:
            sizes.append(Timing(bytes=row.size, microseconds=best.microseconds, bus_gb_s=best.busbw, correct=not wrong))
        total += wrong
    return sizes, total


def _lost_row(rows: list[Row], unread: list[int]) -> str | None:
    """Only the largest size matters: it gives the bandwidth, and the closing line counts every row's wrong values."""
    if unread and all(row.size <= max(unread) for row in rows):
        return f"the row for {max(unread):,} bytes is broken up or cut short"
    return None


def _collapse(rows: list[Row]) -> str | None:
    """A run is judged by the best figure of its two largest sizes, of any type or root. That would hide a fall.

    Types and operations that training does not use can be slower by design, so each is compared only with itself."""
    large = [row for row in rows if 2 * row.size >= _STEADY_BYTES]
    largest = max((row.size for row in large), default=0)
    last = [row for row in large if 2 * row.size >= largest]
    own: dict[object, float] = {}  # the best of each series
    for row in last:
        own[row.series] = max(own.get(row.series, 0), *(half.busbw for half in row.halves))
    overall = max(own.values(), default=0)
    for row in last:
        if row.size == largest >= _STEADY_BYTES:
            best = overall if _is_for_training(row) else own[row.series]
            worst = min((half.busbw for half in row.halves if half.microseconds), default=best)
            if 2 * worst < best < LARGEST:
                return f"busbw fell from {best:.3g} to {worst:.3g} GB/s at the largest size"
    return _stall(large)


def _is_for_training(row: Row) -> bool:
    return row.type in ("float", "half", "bfloat16") and row.operation in (None, "none", "sum")


def _stall(rows: list[Row]) -> str | None:
    """No change of algorithm makes a message take twice as long as a larger one."""
    quickest: dict[object, float] = {}  # of the larger sizes in each series
    for row in sorted(rows, key=lambda row: -row.size):
        times = [half.microseconds for half in row.halves if 0 < half.microseconds < LARGEST]
        if times and row.size >= _STEADY_BYTES:
            larger = quickest.get(row.series, LARGEST)
            if min(times) > 2 * larger:
                return f"{row.size:,} bytes took {min(times) / larger:.0f} times as long as a larger size"
            quickest[row.series] = min(larger, max(times))
    return None


def _named(name: str) -> set[Collective]:
    """The collectives that a program's or a file's name mentions, such as all_reduce_perf or nccl-AllGather.log."""
    if variant := _VARIABLE_SIZE.search(name):
        return {"alltoallv" if variant[1].lower().startswith("all") else "unknown"}
    return {_SPELLINGS[word] for word in re.findall("|".join(_SPELLINGS), re.sub("[^a-z]", "", name.lower()))}


def _stated(output: Output) -> Collective | None:
    named = _named(Path(output.program or "").name)
    return named.pop() if len(named) == 1 else None


def _fastest(rows: list[Row]) -> Row:
    return max(rows, key=lambda row: row.halves[0].algbw if row.halves[0].algbw < LARGEST else -1)


def _with_ratio(candidates: set[Collective], half: Half, gpus: int) -> set[Collective]:
    """Those that give this busbw for this algbw, to within rounding."""
    rounding = 0.02 + 0.001 * half.algbw
    return {c for c in candidates if abs(bus_factor(c, gpus) * half.algbw - half.busbw) <= rounding}


def _collective(output: Output, gpus: int, origin: str, given: Collective | None) -> Collective:
    if stated := _stated(output):
        return stated
    possible, by_file = _possible(output.rows, gpus), _named(Path(origin).name)
    if "alltoall" in possible and "alltoallv" in ({given} if given else by_file):
        return "alltoallv"  # its rows look like alltoall's
    for candidates in (possible, possible & {given}, possible & by_file):
        if len(candidates) == 1:
            return next(iter(candidates))
    return "unknown"


def _possible(rows: list[Row], gpus: int) -> set[Collective]:
    """The collectives that fit the columns, and the ratio of busbw to algbw."""
    possible = _FIXED_SIZE
    if not rows:
        return possible
    row = _fastest(rows)
    first, *others = row.halves
    if first.algbw and gpus > 1:
        possible = _with_ratio(possible, first, gpus)
    elif first.busbw > 1.2 * first.algbw + 0.02:
        possible = {"all_reduce"}
    reduces, rooted = row.operation not in (None, "none"), row.root is not None and row.root >= 0
    possible = {c for c in possible if (c == "sendrecv" or (c in _REDUCING) == reduces) and (c in _ROOTED) == rooted}
    if first.wrong is not None and others:
        possible = {c for c in possible if (c in _NO_IN_PLACE) == (others[0].wrong is None)}
    return possible
