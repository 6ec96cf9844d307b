"""The grid of nodes by tests, in few enough rows to read at a glance."""

from dataclasses import dataclass

from scalemark.analysis.grouping import grouped
from scalemark.inspection.accept.judgement import NOT_TESTED, TESTS, AcceptJudgement, Cell
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE
from scalemark.terminal import count

_MAX_ROWS = 8
_MAX_LABEL = 28  # characters, so that a row takes one line


@dataclass(frozen=True)
class Row:
    """Nodes with the same results."""

    hosts: list[str]
    cells: tuple[Cell, ...]  # in the order of TESTS

    @property
    def label(self) -> str:
        """A long name loses its domain, and then its middle."""
        if len(names := ", ".join(self.hosts)) <= _MAX_LABEL:
            return names
        if len(self.hosts) > 1:
            return count(len(self.hosts), "node")
        name, half = names.partition(".")[0], _MAX_LABEL // 2
        return name if len(name) <= _MAX_LABEL else f"{name[: half - 1]}…{name[-half:]}"


@dataclass(frozen=True)
class Grid:
    rows: list[Row]
    left_out: int = 0  # nodes for whose results there was no room


def every_node(judgement: AcceptJudgement) -> list[Row]:
    return [Row([host], tuple(cells[test] for test in TESTS)) for host, cells in judgement.grid.items()]


def summary(judgement: AcceptJudgement) -> Grid:
    """A row for each node. In a larger fleet, nodes with the same results share one, and the worst come first."""
    rows = every_node(judgement)
    if len(rows) <= _MAX_ROWS:
        return Grid(rows)
    alike = [Row([row.hosts[0] for row in same], same[0].cells) for same in grouped(rows, lambda row: row.cells)]
    alike.sort(key=lambda row: [cell not in row.cells for cell in (FAIL, INCONCLUSIVE, NOT_TESTED)])
    usual = max(alike, key=lambda row: len(row.hosts))
    others = [row for row in alike if row is not usual]
    apart = [Row([host], row.cells) for row in others for host in row.hosts]
    shown = [*(apart if len(apart) < _MAX_ROWS else others[: _MAX_ROWS - 1]), usual]
    return Grid(shown, len(rows) - sum(len(row.hosts) for row in shown))
