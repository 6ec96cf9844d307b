"""The rows of a minimums file that require a bus bandwidth, and their verdicts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scalemark import names
from scalemark.analysis.targets import Target
from scalemark.errors import BadInput
from scalemark.importers import sheets, table
from scalemark.importers.sheets import Row
from scalemark.inspection import collectives
from scalemark.inspection.judgement import Judgement
from scalemark.inspection.reference import Comparison, Outcome, decide
from scalemark.protocol.fabric import Collective, Measurement
from scalemark.protocol.result import Result
from scalemark.store.measurements import measurement_of
from scalemark.terminal import count, some

_BUSBW = ("bus bandwidth", "bus", "min busbw", "peak busbw")
_COLUMNS = {
    **table._COLUMNS,
    "collective": ("probe",),
    "busbw": (*_BUSBW, *(f"{name} GB/s" for name in ("busbw", *_BUSBW))),
    "size": ("bytes", "message size", "max bytes"),
}
_SIZE = re.compile(r"table\.(message_|max_)?size_")  # such as "size (GB)"
_BY_NAME = {str(probe): collective for probe, collective in collectives.BY_PROBE.items()}


@dataclass(frozen=True)
class Minimum:
    collective: Collective
    gpus: int
    busbw: float  # GB/s
    nodes: int | None = None
    card: str | None = None
    size: int | None = None  # bytes. Without it, the fastest size counts.

    @property
    def name(self) -> str:
        size = f" of {self.size:,} bytes" if self.size else ""
        return f"{self.collective}{size} over {self.gpus} ranks" + (f" of {self.card}" if self.card else "")

    def is_for(self, device: str | None) -> bool:
        return not self.card or not device or names.names_card(self.card, device)

    @property
    def on_cpu(self) -> bool:
        return (self.card or "").lower() == "cpu"

    def covers(self, measured: Measurement) -> bool:
        same = (measured.collective, measured.gpus) == (self.collective, self.gpus)
        never_placed = not measured.hosts and measured.outcome == "failed"
        return same and (never_placed or self.nodes in (None, len(measured.hosts))) and self.is_for(measured.device)

    def figure(self, measured: Measurement) -> float | None:
        if self.size is None:
            return measured.peak_busbw
        # A size is rounded to a whole number of values for each rank.
        return next((each["bus_gb_s"] for each in measured.sizes if abs(each["bytes"] / self.size - 1) < 0.01), None)


def read(path: Path) -> list[Minimum]:
    return [_minimum(row) for row in _rows(path) if _is_minimum(row)]


def rows_without_throughput(path: Path) -> tuple[int, int]:
    """How many rows require only a bandwidth, and how many rows there are."""
    rows = _rows(path)
    return sum(_is_minimum(row) and not any(map(row.text, table._RATE_COLUMNS)) for row in rows), len(rows)


def _rows(path: Path) -> list[Row]:
    try:
        return sheets.read_table(path, _COLUMNS, (), list(table._RATE_COLUMNS)).rows
    except BadInput:  # a log or a record, or a bad table, which reading its throughput then refuses
        return []


def _is_minimum(row: Row) -> bool:
    return bool(row.text("collective") or row.text("busbw"))


def _minimum(row: Row) -> Minimum:
    if missing := [name for name in ("collective", "gpus", "busbw") if not row.text(name)]:
        raise BadInput(
            f"{row.table.path}, line {row.line} has no {missing[0]}. A minimum bandwidth needs the columns "
            "collective, gpus and busbw (in GB/s)."
        )
    if not (collective := _BY_NAME.get(collectives.folded(row.text("collective") or ""))):
        raise row.error("collective", f"is not one that we time. Use {', '.join(_BY_NAME.values())}")
    gpus, nodes = row.number("gpus", whole=True) or 0, row.number("nodes", whole=True)
    if gpus % 1 or not 2 <= gpus <= 10**6:
        raise row.error("gpus", "is not a count of two or more. Give the ranks on all nodes together")
    if nodes is not None and (nodes < 1 or nodes % 1 or gpus % nodes):
        raise row.error("nodes", "does not divide the GPUs evenly. Correct it, or leave the cell empty")
    if "Gb" in row.table.headings["busbw"]:
        raise row.error("busbw", "is in gigabits. Divide it by 8, and name the column busbw")
    if not 0 < (busbw := row.number("busbw") or 0) < 1e6:
        raise row.error("busbw", "cannot be a bandwidth. Give it in GB/s")
    if with_unit := next((name for name in row.table.extra_columns if _SIZE.match(name) and row.text(name)), None):
        raise row.error(with_unit, "needs its unit in the cell, such as 8G. Name the column size")
    size = collectives.parse_bytes(written) if (written := row.text("size")) else None
    if written and (not size or (written[-1].isdigit() and size < 2**20)):  # 16 is likelier 16G than 16 bytes
        raise row.error("size", "is not a size. Write it like 512M or 8G")
    return Minimum(collective, int(gpus), busbw, int(nodes) if nodes else None, row.text("device"), size)


def judge(minimums: Sequence[Minimum], records: Sequence[Result], tolerance: float, judgement: Judgement) -> None:
    """A row for another card is not checked. It is inconclusive if its card is unknown, or no row is for ours."""
    devices = {record.system.get("device") for record in records}
    ours = [minimum for minimum in minimums if any(map(minimum.is_for, devices))]
    judgement.checks += outcomes(ours, records, tolerance)
    for other in (minimum for minimum in minimums if minimum not in ours):
        if ours and (names.is_known_card(other.card or "") or other.on_cpu):
            judgement.not_checked.append(f"{other.name}: no card here matches.")
        else:
            reason = f"{other.card} is not this machine's card. Correct or delete the row."
            judgement.checks += decide([replace(_comparison(other, (), []), no_figure=reason)], tolerance)
    judgement.scope.append(f"Bus bandwidth is as nccl-tests defines it, from the probes of {records[0].sweep}.")
    if any((device or "").startswith("CPU") for device in devices):
        judgement.scope.append("The probes' ranks are CPU processes over gloo: this says nothing about any GPU.")


def outcomes(minimums: Sequence[Minimum], records: Sequence[Result], tolerance: float) -> list[Outcome]:
    """One for each row and each set of hosts. Each has its own noise, and a row with no record is inconclusive."""
    measured = [m for record in records if record.status != "interrupted" and (m := measurement_of(record))]
    comparisons = []
    for minimum in minimums:
        by_hosts = defaultdict(list)
        for each in filter(minimum.covers, measured):
            by_hosts[tuple(sorted(each.hosts))].append(each)
        comparisons += [_comparison(minimum, hosts, tests) for hosts, tests in (by_hosts or {(): []}).items()]
    return [outcome for comparison in comparisons for outcome in decide([comparison], tolerance)]


def _comparison(minimum: Minimum, hosts: tuple[str, ...], tests: list[Measurement]) -> Comparison:
    longest = max((test.largest_bytes for test in tests), default=0)  # a test that stops early has a lower peak
    figures = [figure for t in tests if (minimum.size or t.largest_bytes == longest) and (figure := minimum.figure(t))]
    faults = [f"A probe gave no figure. {test.reason or ''}".rstrip() for test in tests if test.outcome != "ok"]
    if wrong := sum(test.wrong for test in tests):
        faults.append(f"{count(wrong, 'value')} arrived wrong.")
    comparison = Comparison(
        "bandwidth",
        Target.of_hosts(hosts),
        f"{minimum.name} on {some(hosts)}" if hosts else minimum.name,
        "GB/s",
        figures,
        [minimum.busbw],
        "the minimum",
        exact=True,
        fault=next(iter(faults), None),
        if_slow="To find a slow node, run scalemark fabric.",
    )
    if not tests:
        return comparison
    return replace(comparison, no_figure=f"No probe reached that size. {tests[-1].reason or ''}".rstrip())
